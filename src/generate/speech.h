// Whisper's way through a recording: a window at a time, each from the last timestamp of the one
// before.
#pragma once

#include "generate/search.h"

namespace afterglow::generate {

struct Recording {
  int64_t frames;
  /// The encoder's input for the window that begins at a frame.
  std::function<Array(int64_t first)> window;
};

/// A stretch of text, with its timestamps if it has any.
struct Segment {
  double start;
  double end;
  Ints tokens;
};

struct Transcripts {
  std::vector<std::vector<Segment>> segments;  // of each recording
  /// The search in the last windows.
  Found last;
};

struct Listener {
  const Network* network;
  runtime::Team team;
  /// The codes of languages by their names.
  const std::map<std::string, std::string>* languages;
  Hooks hooks;
  /// Is told each segment as soon as it is found. False ends the work. May be null.
  std::function<bool(const Segment&)> on_segment;
};

/// Without `prompts`, they follow from the settings.
Transcripts transcribe(const Listener& listener, std::span<const Recording> recordings,
                       Settings settings, std::vector<Ints> prompts = {});

}  // namespace afterglow::generate

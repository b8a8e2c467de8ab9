// The loops that extend prompts: one token after another, or with beams.
#pragma once

#include <chrono>
#include <functional>

#include "generate/network.h"
#include "generate/sampler.h"
#include "generate/scores.h"

namespace afterglow::generate {

struct Prompt {
  History history;
  /// Its tokens without the padding.
  Ints fed;
  /// It starts with what the cache has of those already, which is not all. It ends with the prompt,
  /// and with what followed if that was a single sequence.
  Row row;
};

struct Hooks {
  /// Is told the prompts, and then each step's tokens, one for each sequence. False ends the
  /// search.
  std::function<bool(const Array& tokens)> on_tokens;
  Noise noise;
};

struct Found {
  /// With their prompts, and each as long as it came out.
  std::vector<Ints> sequences;
  /// What pads them to one length.
  int64_t padding = 0;
  /// Whether the model's context, and not the settings, ended one.
  bool has_filled_context = false;

  /// Of beams: the score of each sequence, and the row that each of its new tokens came from.
  std::vector<float> sequence_scores;
  std::vector<Ints> beam_indices;
  /// If the settings ask for them: f32[row, token] of each step.
  std::vector<Array> scores;
  std::vector<Array> logits;
};

/// The prompts have one length, with their padding. Throws InputError if that leaves no room.
Found search(const Decoder& decoder, std::span<Prompt> prompts, const Settings& settings,
             const Hooks& hooks);

/// What the two loops share.
class Search {
 public:
  Search(const Decoder& decoder, std::span<Prompt> prompts, const Settings& settings,
         const Hooks& hooks);

  Found one_by_one() &&;
  Found with_beams() &&;

 private:
  /// Leaves each prompt's logits in `copies` rows.
  void prefill(size_t copies);
  /// Adds the rows as they are now to `steps`.
  void record(std::vector<Array>& steps) const;
  bool is_end(int64_t token) const;
  /// Whether no sequence may go on from this length.
  bool must_stop_at(int64_t length);

  const Decoder& decoder_;
  std::span<Prompt> prompts_;
  const Settings& settings_;
  const Hooks& hooks_;
  Lengths lengths_;
  int64_t room_ = INT64_MAX;  // the length that fills the context
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
  Sampler sampler_;
  Logits logits_;
  Found found_;
};

}  // namespace afterglow::generate

// From a row of logits to the scores that a search chooses by, in the order of transformers' logits
// processors.
#pragma once

#include <span>

#include "generate/settings.h"

namespace afterglow::generate {

/// A sequence as transformers has it, padding included.
struct History {
  Ints tokens;
  int64_t padding = 0;
  /// The encoder's input, if that is tokens.
  const Ints* source = nullptr;
};

/// They count a prompt and its padding.
struct Lengths {
  int64_t prompt;
  int64_t least;
  int64_t most;
};

void adjust_scores(std::span<float> scores, const History& history, const Settings& settings,
                   const Lengths& lengths);

/// The positions of the `count` largest, from the largest. Of equal ones the first wins.
Ints best_of(std::span<const float> scores, size_t count);

}  // namespace afterglow::generate

// Draws tokens as torch.multinomial does: each probability is divided by a number from the
// exponential distribution, and the largest quotients win.
#pragma once

#include <functional>
#include <optional>
#include <random>
#include <span>

#include "base/shape.h"

namespace afterglow::generate {

/// Fills its argument with such numbers. PyTorch's give transformers' very tokens.
using Noise = std::function<void(std::span<float>)>;

class Sampler {
 public:
  /// A seed goes before the noise. With neither, every sampler draws otherwise.
  Sampler(std::optional<int64_t> seed, Noise noise);

  /// Before the draws of one step, which has so many scores in all.
  void begin_step(size_t scores);
  /// Without putting back. The scores are logarithms, and begin at `offset` among the step's.
  Ints draw(std::span<const float> scores, size_t offset, size_t count);

 private:
  Noise noise_;
  std::mt19937_64 engine_;
  std::vector<float> numbers_;
  std::vector<float> keys_;
};

}  // namespace afterglow::generate

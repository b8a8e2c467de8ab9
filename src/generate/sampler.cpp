#include "generate/sampler.h"

#include <cmath>

#include "base/error.h"
#include "generate/scores.h"

namespace afterglow::generate {

Sampler::Sampler(std::optional<int64_t> seed, Noise noise)
    : noise_(seed ? nullptr : std::move(noise)), engine_(seed ? *seed : std::random_device()()) {}

void Sampler::begin_step(size_t scores) {
  if (!noise_) return;
  numbers_.resize(scores);
  noise_(numbers_);
}

Ints Sampler::draw(std::span<const float> scores, size_t offset, size_t count) {
  // The standard's distributions differ between libraries, and a seed should not.
  const auto own_number = [&] {
    return static_cast<float>(-std::log((static_cast<double>(engine_() >> 11U) + 0.5) * 0x1p-53));
  };
  const float largest = scores[best_of(scores, 1)[0]];
  require(std::isfinite(largest),
          "no token is left to sample: the settings forbid all, or the temperature is too low");
  keys_.assign(scores.begin(), scores.end());
  for (size_t i = 0; i < keys_.size(); ++i) {
    if (std::isfinite(keys_[i]))
      keys_[i] = keys_[i] - largest - std::log(noise_ ? numbers_[offset + i] : own_number());
  }
  return best_of(keys_, count);
}

}  // namespace afterglow::generate

#include "graph/blocks.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <limits>
#include <utility>

#include "base/interrupt.h"
#include "interpreter/primitives.h"

namespace afterglow::interpreter {
namespace {

using namespace graph;

using Words = std::array<int32_t, kBlockWords>;

/// In float32, since the rounding is what it is about.
Words quantized(std::array<float, kBlock> x, bool rotates) {
  for (size_t half = 1; rotates && half < x.size(); half *= 2) {
    for (size_t i = 0; i < x.size(); ++i) {
      if ((i & half) == 0)
        x.at(i + half) = std::exchange(x.at(i), x.at(i) + x.at(i + half)) - x.at(i + half);
    }
  }
  float reach = std::numeric_limits<float>::min() * 127;
  for (size_t i = 0; i < x.size(); ++i)
    reach = std::max({reach, std::abs(x.at(i)), std::abs(x.at(i) + x.at(i ^ 1U))});
  const bool is_finite = std::ranges::all_of(x, [](float y) { return std::isfinite(y); });

  std::array<int8_t, kBlock> levels{};
  int32_t sum = 0;
  for (size_t i = 0; is_finite && i < x.size(); ++i)
    sum += levels.at(i) = static_cast<int8_t>(std::nearbyint(x.at(i) * (127 / reach)));
  Words words{};
  std::memcpy(words.data(), levels.data(), kBlock);
  words[kScaleWord] = std::bit_cast<int32_t>(is_finite ? reach * (1.0F / 127) : std::nanf(""));
  words[kByteZeroWord] = -128 * sum;
  words[kNibbleZeroWord] = static_cast<uint16_t>(-8 * sum);
  return words;
}

}  // namespace

Array quantize_blocks(const Evaluation& call) {
  const std::vector<double> x = call.in[0].values<double>();
  std::vector<int64_t> results;
  for (auto start = x.begin(); start != x.end(); start += kBlock) {
    std::array<float, kBlock> block{};
    std::transform(start, start + kBlock, block.begin(),
                   [](double y) { return static_cast<float>(y); });
    std::ranges::copy(quantized(block, call.attributes().rotates != 0),
                      std::back_inserter(results));
  }
  return call.result(results);
}

Array block_matmul(const Evaluation& call) {
  const std::vector<int64_t> words = call.in[0].values<int64_t>();
  const std::vector<int64_t> bytes = call.in[1].values<int64_t>();
  const std::vector<double> scales = call.in[2].values<double>();
  const int64_t panels = call.in[2].shape().rbegin()[2];
  const int64_t blocks = call.in[2].shape().rbegin()[1];
  const int64_t bits = call.in[1].shape().rbegin()[1] / blocks;
  const int64_t rows = call.shape.rbegin()[1];
  const int64_t columns = call.shape.back();

  std::vector<double> sums(numel(to_shape(call.shape)).value());
  for (int64_t i = 0; i < std::ssize(sums); ++i) {
    check_interrupt();
    const int64_t panel = (i / columns / rows * panels) + (i % columns / kPanel);
    const int64_t column = i % columns % kPanel;
    for (int64_t block = 0; block < blocks; ++block) {
      const int64_t* own = &words[((i / columns * blocks) + block) * kBlockWords];
      const int64_t stored = (panel * blocks) + block;
      int64_t sum = 0;
      for (int64_t k = 0; k < kBlock; ++k) {
        const int64_t byte =
            bytes[(((((stored * bits) + (k * bits / kBlock)) * kPanel) + column) * 4) + (k % 4)];
        const int64_t weight = bits == 8 ? byte - 128 : ((byte >> (k & 4)) & 15) - 8;
        sum += weight * static_cast<int8_t>(own[k / 4] >> (k % 4 * 8));
      }
      sums[i] += static_cast<double>(sum) * scales[(stored * kPanel) + column] *
                 std::bit_cast<float>(static_cast<int32_t>(own[kScaleWord]));
    }
  }
  return call.result(sums);
}

}  // namespace afterglow::interpreter

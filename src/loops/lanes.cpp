#include "loops/lanes.h"

#include <bit>
#include <numeric>

namespace afterglow::loops {
namespace {

std::vector<int> counting(int from, int count) {
  std::vector<int> numbers(count);
  std::iota(numbers.begin(), numbers.end(), from);
  return numbers;
}

/// Two rows of a matrix, with the off-diagonal quarters of its squares of 2 * `block` swapped.
std::pair<Value, Value> swap_quarters(Value top, Value bottom, int lanes, int block) {
  Builder& b = *top.builder;
  std::vector<int> upper(lanes);
  std::vector<int> lower(lanes);
  for (int lane = 0; lane < lanes; ++lane) {
    upper[lane] = (lane & block) == 0 ? lane : lanes + lane - block;
    lower[lane] = upper[lane] + block;
  }
  top = b.splat(top, lanes);
  bottom = b.splat(bottom, lanes);
  return {b.shuffle(top, bottom, std::move(upper)), b.shuffle(top, bottom, std::move(lower))};
}

}  // namespace

Value fold_lanes(Fn fn, Value vector) {
  Builder& b = *vector.builder;
  while (vector.type.lanes > 1) {
    const int half = vector.type.lanes / 2;
    vector = b.apply(fn, {b.shuffle(vector, vector, counting(0, half)),
                          b.shuffle(vector, vector, counting(half, half))});
  }
  return vector;
}

Value sum_each(std::vector<Value> vectors) {
  const int size = static_cast<int>(vectors.size());
  for (int block = size / 2; block > 0; block /= 2) {
    for (int row = 0; row < block; ++row) {
      const auto [top, bottom] = swap_quarters(vectors[row], vectors[row + block], size, block);
      vectors[row] = top + bottom;
    }
  }
  return vectors.at(0);
}

std::vector<Value> transpose(std::vector<Value> rows) {
  const int size = static_cast<int>(rows.size());
  for (int block = size / 2; block > 0; block /= 2) {
    for (int row = 0; row < size; ++row) {
      if ((row & block) != 0) continue;
      std::tie(rows[row], rows[row + block]) =
          swap_quarters(rows[row], rows[row + block], size, block);
    }
  }
  return rows;
}

Value interleave(std::vector<Value> vectors, int lanes) {
  Builder& b = *vectors.at(0).builder;
  const int count = static_cast<int>(vectors.size());
  vectors.resize(std::bit_ceil(std::max<size_t>(count, 2)), vectors.back());
  for (Value& vector : vectors) vector = b.splat(vector, lanes);
  while (vectors.size() > 2) {
    const std::vector<int> end_to_end = counting(0, 2 * vectors[0].type.lanes);
    for (size_t i = 0; i < vectors.size() / 2; ++i)
      vectors[i] = b.shuffle(vectors[2 * i], vectors[(2 * i) + 1], end_to_end);
    vectors.resize(vectors.size() / 2);
  }
  std::vector<int> picks = counting(0, count * lanes);
  for (int& pick : picks) pick = (pick % count * lanes) + (pick / count);
  return b.shuffle(vectors[0], vectors[1], std::move(picks));
}

Value identity(Builder& b, Fn fn, Type type) {
  return b.splat(b.literal(type.element, identity_of(fn, type.element)), type.lanes);
}

}  // namespace afterglow::loops

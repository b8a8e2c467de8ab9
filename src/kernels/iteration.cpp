#include "kernels/iteration.h"

#include <algorithm>

#include "target/tuning.h"

namespace afterglow::kernels {
namespace {

using loops::Builder;

int64_t per_task(const Expr& cost) {
  return std::max<int64_t>(tuning::kElementsPerTask / std::max<int64_t>(estimate(cost), 1), 1);
}

Lanes last_lanes(Builder& b, const Expr& extent, int width) {
  const Expr rest = extent % width;
  return {extent - rest + b.lane(width, rest), b.first_lanes(width, rest)};
}

void if_remainder(Builder& b, const Expr& extent, int width, const loops::Mask& condition,
                  const std::function<void(const Lanes&)>& body) {
  if (extent % width == 0) return;
  b.when(b.where_less(0, extent % width, condition), [&] { body(last_lanes(b, extent, width)); });
}

}  // namespace

void for_each_tile(Builder& b, const Expr& extent, int64_t size,
                   const std::function<void(const Expr&, int64_t)>& body) {
  b.loop(extent / size, [&](const Expr& tile) { body(tile * size, size); });
  for_each_remainder(b, extent, size, body);
}

void for_each_remainder(Builder& b, const Expr& extent, int64_t size,
                        const std::function<void(const Expr&, int64_t)>& body) {
  const Expr rest = extent % size;
  if (rest.is_constant()) {
    if (rest != 0) body(extent - rest, rest.value());
    return;
  }
  // Pairs have enough sums to keep the multipliers busy, and one more size is little more code.
  if (size > 2) b.loop(rest / 2, [&](const Expr& pair) { body(extent - rest + pair * 2, 2); });
  b.when(b.where_less(0, rest % 2), [&] { body(extent - 1, 1); });
}

void for_each_vectors(Builder& b, const Expr& extent, int width, int64_t most,
                      const std::function<void(std::span<const Lanes>)>& body) {
  const Expr lane = b.lane(width, width);
  for_each_tile(b, extent / width, most, [&](const Expr& first, int64_t count) {
    std::vector<Lanes> vectors;
    vectors.reserve(count);
    for (int64_t i = 0; i < count; ++i) vectors.push_back({(first + i) * width + lane, {}});
    body(vectors);
  });
  if_remainder(b, extent, width, {}, [&](const Lanes& last) { body({&last, 1}); });
}

void for_each_vector(Builder& b, const Expr& extent, int width,
                     const std::function<void(const Lanes&)>& body) {
  for_each_vectors(b, extent, width, 1, [&](std::span<const Lanes> one) { body(one[0]); });
}

Lanes vector_at(Builder& b, const Expr& start, const Expr& extent, int width) {
  const Expr count = extent - start;
  return {start + b.lane(width, count.is_constant() ? count : width), b.first_lanes(width, count)};
}

void for_each_in_group(Builder& b, const Expr& extent, int64_t size, const Expr& number,
                       const Builder::Body& body) {
  if (size == 1) {
    body(number);
  } else {
    b.partial_loop(extent, number * size, min((number + 1) * size, extent), body);
  }
}

void for_each_index(Builder& b, const Shape& shape, const std::function<void(const Index&)>& body) {
  if (shape.empty()) {
    body({});
    return;
  }
  b.loop(shape.front(), [&](const Expr& i) {
    for_each_index(b, trimmed(shape, 1, 0), [&](const Index& rest) { body(joined({i}, rest)); });
  });
}

void parallel_for_each(Builder& b, const Shape& shape, const Expr& cost,
                       const std::function<void(const Index&)>& body) {
  const Expr count = numel(shape);
  const int64_t share = per_task(cost);
  b.tasks(ceil_div(count, share), [&](const Expr& task) {
    if (share == 1 || count == 1) {
      body(unflatten(task, shape));
    } else {
      b.partial_loop(count, task * share, min((task + 1) * share, count),
                     [&](const Expr& i) { body(unflatten(i, shape)); });
    }
  });
}

void parallel_for_each_vector(Builder& b, const Shape& shape, int width, const Expr& cost,
                              const std::function<void(const Index&, const loops::Mask&)>& body) {
  const Expr& length = shape.back();
  const Shape rows = trimmed(shape, 0, 1);
  const int64_t share = ceil_div(per_task(cost), width).value();  // in vectors
  const auto in_row = [&](const Index& row) {
    return [&, row](const Lanes& lanes) { body(joined(row, {lanes.position}), lanes.mask); };
  };
  if (estimate(length) <= share * width && length.is_constant()) {
    parallel_for_each(b, rows, length * cost,
                      [&](const Index& row) { for_each_vector(b, length, width, in_row(row)); });
    return;
  }
  // Long rows are cut into parts, and the last part takes the remainder.
  const Expr parts = ceil_div(length, share * width);
  const Expr whole = length / width;
  parallel_for_each(
      b, joined(rows, {parts}), min(length, share * width) * cost, [&](const Index& i) {
        const auto visit = in_row(trimmed(i, 0, 1));
        const Expr& part = i.back();
        const Expr lane = b.lane(width, width);
        b.partial_loop(whole, part * share, min((part + 1) * share, whole),
                       [&](const Expr& vector) { visit({vector * width + lane, {}}); });
        if_remainder(b, length, width, b.where_less(parts - 2, part), visit);
      });
}

}  // namespace afterglow::kernels

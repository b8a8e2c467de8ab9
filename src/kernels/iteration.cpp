#include "kernels/iteration.h"

#include <algorithm>
#include <array>

#include "target/tuning.h"

namespace afterglow::kernels {
namespace {

using loops::Builder;

Lanes last_lanes(Builder& b, const Expr& extent, int width) {
  const Expr rest = extent % width;
  return {extent - rest + b.lane(width, rest), b.first_lanes(width, rest)};
}

using Vectors = std::function<void(std::span<const Lanes>)>;

void whole_vectors(Builder& b, const Expr& first, int64_t count, int width, const Vectors& body) {
  const Expr lane = b.lane(width, width);
  std::vector<Lanes> vectors;
  vectors.reserve(count);
  for (int64_t i = 0; i < count; ++i) vectors.push_back({(first + i) * width + lane, {}});
  body(vectors);
}

/// What is left of `extent` after the groups of `most` vectors.
void remaining_vectors(Builder& b, const Expr& extent, int width, int64_t most,
                       const Vectors& body) {
  const Expr whole = extent / width;
  if (const Expr rest = whole % most; !rest.is_constant()) {
    b.partial_loop(whole, whole - rest, whole,
                   [&](const Expr& vector) { whole_vectors(b, vector, 1, width, body); });
  } else if (rest != 0) {
    whole_vectors(b, whole - rest, rest.value(), width, body);
  }
  if (extent % width == 0) return;
  b.when(b.where_less(0, extent % width), [&] { body(std::array{last_lanes(b, extent, width)}); });
}

}  // namespace

int64_t even_share(int64_t total, int64_t most) {
  return ceil_div(total, ceil_div(total, most)).value();
}

Span part_of(Builder& b, const Expr& total, const Expr& parts, const Expr& number) {
  if (parts == 1) return {0, total};
  if (parts.is_constant() && parts != 0 && total % parts == 0)
    return {total / parts * number, total / parts};
  const Expr whole = b.name(total, {0, total.range().high});
  const Expr divisor = b.name(max(parts, 1), {1, std::max<int64_t>(parts.range().high, 1)});
  const Expr first = b.name(whole * number / divisor, {0, total.range().high});
  return {first, b.name(whole * (number + 1) / divisor - first,
                        {0, ceil_div(whole, divisor).range().high})};
}

void for_each_in(Builder& b, const Span& span, const Expr& extent, const Builder::Body& body) {
  if (span.count == 1) {
    body(span.first);
  } else {
    b.partial_loop(extent, span.first, span.end(), body);
  }
}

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
  // Larger tiles have more sums to keep the multipliers busy, but each size is more code.
  const int64_t largest = size > 4 ? 4 : 2;
  Expr left = rest;
  for (int64_t part = size > 2 ? largest : 1; part > 0; part /= 2) {
    b.loop(left / part, [&](const Expr& i) { body(extent - left + i * part, part); });
    left = rest % part;
  }
}

void for_each_vectors(Builder& b, const Expr& extent, int width, int64_t most,
                      const Vectors& body) {
  b.loop(extent / width / most,
         [&](const Expr& group) { whole_vectors(b, group * most, most, width, body); });
  remaining_vectors(b, extent, width, most, body);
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

Tiling tile_rows(const Shape& rows, const std::optional<Span>& strip, Expr cost,
                 std::function<void(const Index&)> body) {
  if (!strip) return {rows, std::move(cost), std::move(body)};
  return {{strip->count}, std::move(cost), [=, first = strip->first](const Index& at) {
            body(unflatten(first + at[0], rows));
          }};
}

Tiling tile_vectors(Builder& b, const Shape& shape, int width, int64_t most, const Expr& cost,
                    const std::function<void(const Index&, std::span<const Lanes>)>& body) {
  const Expr& length = shape.back();
  const Shape rows = trimmed(shape, 0, 1);
  const int64_t group = width * most;
  const int64_t share =  // in groups
      std::max<int64_t>(tuning::kElementsPerTask / std::max<int64_t>(estimate(cost), 1) / group, 1);
  if (always_le(length, share * group)) {
    return {rows, length * cost, [=, &b](const Index& row) {
              for_each_vectors(b, length, width, most, std::bind_front(body, row));
            }};
  }
  // The last part takes the remainder.
  const Expr parts = ceil_div(length, share * group);
  return {joined(rows, {parts}), min(length, share * group) * cost, [=, &b](const Index& at) {
            const Vectors visit = std::bind_front(body, trimmed(at, 0, 1));
            for_each_in_group(b, length / group, share, at.back(), [&](const Expr& i) {
              b.when(share == 1 ? b.where_less(i, length / group) : loops::Mask(),
                     [&] { whole_vectors(b, i * most, most, width, visit); });
            });
            if (length % group == 0) return;
            b.when(b.where_less(parts - 2, at.back()),
                   [&] { remaining_vectors(b, length, width, most, visit); });
          }};
}

}  // namespace afterglow::kernels

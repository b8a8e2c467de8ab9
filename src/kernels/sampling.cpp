#include "kernels/generators.h"
#include "kernels/iteration.h"
#include "loops/lanes.h"
#include "target/tuning.h"

namespace afterglow::kernels {
namespace {

using loops::Builder;
using loops::Value;

/// The two pixels around a position along an axis that is not empty, each with its weight.
std::array<std::pair<Expr, Value>, 2> neighbours(Builder& b, Value position, const Expr& size) {
  const Value inside =
      minimum(maximum(position, 0), b.convert(b.index(size - 1), position.type.element));
  const Value whole = b.convert(inside, DType::I64);
  const Value beyond = inside - b.convert(whole, position.type.element);
  const Expr low = b.bind(whole, {.low = 0});
  return {{{min(low, size - 1), 1 - beyond}, {min(low + 1, size - 1), beyond}}};
}

}  // namespace

Tilings tile_sample_sum(Emitter& e) {
  Builder& b = e.builder();
  const graph::Value node = e.anchor();
  const graph::Value pixels = node.operand(0);
  const loops::Type type{node.dtype(), b.target().lanes(node.dtype())};
  const auto emit = [=, &e, &b](const Index& bin, std::span<const Lanes> channels) {
    const Index at = joined(bin, {channels[0].position});
    const Mask& mask = channels[0].mask;
    const auto plan = [&](int field) { return e.element(node.operand(1), {at[0], field}); };
    const auto lattice = [&](int field) { return e.element(node.operand(2), {at[0], field}); };
    const auto real = [&](const Expr& whole) { return b.convert(b.index(whole), type.element); };
    const Expr image = e.checked_index(node, plan(0), pixels.size(0));
    const loops::Variable total = b.variable(loops::identity(b, Fn::Add, type));

    for_each_index(b, {b.bind(plan(1), {}), b.bind(plan(2), {})}, [&](const Index& step) {
      b.poll(tuning::kSampleCost, Range::kInfinity);
      const Value y = lattice(0) + real(step[0]) * lattice(2) + real(step[1]) * lattice(4);
      const Value x = lattice(1) + real(step[0]) * lattice(3) + real(step[1]) * lattice(5);
      const Value is_near =
          (-1 <= y) & (y <= real(pixels.size(1))) & (-1 <= x) & (x <= real(pixels.size(2)));
      b.when(b.where_less(0, pixels.size(1) * pixels.size(2), is_near), [&] {
        const auto columns = neighbours(b, x, pixels.size(2));
        for (const auto& [row, row_weight] : neighbours(b, y, pixels.size(1))) {
          for (const auto& [column, weight] : columns) {
            const Value pixel = e.element(pixels, {image, row, column, at[1]}, mask);
            b.assign(total, mul_add(pixel, row_weight * weight, b.read(total)));
          }
        }
      });
    });
    e.finish(at, b.read(total), mask);
  };
  e.describe("sample_sum");
  return {tile_vectors(b, node.shape(), type.lanes, 1, tuning::kSampleCost, emit)};
}

}  // namespace afterglow::kernels

// Kernels whose loops or addresses depend on the data.
#include <bit>

#include "loops/math.h"
#include "schedule/generators.h"
#include "schedule/iteration.h"

namespace afterglow::schedule {
namespace {

using loops::Builder;
using loops::Pointer;
using loops::Value;

constexpr Range kNonNegative{.low = 0};

/// Sorts `order` by `keys[order[i]]`: a bottom-up merge sort, which is stable and needs no stack.
void merge_sort(Builder& b, const Pointer& keys, const Pointer& order, const Pointer& merged) {
  constexpr int64_t kTypicalPasses = 16;
  const Expr& length = keys.size;
  const loops::Variable run = b.variable(b.index(1));
  b.loop(std::bit_width(static_cast<uint64_t>(length.range().high - 1)), [&](const Expr&) {
    const Expr width = b.bind(b.read(run), {.low = 1});
    b.when(b.where_less(width, length), [&] {
      b.loop(ceil_div(length, width * 2), [&](const Expr& pair) {
        const Expr start = pair * width * 2;
        const Expr middle = min(start + width, length);
        const Expr end = min(start + width * 2, length);
        const loops::Variable left = b.variable(b.index(start));
        const loops::Variable right = b.variable(b.index(middle));
        b.partial_loop(length, start, end, [&](const Expr& k) {
          b.poll(1, length * kTypicalPasses);
          const auto entry = [&](Value at) {
            return b.load(order, min(b.bind(at, kNonNegative), length - 1));
          };
          const auto key = [&](Value position) {
            return b.load(keys, b.bind(position, kNonNegative));
          };
          const auto [i, j] = std::pair(b.read(left), b.read(right));
          const auto [first, second] = std::pair(entry(i), entry(j));
          const auto [x, y] = std::pair(key(first), key(second));
          const Value second_is_less = (y < x) | (~equal(x, x) & equal(y, y));
          const Value from_right = (j < b.index(end)) & ((b.index(middle) <= i) | second_is_less);
          b.store(merged, k, select(from_right, second, first));
          b.assign(left, select(from_right, i, i + 1));
          b.assign(right, select(from_right, j + 1, j));
        });
      });
      b.loop(length, [&](const Expr& k) { b.store(order, k, b.load(merged, k)); });
      b.assign(run, b.index(width * 2));
    });
  });
}

/// The two pixels around a position along an axis that is not empty, each with its weight.
std::array<std::pair<Expr, Value>, 2> neighbours(Builder& b, Value position, const Expr& size) {
  const Value inside =
      minimum(maximum(position, 0), b.convert(b.index(size - 1), position.type.element));
  const Value whole = b.convert(inside, DType::I64);
  const Value beyond = inside - b.convert(whole, position.type.element);
  const Expr low = b.bind(whole, kNonNegative);
  return {{{min(low, size - 1), 1 - beyond}, {min(low + 1, size - 1), beyond}}};
}

}  // namespace

// One task, because any two updates may meet and the later must win.
void emit_scatter(Emitter& e) {
  Builder& b = e.builder();
  const graph::Value node = e.anchor();
  const Shape& shape = node.shape();
  const std::vector<graph::Value> indices = trimmed(node->operands, 2, 0);
  const Shape rest = trimmed(shape, std::ssize(indices), 0);
  const Pointer staged = b.scratch(node.dtype(), numel(shape));
  const auto for_each_element = [&](const Shape& part,
                                    const std::function<void(const Index&, const Mask&)>& body) {
    if (part.empty()) {
      body({}, {});
      return;
    }
    for_each_index(b, trimmed(part, 0, 1), [&](const Index& row) {
      for_each_vector(b, part.back(), b.target().lanes(),
                      [&](const Lanes& lanes) { body(joined(row, {lanes.position}), lanes.mask); });
    });
  };

  b.tasks(1, [&](const Expr&) {
    for_each_element(shape, [&](const Index& at, const Mask& mask) {
      b.store(staged, flatten(at, shape), e.element(node.operand(0), at, mask), mask);
    });
    for_each_index(b, indices[0].shape(), [&](const Index& position) {
      b.poll(numel(rest) + 1, numel(node.operand(1).shape()));
      Index chosen;
      for (const graph::Value index : indices) {
        chosen.push_back(e.checked_index(node, e.element(index, position), shape[chosen.size()]));
      }
      for_each_element(rest, [&](const Index& inner, const Mask& mask) {
        const Expr at = flatten(joined(chosen, inner), shape);
        const Value update = e.element(node.operand(1), joined(position, inner), mask);
        b.store(staged, at,
                node.is(graph::Op::Scatter)
                    ? update
                    : b.apply(graph::combiner(node->op), {b.load(staged, at, mask), update}),
                mask);
      });
    });
    for_each_element(shape, [&](const Index& at, const Mask& mask) {
      e.finish(at, b.load(staged, flatten(at, shape), mask), mask);
    });
  });
  e.describe(std::string(to_string(node->op)));
}

void emit_scan(Emitter& e) {
  Builder& b = e.builder();
  const graph::Value node = e.anchor();
  const Fn fn = graph::combiner(node->op);
  const DType wide = is_float(node.dtype()) ? DType::F64 : node.dtype();  // as in PyTorch
  parallel_for_each(
      b, trimmed(node.shape(), 0, 1), node.size(-1) * b.target().lanes(), [&](const Index& row) {
        const loops::Variable total = b.variable(loops::identity(b, fn, {wide}));
        b.loop(node.size(-1), [&](const Expr& i) {
          b.poll(1, node.size(-1));
          const Index at = joined(row, {i});
          b.assign(total,
                   b.apply(fn, {b.read(total), b.convert(e.element(node.operand(0), at), wide)}));
          e.finish(at, b.convert(b.read(total), node.dtype()));
        });
      });
  e.describe(std::string(to_string(node->op)));
}

void emit_argsort(Emitter& e) {
  constexpr int64_t kCostPerElement = 200;
  Builder& b = e.builder();
  const graph::Value x = e.anchor().operand(0);
  const Expr& length = x.size(-1);
  const Pointer keys = b.scratch(x.dtype(), length);
  const Pointer order = b.scratch(DType::I64, length);
  const Pointer merged = b.scratch(DType::I64, length);
  parallel_for_each(b, trimmed(x.shape(), 0, 1), length * kCostPerElement, [&](const Index& row) {
    b.loop(length, [&](const Expr& i) {
      b.store(keys, i, e.element(x, joined(row, {i})));
      b.store(order, i, b.index(i));
    });
    merge_sort(b, keys, order, merged);
    b.loop(length, [&](const Expr& i) { e.finish(joined(row, {i}), b.load(order, i)); });
  });
  e.describe("argsort");
}

void emit_sample_sum(Emitter& e) {
  constexpr int64_t kTypicalLoads = 16;
  Builder& b = e.builder();
  const graph::Value node = e.anchor();
  const graph::Value pixels = node.operand(0);
  const loops::Type type{node.dtype(), b.target().lanes(node.dtype())};
  parallel_for_each_vector(
      b, node.shape(), type.lanes, kTypicalLoads, [&](const Index& at, const Mask& mask) {
        const auto plan = [&](int field) { return e.element(node.operand(1), {at[0], field}); };
        const auto lattice = [&](int field) { return e.element(node.operand(2), {at[0], field}); };
        const auto real = [&](const Expr& whole) {
          return b.convert(b.index(whole), type.element);
        };
        const Expr image = e.checked_index(node, plan(0), pixels.size(0));
        const loops::Variable total = b.variable(loops::identity(b, Fn::Add, type));

        for_each_index(b, {b.bind(plan(1), {}), b.bind(plan(2), {})}, [&](const Index& step) {
          b.poll(kTypicalLoads, Range::kInfinity);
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
      });
  e.describe("sample_sum");
}

}  // namespace afterglow::schedule

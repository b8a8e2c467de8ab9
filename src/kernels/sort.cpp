#include <bit>

#include "kernels/generators.h"
#include "kernels/iteration.h"
#include "loops/math.h"
#include "target/tuning.h"

namespace afterglow::kernels {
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

}  // namespace

void emit_argsort(Emitter& e) {
  Builder& b = e.builder();
  const graph::Value x = e.anchor().operand(0);
  const Expr& length = x.size(-1);
  const Pointer keys = b.scratch(x.dtype(), length);
  const Pointer order = b.scratch(DType::I64, length);
  const Pointer merged = b.scratch(DType::I64, length);
  parallel_for_each(b, trimmed(x.shape(), 0, 1), length * tuning::kSortCost, [&](const Index& row) {
    b.loop(length, [&](const Expr& i) {
      b.store(keys, i, e.element(x, joined(row, {i})));
      b.store(order, i, b.index(i));
    });
    merge_sort(b, keys, order, merged);
    b.loop(length, [&](const Expr& i) { e.finish(joined(row, {i}), b.load(order, i)); });
  });
  e.describe("argsort");
}

}  // namespace afterglow::kernels

#include "kernels/folds.h"

#include "kernels/iteration.h"
#include "kernels/sums.h"
#include "loops/lanes.h"
#include "target/tuning.h"

namespace afterglow::kernels {

using loops::Builder;
using loops::Value;

void accumulate(Builder& b, Fn fn, const loops::Variable& total, Value term,
                const loops::Mask& mask) {
  const Value before = b.read(total);
  b.assign(total, blend(mask, b.apply(fn, {before, b.convert(term, total.type.element)}), before));
}

// Memory bounds the length of a row, but broadcasting can make any number of them, as between all
// pairs of points.
void for_each_row(Builder& b, const Shape& shape, const std::function<void(const Index&)>& body) {
  for_each_index(b, trimmed(shape, 0, 1), [&](const Index& row) {
    if (!row.empty()) b.poll(shape.back(), numel(shape));
    body(row);
  });
}

// Converting each term of a long sum to float64 would halve the speed, so only the sums of short
// runs are.
Value fold(Builder& b, Fn fn, DType dtype, const Shape& shape, const TermAt& term) {
  constexpr int64_t kStepsPerRun = 64;
  const loops::Type type{dtype, b.target().lanes(dtype)};
  const int64_t step = type.lanes * tuning::kAccumulators;
  const Expr& length = shape.back();
  std::vector<loops::Variable> totals(tuning::kAccumulators);
  for (loops::Variable& total : totals) total = b.variable(loops::identity(b, fn, type));

  const auto add = [&](const Index& row, const Expr& first, const Expr& count) {
    for_each_vectors(
        b, count, type.lanes, tuning::kAccumulators, [&](std::span<const Lanes> vectors) {
          b.interleave(vectors.size(), [&](size_t i) {
            const auto& [position, mask] = vectors[i];
            accumulate(b, fn, totals[i], term(joined(row, {first + position}), mask), mask);
          });
        });
  };
  const auto folded = [&] {
    Value total = b.read(totals[0]);
    for (size_t i = 1; i < totals.size(); ++i) total = b.apply(fn, {total, b.read(totals[i])});
    return total;
  };
  const DType wide =
      accumulator_type(fn, dtype, numel(trimmed(shape, 0, 1)) * ceil_div(length, step));
  if (wide == dtype) {
    for_each_row(b, shape, [&](const Index& row) { add(row, 0, length); });
    return fold_lanes(fn, folded());
  }

  const loops::Variable sum = b.variable(loops::identity(b, fn, {wide, type.lanes}));
  const auto add_run = [&](const Index& row, const Expr& first, const Expr& count) {
    add(row, first, count);
    accumulate(b, fn, sum, folded());
    for (const loops::Variable& total : totals) b.assign(total, loops::identity(b, fn, type));
  };
  const int64_t run = step * kStepsPerRun;
  for_each_row(b, shape, [&](const Index& row) {
    const Expr whole = length / run;
    b.loop(length.is_constant() ? whole : ceil_div(length, run), [&](const Expr& i) {
      add_run(row, i * run,
              length.is_constant() ? run : b.name(min(length - i * run, run), {1, run}));
    });
    if (length.is_constant() && length % run != 0) add_run(row, whole * run, length % run);
  });
  return b.convert(fold_lanes(fn, b.read(sum)), dtype);
}

}  // namespace afterglow::kernels

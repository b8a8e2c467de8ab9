#include "lower/splitting.h"

#include <algorithm>
#include <unordered_set>

#include "graph/builders.h"
#include "target/tuning.h"

namespace afterglow::lower {

using namespace graph;

namespace {

/// Whether the elements of `x` fall into too few tiles, and those are long.
bool wants_splitting(Value x, const Ints& folded) {
  if (x->known == Known::WhenCompiled || folded.empty()) return false;
  Shape kept = x.shape();
  for (const int64_t axis : folded) kept[axis] = 1;
  const int64_t last = std::ranges::max(folded);
  const int64_t columns = std::max<int64_t>(estimate(numel(trimmed(kept, last + 1, 0))), 1);
  const int64_t blocks = ceil_div(columns, tuning::kColumnsPerPart).value();
  return estimate(numel(trimmed(kept, 0, x.rank() - last))) * blocks <
             tuning::kMostThreadsPlanned &&
         high_estimate(numel(pick(x.shape(), folded))) * columns / blocks >=
             4 * tuning::kElementsPerPart;
}

/// The first stage takes the later axes whole, and runs along the one before them. For the mean of
/// [1, 56, 56, 144] over its pixels that is one line of the image, which its producer can sum too.
Value in_two_stages(Value node) {
  const Value x = node.operand(0);
  Ints axes = node->attributes.axes;
  std::ranges::sort(axes);
  const auto elements_after = [&](int64_t axis) {
    return std::max<int64_t>(high_estimate(numel(trimmed(x.shape(), axis + 1, 0))), 1);
  };
  const auto terms_from = [&](int64_t i) {
    return std::max<int64_t>(high_estimate(numel(pick(x.shape(), trimmed(axes, i, 0)))), 1);
  };
  int64_t cut = std::ssize(axes) - 1;
  while (cut > 0 && (elements_after(axes[cut - 1]) <= tuning::kElementsPerPart ||
                     terms_from(cut) < tuning::kFewestTermsPerPart))
    --cut;
  int64_t run = tuning::kElementsPerPart / elements_after(axes[cut]);
  if (run < tuning::kFewestLinesPerPart) run = 1;
  run = std::max(run, ceil_div(tuning::kFewestTermsPerPart, terms_from(cut + 1)).value());
  const Attributes first = run == 1 ? Attributes{.axes = trimmed(axes, cut + 1, 0)}
                                    : Attributes{.axes = trimmed(axes, cut, 0), .columns = run};
  return reduce(node->op, node.graph().add(node->op, {x}, first), axes);
}

Value as_reductions(Value softmax) {
  const Value x = softmax.operand(0);
  const Value powers = exp(x - reduce(Op::ReduceMax, x, {axis_of(softmax)}));
  return powers * (1 / sum(powers, {axis_of(softmax)}));
}

}  // namespace

void split_reductions(Graph& graph) {
  std::unordered_set<Value> stages;
  graph.rewrite([&](Value node) -> Value {
    if (node.is(Op::Softmax) && wants_splitting(node.operand(0), {axis_of(node)}))
      return as_reductions(node);
    if (!is_reduction(node) || stages.contains(node) ||
        !wants_splitting(node.operand(0), node->attributes.axes))
      return {};
    const Value result = in_two_stages(node);
    stages.insert({result, result.operand(0)});
    return result;
  });
}

}  // namespace afterglow::lower

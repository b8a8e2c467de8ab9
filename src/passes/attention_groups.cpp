// Heads or sequences that have the same keys and values become further queries of one head, so that
// those are read once. With 9 heads on 3, q[9, l, d] becomes [3, l * 3, d]: each position's three
// queries lie side by side, so neighbours still see nearly the same keys.
#include <algorithm>

#include "graph/attention.h"
#include "graph/builders.h"
#include "graph/products.h"
#include "passes/elements.h"
#include "passes/passes.h"
#include "target/tuning.h"

namespace afterglow::passes {
namespace {

using namespace graph;

bool passes_on(Value x) { return is_view(x) || (x.is(Op::Convert) && is_widened(x)); }

/// Keys or values with their last batch axis split into groups, and size 1 where they only repeat.
Value without_repeats(Value x, const Shape& batch) {
  const Shape shape = joined(batch, {x.size(-2), x.size(-1)});
  const Grid grid(shape);
  Element element = Element{reshape(x, shape), grid.counters()};
  Value found = element.node;
  while (passes_on(element.node)) {
    element = element.operand(0);
    const Value deeper = grid.laid_out(element);
    if (deeper && numel(deeper.shape()) != numel(found.shape()) && deeper.size(-2) == x.size(-2) &&
        deeper.size(-1) == x.size(-1))
      found = convert(deeper, x.dtype());
  }
  return found;
}

/// How many neighbouring heads may share these keys: what a broadcast below them repeats by.
int64_t group_size(Value key) {
  const Expr& heads = key.size(-3);
  for (Value x = key; passes_on(x); x = x.operand(0)) {
    if (!x.is(Op::Broadcast) || x.rank() < 4 || x.operand(0).size(-3) != 1) continue;
    const Expr& repeats = x.size(-3);
    if (repeats.is_constant() && repeats * x.size(-4) == heads && heads != 0)
      return repeats.value();
  }
  return 1;
}

class Grouping {
 public:
  explicit Grouping(Value node) : node_(node), given_(Attention::of(node)) {
    const int64_t group = group_size(given_.key);
    batch_ = joined(trimmed(node.shape(), 0, 3), {node.size(-3) / group, group});
    given_.key = without_repeats(given_.key, batch_);
    given_.value = without_repeats(given_.value, batch_);
    for (int64_t axis = 0; axis < std::ssize(batch_); ++axis) {
      if (batch_[axis] != 1 && given_.key.size(axis) == 1 && given_.value.size(axis) == 1)
        shared_.push_back(axis);
    }
    if (would_repeat_bias()) {
      std::ranges::stable_sort(shared_, std::greater(),
                               [&](int64_t axis) { return estimate(batch_[axis]); });
      shared_.resize(node.size(-2) == 1 ? 1 : 0);
    }
    for (int64_t axis = 0; axis < std::ssize(batch_); ++axis) {
      if (std::ranges::count(shared_, axis) == 0) kept_.push_back(axis);
    }
  }

  Value result() {
    if (shared_.empty()) return {};
    const int64_t last = std::ssize(batch_);
    // The group goes last, and the other shared axes before the positions.
    Ints merged = shared_;
    merged.insert(merged.back() == last - 1 ? merged.end() - 1 : merged.end(), last);
    const Shape queries = pick(joined(batch_, {node_.size(-2)}), merged);
    const auto fold = [&](Value x) {  // [batch..., query, any] to [kept..., all queries, any]
      x = transpose(split(x, 2), joined(joined(kept_, merged), {last + 1}));
      const Shape outer = trimmed(x.shape(), 0, std::ssize(merged) + 1);
      const bool varies = numel(trimmed(x.shape(), std::ssize(outer), 1)) != 1;
      if (varies) x = broadcast(x, joined(joined(outer, queries), {x.size(-1)}));
      return reshape(x, joined(outer, {varies ? numel(queries) : 1, x.size(-1)}));
    };

    Attention folded = given_;
    folded.query = fold(given_.query);
    for (Value* x : {&folded.key, &folded.value})
      *x = broadcast(remove_axes(*x, shared_),
                     joined(pick(batch_, kept_), {x->size(-2), x->size(-1)}));
    if (folded.bias && folded.bias.rank() > 0)
      folded.bias = transposed(fold(transposed(folded.bias)));
    for (Value* limit : {&folded.first, &folded.end}) {
      if (*limit && limit->rank() > 0)
        *limit = remove_axes(fold(insert_axis(*limit, limit->rank())), {std::ssize(kept_) + 1});
    }
    const Value result =
        reshape(folded.add(), joined(joined(pick(batch_, kept_), queries), {node_.size(-1)}));
    return reshape(
        transpose(result, inverse_permutation(joined(joined(kept_, merged), {last + 1}))),
        node_.shape());
  }

 private:
  /// Splits the axis of heads, which `rest` more follow.
  Value split(Value x, int64_t rest) const {
    const Shape heads =
        x.size(-rest - 1) == 1 ? Shape{1, 1} : trimmed(batch_, std::ssize(batch_) - 2, 0);
    return reshape(x, joined(joined(trimmed(x.shape(), 0, rest + 1), heads),
                             trimmed(x.shape(), x.rank() - rest, 0)));
  }

  /// A kernel for many queries reads the bias along them, so it would be stored with every repeat.
  bool would_repeat_bias() const {
    const Shape merged = joined(pick(batch_, shared_), {node_.size(-2)});
    if (!given_.bias || given_.bias.rank() == 0 || always_le(numel(merged), tuning::kFewQueries))
      return false;
    const Shape own = joined(pick(split(given_.bias, 2).shape(), shared_), {given_.bias.size(-1)});
    return numel(own) != 1 && own != merged;
  }

  Value node_;
  Attention given_;
  Shape batch_;
  Ints shared_;
  Ints kept_;
};

}  // namespace

void group_attention_heads(Graph& graph) {
  graph.rewrite([](Value node) {
    return node.is(Op::Attention) && node.rank() > 2 ? Grouping(node).result() : Value();
  });
  graph.erase_unused();
}

}  // namespace afterglow::passes

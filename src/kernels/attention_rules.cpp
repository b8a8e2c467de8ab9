#include "kernels/attention_rules.h"

#include <limits>

#include "graph/views.h"
#include "loops/lanes.h"
#include "loops/math.h"

namespace afterglow::kernels {

using loops::Value;

AttentionRules::AttentionRules(Emitter& e, Index head)
    : e_(&e), given_(graph::Attention::of(e.anchor())), head_(std::move(head)) {}

Value AttentionRules::score(Value product, const Expr& key, const Expr& query,
                            const Mask& mask) const {
  Value score = product * e_->element(given_.scale, {});
  if (given_.cap) {
    const Value cap = e_->element(given_.cap, {});
    score = loops::compute(Fn::Tanh, {score / cap}) * cap;
  }
  if (!given_.bias) return score;
  const Index at = graph::broadcast_index(joined(head_, {key, query}), given_.bias.shape());
  return score + e_->element(given_.bias, at, mask);
}

KeyRange AttentionRules::range_of(const Expr& query) const {
  loops::Builder& b = e_->builder();
  const Value keys = b.index(given_.key.size(-2));
  const auto limit = [&](graph::Value x) {
    const Index at = graph::broadcast_index(joined(head_, {query}), x.shape());
    return minimum(maximum(e_->element(x, at), 0), keys);
  };
  return {given_.first ? limit(given_.first) : b.index(0), given_.end ? limit(given_.end) : keys};
}

KeyRange AttentionRules::range_of(const Expr& first_query, const Expr& count) const {
  if (!has_limits()) return range_of(0);
  loops::Builder& b = e_->builder();
  const loops::Variable first = b.variable(b.index(given_.key.size(-2)));
  const loops::Variable end = b.variable(b.index(0));
  b.loop(count, [&](const Expr& i) {
    const KeyRange own = range_of(first_query + i);
    b.assign(first, minimum(b.read(first), own.first));
    b.assign(end, maximum(b.read(end), own.end));
  });
  return {b.read(first), b.read(end)};
}

Value reference_for(Value largest) {
  return select(equal(largest, -std::numeric_limits<double>::infinity()), 0, largest);
}

}  // namespace afterglow::kernels

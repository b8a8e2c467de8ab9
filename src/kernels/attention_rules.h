// What both plans for attention share: how a product becomes a score, and which keys a query sees.
#pragma once

#include "graph/attention.h"
#include "kernels/emitter.h"

namespace afterglow::kernels {

/// The keys from `first` to before `end`, as i64. There are none if `end` is not larger.
struct KeyRange {
  loops::Value first;
  loops::Value end;
};

/// For one head.
class AttentionRules {
 public:
  AttentionRules(Emitter& e, Index head);

  bool has_limits() const { return given_.first || given_.end; }

  /// Either the key or the query has lanes.
  loops::Value score(loops::Value product, const Expr& key, const Expr& query,
                     const Mask& mask) const;
  /// Both ends are from 0 to the number of keys.
  KeyRange range_of(const Expr& query) const;
  /// One that includes those of `count` queries.
  KeyRange range_of(const Expr& first_query, const Expr& count) const;

 private:
  Emitter* e_;
  graph::Attention given_;
  Index head_;
};

/// A score that is NaN need not win, which is quicker: it still makes its own weight NaN.
inline loops::Value larger(loops::Value largest, loops::Value score) {
  return select(largest < score, score, largest);
}

/// What to subtract from scores before exp. A query whose keys are all hidden gets weights of 0.
loops::Value reference_for(loops::Value largest);

}  // namespace afterglow::kernels

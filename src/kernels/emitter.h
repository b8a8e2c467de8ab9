// What every kernel generator works with: elements in, elements out. A generator supplies the loops
// of its anchor, and gets fused producers and epilogues without knowing of them.
#pragma once

#include <unordered_map>

#include "kernels/kernels.h"
#include "loops/builder.h"

namespace afterglow::kernels {

using loops::Mask;

class Emitter {
 public:
  Emitter(const Group& group, const Target& target);

  loops::Builder& builder() { return builder_; }
  const Group& group() const { return *group_; }
  graph::Value anchor() const { return group_->anchor; }

  /// Computes or loads one element of `value`: a vector of them, if the index mentions a lane.
  loops::Value element(graph::Value value, const Index& index, const Mask& mask = {});
  /// `wanted` as a position below `size`. If it is not, the call fails, and meanwhile it is 0. For
  /// an axis that `indexed_sizes` lists, so that position 0 exists.
  Expr checked_index(graph::Value node, loops::Value wanted, const Expr& size,
                     const Mask& mask = {});
  /// The memory of an operand that fusion has made dense.
  loops::Pointer dense(graph::Value value);

  /// Likewise for the matrix that one member of the batch has in an operand of the anchor.
  loops::Pointer matrix(size_t position, const Index& batch);

  /// For a generator that updates its result in place. It has no epilogue then.
  const loops::Pointer& result() const { return result_; }

  /// Takes one finished element of the anchor through the epilogue, and stores it.
  void finish(const Index& index, loops::Value value, const Mask& mask = {});
  /// Computes and stores one element of a root that has no anchor.
  void finish_root(const Index& index, const Mask& mask);
  /// Likewise for a vector's worth of whole rows of its short last axis, from the row `first`.
  void finish_root_rows(const Index& first);

  /// Names the kernel and its schedule for `explain`.
  void describe(std::string kind, std::string decisions = {});

  Generated take_kernel() &&;

 private:
  struct Known {
    Index index;
    loops::Id mask;
    loops::Value value;
  };

  bool computes(graph::Value value) const;
  loops::Pointer buffer(graph::Value value);
  loops::Value visit(graph::Value value, const Index& index, const Mask& mask);
  loops::Value compute(graph::Value node, const Index& index, const Mask& mask);
  loops::Value map(graph::Value node, const Index& index, const Mask& mask);
  loops::Value convert(graph::Value node, const Index& index, const Mask& mask);
  loops::Value pad(graph::Value node, const Index& index, const Mask& mask);
  loops::Value gather(graph::Value node, const Index& index, const Mask& mask);
  void refuse_empty_axes(graph::Value node);
  void check(loops::Value failed, const Mask& mask, Fault fault);
  int number_of(Fault fault);

  const Group* group_;
  loops::Builder builder_;
  loops::Pointer result_;
  Generated generated_;
  std::unordered_map<graph::Value, loops::Pointer> buffers_;
  /// Within one call from a generator, so that all are in scope.
  std::unordered_map<graph::Value, std::vector<Known>> known_;
  loops::Value finished_;
};

}  // namespace afterglow::kernels

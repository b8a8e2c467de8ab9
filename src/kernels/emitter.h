// What every kernel generator works with: elements in, elements out. A generator supplies the loops
// of its anchor, and gets fused producers and epilogues without knowing of them.
#pragma once

#include <optional>
#include <span>
#include <unordered_map>

#include "kernels/frame.h"
#include "kernels/group.h"

namespace afterglow::kernels {

using loops::Mask;

/// An element of the anchor, or a vector of them.
struct Finished {
  Index index;
  loops::Value value;
  Mask mask;
};

class Emitter {
 public:
  /// Before the frame has any tasks.
  Emitter(Frame& frame, const Group& group, const Plan& plan);

  loops::Builder& builder() { return builder_; }
  const Group& group() const { return *group_; }
  graph::Value anchor() const { return group_->anchor; }
  const Plan& plan() const { return plan_; }

  /// If set, the tiles cover only these of the rows that `strips.h` describes.
  const std::optional<Span>& strip() const { return strip_; }
  void set_strip(Span rows) { strip_ = std::move(rows); }

  /// How many vectors are best taken at once, for `finish` or `Builder::interleave`.
  int64_t vectors_at_once() const;

  /// Computes or loads one element of `value`: a vector of them, if the index mentions a lane.
  loops::Value element(graph::Value value, const Index& index, const Mask& mask = {});
  /// `wanted` as a position below `size`. If it is not, the call fails, and meanwhile it is 0. For
  /// an axis that `indexed_sizes` lists, so that position 0 exists.
  Expr checked_index(graph::Value node, loops::Value wanted, const Expr& size,
                     const Mask& mask = {});
  /// Likewise for one of the node's operands, at `index`.
  Expr position_from(graph::Value node, graph::Value indices, const Index& index, const Expr& size);
  /// The memory of an operand that fusion has made dense.
  loops::Pointer dense(graph::Value value);

  /// Likewise for the matrix that one member of the batch has in an operand of the anchor.
  loops::Pointer matrix(size_t position, const Index& batch);

  /// For a generator that updates its result in place. It has no epilogue then.
  const loops::Pointer& result() const { return frame_->destination(group_->result()); }

  /// Takes one finished element of the anchor through the epilogue, and stores it.
  void finish(const Index& index, loops::Value value, const Mask& mask = {});
  void finish(std::span<const Finished> elements);
  /// What `finish` would store.
  loops::Value after_epilogue(const Index& index, loops::Value value);
  /// Computes and stores one element of a root that has no anchor.
  void finish_root(const Index& index, const Mask& mask);
  /// Stores consecutive elements of the root.
  void store_root(const Index& first, loops::Value elements);

  /// Calls `body` with each of `rows` positions from the symbol `top`, to work on the vector that
  /// `lane` numbers. What lies in memory the other way round is loaded so, and transposed.
  void for_each_row_of_square(const Expr& top, const Expr& rows, const Expr& lane,
                              const Expr& columns, const loops::Builder::Body& body);

  /// Names the kernel and its schedule for `explain`.
  void describe(std::string kind, std::string decisions = {});
  const std::string& kind() const { return kind_; }
  const std::string& decisions() const { return decisions_; }

 private:
  struct Known {
    Index index;
    loops::Id mask;
    loops::Value value;
  };

  struct Square {
    struct Loaded {
      graph::Value value;
      Expr corner;
      std::vector<loops::Value> rows;
    };

    Expr top;
    Expr rows;
    Expr lane;
    Expr columns;
    int row = 0;
    std::vector<Loaded> loaded;
  };

  bool computes(graph::Value value) const { return group_->computes(value); }
  loops::Value load(graph::Value value, const Expr& offset, const Mask& mask);
  std::optional<loops::Value> row_of(Square& square, graph::Value value, const Expr& offset);
  loops::Value visit(graph::Value value, const Index& index, const Mask& mask);
  loops::Value visit_elsewhere(graph::Value value, const Index& index, const Mask& mask);
  loops::Value compute(graph::Value node, const Index& index, const Mask& mask);
  loops::Value map(graph::Value node, const Index& index, const Mask& mask);
  loops::Value convert(graph::Value node, const Index& index, const Mask& mask);
  loops::Value pad(graph::Value node, const Index& index, const Mask& mask);
  loops::Value gather(graph::Value node, const Index& index, const Mask& mask);
  void refuse_empty_axes(graph::Value node);
  void check(loops::Value failed, const Mask& mask, Fault fault);

  Frame* frame_;
  loops::Builder& builder_;
  const Group* group_;
  Plan plan_;
  std::optional<Span> strip_;
  /// Null outside one, and below a node that does not read all of it.
  Square* square_ = nullptr;
  std::string kind_;
  std::string decisions_;
  /// Within one call from a generator, so that all are in scope.
  std::unordered_map<graph::Value, std::vector<Known>> known_;
  loops::Value finished_;
};

}  // namespace afterglow::kernels

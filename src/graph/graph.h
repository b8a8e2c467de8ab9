// A typed dataflow graph of tensor primitives. No value in it ever changes.
#pragma once

#include <functional>
#include <memory>
#include <set>
#include <string>
#include <vector>

#include "base/array.h"
#include "base/condition.h"
#include "base/origin.h"
#include "graph/op.h"

namespace afterglow::graph {

class Graph;
struct Node;

/// Whether the passes look at and fold a constant of this type. For a larger one, generating a
/// kernel is quicker than interpreting.
inline bool is_small(const TensorType& type) {
  constexpr int64_t kMostElements = 4096;
  return always_le(numel(type.shape), kMostElements);
}

/// When a value is first known, from early to late.
enum class Known : uint8_t {
  WhenCompiled,  // it follows from constants
  WithWeights,   // ... and from inputs that seldom change
  WhenCalled,
};

/// A cheap handle to a node, which is also its one result. May be null.
class Value {
 public:
  Value() = default;
  explicit Value(Node* node) : node_(node) {}

  explicit operator bool() const { return node_ != nullptr; }
  const Node* operator->() const { return node_; }
  bool operator==(const Value&) const = default;

  Graph& graph() const;
  const TensorType& type() const;
  DType dtype() const { return type().dtype; }
  const Shape& shape() const { return type().shape; }
  int64_t rank() const { return std::ssize(shape()); }
  /// A negative axis counts from the end.
  const Expr& size(int64_t axis) const { return shape().at(axis < 0 ? axis + rank() : axis); }
  Value operand(size_t position) const;

  bool is(Op op) const;
  bool is(Fn fn) const;

 private:
  friend class Graph;
  Node* node_ = nullptr;
};

/// Gives a deferred constant's elements, as often as it is called.
using Fetch = std::function<Array()>;

struct Node {
  Op op;
  std::vector<Value> operands;
  Attributes attributes;
  TensorType type;
  Known known = Known::WhenCalled;
  std::string name;  // an input's, or that of what a deferred constant fetches
  Array data;        // a constant's
  Fetch fetch;       // a deferred one's
  std::shared_ptr<const Origin> origin;

  Graph* graph;
  /// How many operands and outputs of the graph refer to this node.
  int64_t uses = 0;
  bool is_kept = false;  // even without uses
  bool erased = false;
  Value replacement;
};

inline Graph& Value::graph() const { return *node_->graph; }
inline const TensorType& Value::type() const { return node_->type; }
inline Value Value::operand(size_t position) const { return node_->operands.at(position); }
inline bool Value::is(Op op) const { return node_->op == op; }
inline bool Value::is(Fn fn) const { return is(Op::Map) && node_->attributes.fn == fn; }

/// The primitive's name, or for a Map the function's.
inline std::string_view name_of(Value node) {
  return node.is(Op::Map) ? to_string(node->attributes.fn) : to_string(node->op);
}

inline bool is_reduction(Value node) {
  return node.is(Op::ReduceSum) || node.is(Op::ReduceProd) || node.is(Op::ReduceMax) ||
         node.is(Op::ReduceMin);
}

inline bool works_along_an_axis(Value node) {
  return node.is(Op::Softmax) || node.is(Op::Normalize) || node.is(Op::CumulativeSum) ||
         node.is(Op::CumulativeProd) || node.is(Op::CumulativeMax);
}
inline int64_t axis_of(Value node) {
  return node->attributes.axes.empty() ? node.rank() - 1 : node->attributes.axes[0];
}

/// Whether only lowering for a target gives a node this form, so that no file holds it.
bool is_lowered(Value node);

inline bool is_view(Value node) { return category(node->op) == Category::View; }

inline bool is_constant(Value node) { return node.is(Op::Constant) || node.is(Op::Deferred); }
inline bool is_small_constant(Value node) { return node.is(Op::Constant) && is_small(node.type()); }
/// The elements of either kind of constant.
Array contents(Value constant);

/// Every size in a node's type and attributes.
std::vector<Expr> sizes_in(Value node);

/// How many a product takes by the direct method. 0 for any other node.
Expr multiply_adds(Value node);

/// Returns a value of the same type to stand in for `node`, or null to leave it alone.
using Rule = std::function<Value(Value node)>;

/// What a call does to the graph's inputs.
struct Writes {
  /// The inputs that the first outputs are the new values of, in the order of their last writes.
  Ints inputs;
  /// The inputs that outlive calls, so that even one which is interrupted must leave them whole.
  Ints state;
  /// Whether Publish and Reread tell what happens if inputs overlap. If not, that is refused.
  bool may_overlap = false;

  bool operator==(const Writes&) const = default;
};

class Graph {
 public:
  /// How far the graph had been built at some time.
  struct Mark {
    size_t nodes;
    size_t conditions;
  };

  Graph() = default;
  Graph(Graph&& other) noexcept;
  Graph& operator=(Graph&&) = delete;
  Graph(const Graph&) = delete;
  Graph& operator=(const Graph&) = delete;
  ~Graph() = default;

  /// Declares an integer that is known only at run time, such as a dimension.
  Expr add_size(std::string name, Range range, std::optional<int64_t> typical = {});
  /// A name that none of its sizes has, such as "count.3".
  std::string fresh_size_name(std::string_view stem) const;
  /// Declares the symbols in `size` that are new here. Graphs may have symbols in common.
  void share_sizes(const Expr& size);
  /// Limits the sizes for which the graph holds. Drops what is proved, or is there already. One
  /// that is stated in an open loop need hold only if that runs.
  void add_condition(Condition condition);
  Value add_input(std::string name, const TensorType& type);
  /// An input that seldom changes, so that work on it alone is worth keeping between calls.
  Value add_weight(std::string name, const TensorType& type);
  /// Puts an input of another shape in the place of one, whose users must then be given up.
  Value replace_input(size_t position, const Shape& shape);
  Value add_constant(Array data);
  Value add_deferred(const TensorType& type, Fetch fetch, std::string name = {});
  /// Checks the operands and infers the type, so that a bad graph fails where it is made.
  Value add(Op op, std::vector<Value> operands, Attributes attributes = {});
  void add_output(Value value);
  /// Their nodes stay until unused ones are next erased.
  std::vector<Value> remove_outputs_from(size_t first);

  /// For a Carried that its loop turns out never to change.
  static void make_capture(Value carried) { carried.node_->op = Op::Capture; }

  void set_writes(Writes writes) { writes_ = std::move(writes); }

  Mark mark() const { return {nodes_.size(), conditions_.size()}; }
  /// Forgets the conditions, loops and bindings since then. The other nodes stay while they are
  /// used.
  void abandon_since(Mark mark);

  /// The loop whose body is being built, or null.
  Value open_loop() const { return open_loop_; }
  void set_open_loop(Value loop) { open_loop_ = loop; }

  /// New nodes get this origin.
  void set_origin(std::shared_ptr<const Origin> origin) { origin_ = std::move(origin); }

  const std::shared_ptr<const Origin>& shared_origin() const { return origin_; }
  const Origin& origin() const { return *origin_; }
  const Writes& writes() const { return writes_; }
  const std::vector<Expr>& sizes() const { return sizes_; }
  const std::vector<Condition>& conditions() const { return conditions_; }
  const std::vector<Value>& inputs() const { return inputs_; }
  const std::vector<Value>& outputs() const { return outputs_; }
  /// Operands come before their users.
  std::vector<Value> nodes() const;

  /// Offers every node to `rule`, operands first. The nodes that a rule makes are offered next, so
  /// one sweep reaches a fixed point. Nodes that lose their last use are erased along the way.
  void rewrite(const Rule& rule);
  /// Gives the users of each node `wrapper(node)` instead, which may be the node or be made from
  /// it.
  void wrap(const std::function<Value(Value node)>& wrapper);
  /// Puts each of `sources`, which are inputs or constants, in the place of one of `nodes`.
  void replace_by_sources(const std::vector<Value>& nodes, const std::vector<Value>& sources);

  /// Puts what follows from constants ahead of all other nodes.
  void move_constants_first();

  /// Takes them out of the nodes' origins, which end up in the messages of checks.
  void forget_folders();

  /// Erases the nodes that no output needs. Inputs and effects stay.
  void erase_unused();

 private:
  static void erase(Node* node);
  static void follow_replacement(Value& value);

  std::vector<std::unique_ptr<Node>> nodes_;
  std::vector<Expr> sizes_;
  std::vector<Condition> conditions_;
  // Indices of those two, since an unrolled loop may add thousands.
  std::set<std::pair<std::string, uint64_t>> symbols_;  // by name and age
  std::set<Expr, StructuralLess> margins_;
  std::vector<Value> inputs_;
  std::vector<Value> outputs_;
  Writes writes_;
  Value open_loop_;
  std::shared_ptr<const Origin> origin_ = std::make_shared<const Origin>();
};

/// `condition`, or else that the body of `loop` does not run. The loop may be null.
Condition if_running(Value loop, Condition condition);

}  // namespace afterglow::graph

template <>
struct std::hash<afterglow::graph::Value> {
  size_t operator()(afterglow::graph::Value value) const {
    return std::hash<const void*>()(value.operator->());
  }
};

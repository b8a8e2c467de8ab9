// What an ONNX operator's definition is written with.
#pragma once

#include <functional>
#include <span>
#include <unordered_set>

#include "frontend/aten/call.h"
#include "frontend/onnx/broadcasting.h"
#include "frontend/onnx/folding.h"
#include "frontend/onnx/proto.h"

namespace afterglow::onnx {

using namespace graph;  // definitions are compositions of its builders

/// What a name holds: a tensor, a sequence of them, or nothing, as an empty optional does.
struct Item {
  using Sequence = std::vector<Value>;

  Item() = default;
  Item(Value tensor) : tensor(tensor) {}
  explicit Item(Sequence tensors) : sequence(std::move(tensors)) {}

  explicit operator bool() const { return tensor || sequence; }

  Value tensor;
  std::optional<Sequence> sequence;
  /// Whether the tensor's bytes stand for elements of 4 bits.
  bool has_4_bits = false;
};

/// A node's outputs, or the first of them.
struct Results : std::vector<Item> {
  using vector::vector;
  Results(Value tensor) : vector{Item(tensor)} {}
  Results(std::vector<Item> items) : vector(std::move(items)) {}
};

/// What the nodes of one import share.
struct Workspace {
  explicit Workspace(std::span<const TensorView> arguments) : folder(arguments) {}

  Value weight(const TensorProto& tensor);

  Graph graph;
  Folder folder;
  Broadcaster broadcaster{graph};
  /// An i64 of rank 0 that differs in each call, if the model draws random numbers.
  Value seed;
  int64_t random_nodes = 0;
  /// The conversions that the model asks for itself.
  std::unordered_set<Value> casts;
};

/// Gives what stands, inside a subgraph, for a tensor that it reads from outside.
using Capture = std::function<Value(Value)>;

/// How a node reaches the graphs that it holds.
struct Subgraphs {
  /// A graph may be imported any number of times. The capture may be null.
  std::function<Results(const GraphProto&, const std::vector<Item>& arguments, const Capture&)>
      import;
  /// The tensors that it reads from outside.
  std::function<std::vector<Value>(const GraphProto&)> captures;
};

/// One node. It notes which attributes and inputs are read: one that a definition overlooks makes
/// the node unsupported, and never silently wrong.
class Operation {
 public:
  struct Attribute {
    std::string_view name;
    const AttributeProto* value;
    mutable bool is_read = false;
  };

  Operation(Workspace& workspace, const NodeProto& node, int64_t opset, std::vector<Item> inputs,
            std::span<const Attribute> attributes, const Subgraphs& subgraphs);

  Workspace& workspace() const { return *workspace_; }
  Graph& graph() const { return workspace_->graph; }
  Folder& folder() const { return workspace_->folder; }
  Broadcaster& broadcaster() const { return workspace_->broadcaster; }
  int64_t opset() const { return opset_; }

  size_t input_count() const { return inputs_.size(); }
  const Item& item(size_t position) const;
  /// Throws Error if it is missing, or no tensor.
  Value operator[](size_t position) const;
  /// Likewise if it has another rank.
  Value of_rank(size_t position, int64_t rank) const;
  /// Null if it is left out.
  Value optional(size_t position) const;
  std::vector<Value> tensors(size_t first = 0) const;
  /// The tensor's one element, with rank 0.
  Value single(size_t position) const;
  /// The same as a size, which may come from the data.
  Expr size(size_t position) const { return folder().sizes(single(position))[0]; }
  /// The same, fixed as by Folder::fixed.
  Scalar fixed(size_t position) const { return folder().fixed(single(position)).item(); }
  /// An attribute in early opsets, which later became this input. Nothing if neither is given.
  std::optional<Ints> fixed_integers(std::string_view name, size_t position) const;
  std::optional<Shape> shape(std::string_view name, size_t position) const;
  /// A shape or the like, of which no element may be negative.
  Shape counts(size_t position) const;

  size_t output_count() const { return node_->outputs.size(); }
  bool wants(size_t output) const {
    return output < output_count() && !node_->outputs[output].empty();
  }

  /// Null if the node lacks it.
  const AttributeProto* attribute(std::string_view name) const;
  bool has(std::string_view name) const { return attribute(name) != nullptr; }
  /// Each throws Error if the attribute is of another kind, or is missing and has no default.
  int64_t integer(std::string_view name, std::optional<int64_t> otherwise = {}) const;
  /// A positive integer, such as a number of heads.
  int64_t count(std::string_view name, std::optional<int64_t> otherwise = {}) const;
  bool flag(std::string_view name, bool otherwise = false) const {
    return integer(name, otherwise) != 0;
  }
  /// The default is rounded to float32, as a given value is.
  double number(std::string_view name, std::optional<float> otherwise = {}) const;
  std::string text(std::string_view name, std::optional<std::string> otherwise = {}) const;
  /// One of `choices`, of which the first is the default.
  std::string choice(std::string_view name, std::initializer_list<std::string_view> choices) const;
  Ints integers(std::string_view name, Ints otherwise = {}) const;
  const GraphProto& subgraph(std::string_view name) const;
  /// An axis of so many, counted from the end if it is negative.
  int64_t axis(int64_t rank, std::optional<int64_t> otherwise = {}) const;
  /// For attributes that do not affect the result.
  void ignore(std::initializer_list<std::string_view> names) const;

  /// Applies a definition of the operator library, such as "aten::add".
  aten::Argument call(std::string_view name,
                      const std::vector<aten::NamedArgument>& arguments) const;
  /// Likewise for one with a single result.
  Value apply(std::string_view name, const std::vector<aten::NamedArgument>& arguments) const {
    return call(name, arguments).value();
  }
  /// Applies an ONNX operator's definition, with this node's attributes, to other inputs.
  Results run_as(std::string_view type, std::vector<Item> inputs) const;
  Results import(const GraphProto& body, const std::vector<Item>& arguments,
                 const Capture& capture = {}) const {
    return subgraphs_->import(body, arguments, capture);
  }
  std::vector<Value> captures(const GraphProto& body) const { return subgraphs_->captures(body); }

  void require_all_read() const;

 private:
  Workspace* workspace_;
  const NodeProto* node_;
  int64_t opset_;
  std::vector<Item> inputs_;
  mutable std::vector<bool> is_read_;
  std::span<const Attribute> attributes_;
  const Subgraphs* subgraphs_;
};

/// From -rank to rank - 1, counted from the end if it is negative.
int64_t wrap_axis(int64_t axis, int64_t rank);
/// None may repeat.
Ints wrap_axes(Ints axes, int64_t rank);

/// For the operator library's lists of integers.
aten::Argument list_of(const Shape& sizes);
inline aten::Argument list_of(const Ints& integers) { return list_of(to_shape(integers)); }
/// None for a null value.
inline aten::Argument or_none(Value x) { return x ? aten::Argument(x) : aten::Argument(); }

/// Indices into an axis of this size, which may count from its end.
Value index_into(Value indices, const Expr& size);
Value flipped(const Operation& op, Value x, int64_t axis);

/// A vector, shaped to broadcast along one axis of a tensor of this rank.
Value along(Value vector, int64_t axis, int64_t rank);

}  // namespace afterglow::onnx

#include "frontend/onnx/operation.h"

#include <algorithm>

#include "frontend/aten/indices.h"
#include "frontend/onnx/element_types.h"
#include "frontend/onnx/operators.h"

namespace afterglow::onnx {
namespace {

/// Keeps what is computed from an attribute far from overflowing.
constexpr int64_t kLargestCount = int64_t{1} << 31;

template <typename T>
T only_one(std::string_view name, const AttributeProto* attribute,
           std::vector<T> AttributeProto::* list, std::optional<T> otherwise) {
  if (attribute == nullptr && otherwise) return std::move(*otherwise);
  require(attribute != nullptr, "the attribute '{}' is missing", name);
  require((attribute->*list).size() == 1, "the attribute '{}' is of the wrong kind", name);
  return (attribute->*list)[0];
}

}  // namespace

Value Workspace::weight(const TensorProto& tensor) {
  if (!tensor.fetch) required_dtype(tensor.element_type);
  return is_small(tensor.type) ? graph.add_constant(tensor.fetch())
                               : graph.add_deferred(tensor.type, tensor.fetch, tensor.identity);
}

Operation::Operation(Workspace& workspace, const NodeProto& node, int64_t opset,
                     std::vector<Item> inputs, std::span<const Attribute> attributes,
                     const Subgraphs& subgraphs)
    : workspace_(&workspace),
      node_(&node),
      opset_(opset),
      inputs_(std::move(inputs)),
      is_read_(inputs_.size()),
      attributes_(attributes),
      subgraphs_(&subgraphs) {}

const Item& Operation::item(size_t position) const {
  static const Item kNothing;
  if (position >= inputs_.size()) return kNothing;
  is_read_[position] = true;
  return inputs_[position];
}

Value Operation::optional(size_t position) const {
  require(!item(position).sequence, "input {} is a sequence, and not a tensor", position);
  return item(position).tensor;
}

Value Operation::operator[](size_t position) const {
  require(static_cast<bool>(item(position)), "input {} is missing", position);
  return optional(position);
}

Value Operation::of_rank(size_t position, int64_t rank) const {
  const Value x = (*this)[position];
  require(x.rank() == rank, "input {} must have {} dimensions, but has shape {}", position, rank,
          x.shape());
  return x;
}

std::vector<Value> Operation::tensors(size_t first) const {
  std::vector<Value> all;
  for (size_t i = first; i < inputs_.size(); ++i) all.push_back((*this)[i]);
  return all;
}

Value Operation::single(size_t position) const {
  const Value x = (*this)[position];
  return reshape(broadcaster().with_shape(x, Shape(x.rank(), 1)), {});
}

std::optional<Ints> Operation::fixed_integers(std::string_view name, size_t position) const {
  if (has(name)) return integers(name);
  if (!optional(position)) return std::nullopt;
  return folder().fixed(optional(position)).values<int64_t>();
}

std::optional<Shape> Operation::shape(std::string_view name, size_t position) const {
  if (has(name)) return to_shape(integers(name));
  if (!optional(position)) return std::nullopt;
  return folder().shape(optional(position));
}

Shape Operation::counts(size_t position) const {
  Shape all = folder().shape((*this)[position]);
  for (const Expr& count : all)
    aten::require_sizes(graph(), at_least(count, 0), "a size is negative");
  return all;
}

const AttributeProto* Operation::attribute(std::string_view name) const {
  const auto found = std::ranges::find(attributes_, name, &Attribute::name);
  if (found == attributes_.end()) return nullptr;
  found->is_read = true;
  return found->value;
}

int64_t Operation::integer(std::string_view name, std::optional<int64_t> otherwise) const {
  return only_one(name, attribute(name), &AttributeProto::integers, otherwise);
}

int64_t Operation::count(std::string_view name, std::optional<int64_t> otherwise) const {
  const int64_t given = integer(name, otherwise);
  require(0 < given && given <= kLargestCount, "{} must be from 1 to {}, not {}", name,
          kLargestCount, given);
  return given;
}

double Operation::number(std::string_view name, std::optional<float> otherwise) const {
  return only_one<double>(name, attribute(name), &AttributeProto::numbers, otherwise);
}

std::string Operation::text(std::string_view name, std::optional<std::string> otherwise) const {
  return only_one(name, attribute(name), &AttributeProto::texts, std::move(otherwise));
}

std::string Operation::choice(std::string_view name,
                              std::initializer_list<std::string_view> choices) const {
  std::string given = text(name, std::string(*choices.begin()));
  require<UnsupportedError>(std::ranges::count(choices, given) > 0, "{} '{}' is not supported",
                            name, given);
  return given;
}

Ints Operation::integers(std::string_view name, Ints otherwise) const {
  const AttributeProto* given = attribute(name);
  if (given == nullptr) return otherwise;
  require(given->numbers.empty() && given->texts.empty(), "the attribute '{}' is of the wrong kind",
          name);
  return given->integers;
}

const GraphProto& Operation::subgraph(std::string_view name) const {
  const AttributeProto* given = attribute(name);
  if (given == nullptr || !given->graph) fail("the attribute '{}' holds no graph", name);
  return *given->graph;
}

int64_t Operation::axis(int64_t rank, std::optional<int64_t> otherwise) const {
  return wrap_axis(integer("axis", otherwise), rank);
}

void Operation::ignore(std::initializer_list<std::string_view> names) const {
  for (const std::string_view name : names) attribute(name);
}

aten::Argument Operation::call(std::string_view name,
                               const std::vector<aten::NamedArgument>& arguments) const {
  static constexpr aten::Dialect kDialect{.is_traced = true};
  return aten::Call(graph(), kDialect, {}).run(name, arguments);
}

Results Operation::run_as(std::string_view type, std::vector<Item> inputs) const {
  const Operators::Entry* entry = Operators::instance().find(type);
  if (entry == nullptr) unreachable("the operator is defined");
  const int64_t opset = node_->domain.empty() ? opset_ : kNewestOpset;
  return entry->definition(
      {*workspace_, *node_, opset, std::move(inputs), attributes_, *subgraphs_});
}

void Operation::require_all_read() const {
  for (const Attribute& given : attributes_) {
    // As in ONNX's checker, these are an exporter's own notes.
    require<UnsupportedError>(given.is_read || given.name.starts_with("__"),
                              "the attribute '{}' is not supported", given.name);
  }
  for (size_t i = 0; i < inputs_.size(); ++i)
    require<UnsupportedError>(is_read_[i] || !inputs_[i], "input {} is not supported", i);
}

int64_t wrap_axis(int64_t axis, int64_t rank) {
  require(-rank <= axis && axis < rank, "axis {} is out of range for {} dimensions", axis, rank);
  return axis < 0 ? axis + rank : axis;
}

Ints wrap_axes(Ints axes, int64_t rank) {
  std::vector<bool> is_taken(rank);
  for (int64_t& axis : axes) {
    axis = wrap_axis(axis, rank);
    require(!is_taken[axis], "axis {} appears twice", axis);
    is_taken[axis] = true;
  }
  return axes;
}

aten::Argument list_of(const Shape& sizes) {
  return aten::Argument::List(sizes.begin(), sizes.end());
}

Value index_into(Value indices, const Expr& size) {
  return aten::wrapped(aten::index_tensor(indices), size);
}

Value flipped(const Operation& op, Value x, int64_t axis) {
  return op.apply("aten::flip", {{"self", x}, {"dims", Expr(axis)}});
}

Value along(Value vector, int64_t axis, int64_t rank) {
  return reshape(vector, replaced(Shape(rank, 1), axis, numel(vector.shape())));
}

}  // namespace afterglow::onnx

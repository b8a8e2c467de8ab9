#include "lower/read_rows.h"

#include <algorithm>
#include <ranges>
#include <unordered_set>

#include "graph/attention.h"
#include "graph/builders.h"

namespace afterglow::lower {
namespace {

using namespace graph;

constexpr RowAxes kMerged{0, 0};
/// Of [sequence, head, position, feature].
constexpr RowAxes kOfHeads{0, 2};

bool spans(const Shape& shape, RowAxes axes, const Shape& grid) {
  if (axes.position >= std::ssize(shape) || axes.sequence >= std::ssize(shape)) return false;
  return axes == kMerged ? shape[0] == numel(grid)
                         : Shape{shape[axes.sequence], shape[axes.position]} == grid;
}

/// Whether the rows lie one after the other, each in one piece.
bool are_outermost(const Shape& shape, RowAxes axes, const Shape& grid) {
  return axes.sequence <= axes.position &&
         numel(Shape(shape.begin(), shape.begin() + axes.position + 1)) == numel(grid);
}

bool leaves_alone(const Ints& worked_on, RowAxes axes) {
  return std::ranges::none_of(
      worked_on, [&](int64_t axis) { return axis == axes.sequence || axis == axes.position; });
}

bool is_whole_along(Value slice, int64_t axis) {
  const Attributes& a = slice->attributes;
  return a.starts[axis] == 0 && a.steps[axis] == 1 &&
         slice.size(axis) == slice.operand(0).size(axis);
}

class Finder {
 public:
  Finder(Graph& graph, Shape grid) : graph_(graph), result_{std::move(grid)} {}

  RowAnalysis run() && {
    const std::vector<Value> nodes = graph_.nodes();
    for (const Value node : nodes) {
      const auto from = [&](const std::unordered_set<Value>& set) {
        return std::ranges::any_of(node->operands, [&](Value x) { return set.contains(x); });
      };
      if (multiply_adds(node) != 0 || from(costly_)) costly_.insert(node);
      if (node.is(Op::Input) || from(from_data_)) from_data_.insert(node);
    }
    whole_.insert(graph_.outputs().begin(), graph_.outputs().end());
    for (const Value node : nodes | std::views::reverse) {
      graph_.set_origin(node->origin);
      if (whole_.contains(node)) result_.rows.erase(node);
      for (size_t i = 0; i < node->operands.size(); ++i) note(node.operand(i), read_of(node, i));
    }
    return std::move(result_);
  }

 private:
  const Shape& grid() const { return result_.grid; }

  void note(Value x, const std::optional<RowsRead>& read) {
    if (!read || x->known != Known::WhenCalled || !spans(x.shape(), read->axes, grid())) {
      whole_.insert(x);
      return;
    }
    RowsRead& known = result_.rows.try_emplace(x, *read).first->second;
    if (known.axes != read->axes) whole_.insert(x);
    if (known.position != read->position) known.position.reset();
  }

  std::optional<RowsRead> read_of(Value node, size_t operand) {
    if (const auto own = result_.rows.find(node); own != result_.rows.end()) {
      const RowsRead& read = own->second;
      if (const auto axes = row_axes_of_operand(node, operand, read.axes, grid()))
        return RowsRead{*axes, read.position};
    }
    if (node.is(Op::Attention) && (operand == 1 || operand == 2)) return visible_keys(node);
    const Value x = node.operand(operand);
    if (!costly_.contains(x) || !spans(x.shape(), {}, grid())) return std::nullopt;
    if (node.is(Op::Slice) && node.size(1) == 1) return at(node->attributes.starts[1]);
    if (node.is(Op::Gather) && operand == 0 && node->operands.size() > 2) return picked_by(node);
    if (node.is(Fn::Mul)) return where(node.operand(1 - operand), true);
    if (node.is(Fn::Select) && operand > 0) return where(node.operand(0), operand == 1);
    return std::nullopt;
  }

  Value positions() const { return coordinates(graph_, grid(), 1); }

  RowsRead marked(Value marks, RowAxes axes = {}) {
    marks = broadcast(marks, grid());
    result_.is_read = result_.is_read ? result_.is_read | marks : marks;
    return {axes};
  }

  RowsRead at(const Expr& position) {
    marked(equal(positions(), size_value(graph_, DType::I64, position)));
    return {{}, position};
  }

  /// Only masks that the call gives can tell padding, and they have to be known before the work.
  bool is_mask(Value x) const { return from_data_.contains(x) && !costly_.contains(x); }

  std::optional<RowsRead> where(Value mask, bool is_set) {
    if (mask.is(Op::Broadcast)) mask = mask.operand(0);
    if (!is_mask(mask) || !spans(mask.shape(), {}, grid()) || numel(mask.shape()) != numel(grid()))
      return std::nullopt;
    const Value marks = convert(reshape(mask, grid()), DType::Bool);
    return marked(is_set ? marks : ~marks);
  }

  std::optional<RowsRead> picked_by(Value gather) {
    const std::vector<Value> indices{gather.operand(1), gather.operand(2)};
    if (costly_.contains(indices[0]) || costly_.contains(indices[1])) return std::nullopt;
    const Value none = full(graph_, {DType::Bool, grid()}, 0);
    return marked(scatter(Op::Scatter, none, indices, scalar_like(none, 1)));
  }

  std::optional<RowsRead> visible_keys(Value node) {
    const auto given = Attention::of(node);
    if (!given.first || !given.end || given.end.rank() != 3 || given.first.rank() != 3 ||
        !is_mask(given.end) || costly_.contains(given.first) || given.key.rank() != 4 ||
        given.end.size(0) != grid()[0] || given.first.size(0) != grid()[0] ||
        !spans(given.key.shape(), kOfHeads, grid()))
      return std::nullopt;
    if (ranges_.insert(given.first).second + ranges_.insert(given.end).second > 0) {
      const auto fold = [](Op op, Value x) { return remove_axes(reduce(op, x, {1, 2}), {1}); };
      marked((fold(Op::ReduceMin, given.first) <= positions()) &
             (positions() < fold(Op::ReduceMax, given.end)));
    }
    return RowsRead{kOfHeads};
  }

  Graph& graph_;
  RowAnalysis result_;
  std::unordered_set<Value> whole_;      // all of whose rows are read
  std::unordered_set<Value> costly_;     // that need a product
  std::unordered_set<Value> from_data_;  // that need the values of an input
  std::unordered_set<Value> ranges_;     // that are marked already
};

}  // namespace

std::optional<RowAxes> row_axes_of_operand(Value node, size_t operand, RowAxes axes,
                                           const Shape& grid) {
  const Value x = node.operand(operand);
  const Attributes& a = node->attributes;
  const auto only_if = [&](bool holds) { return holds ? std::optional(axes) : std::nullopt; };
  switch (node->op) {
    case Op::Map:
    case Op::Convert:
    case Op::Broadcast: return only_if(x.rank() > 0);
    case Op::Concat:
    case Op::ReduceSum:
    case Op::ReduceProd:
    case Op::ReduceMax:
    case Op::ReduceMin: return only_if(leaves_alone(a.axes, axes));
    case Op::RowScales: return only_if(leaves_alone({node.rank() - 1}, axes));
    case Op::Softmax:
    case Op::Normalize: return only_if(operand == 0 && leaves_alone({node.rank() - 1}, axes));
    case Op::MatMul:
      return only_if(operand == 0 && leaves_alone({node.rank() - 1}, axes) &&
                     numel(trimmed(node.operand(1).shape(), 0, 2)) == 1);
    case Op::Int4MatMul: return only_if(operand == 0 && axes == kMerged);
    case Op::Gather:
      return only_if(operand > 0 && std::max(axes.sequence, axes.position) < x.rank());
    case Op::Slice:
      return only_if(is_whole_along(node, axes.sequence) && is_whole_along(node, axes.position));
    case Op::Attention: return only_if(operand == 0 && node.rank() == 4 && axes == kOfHeads);
    case Op::Transpose:
      if (axes == kMerged) return only_if(a.axes[0] == 0);
      return RowAxes{a.axes[axes.sequence], a.axes[axes.position]};
    case Op::Reshape:
      for (const RowAxes own : {RowAxes(), kMerged, kOfHeads}) {
        if (are_outermost(node.shape(), axes, grid) && spans(x.shape(), own, grid) &&
            are_outermost(x.shape(), own, grid))
          return own;
      }
      return std::nullopt;
    default: return std::nullopt;
  }
}

RowAnalysis find_read_rows(Graph& graph) {
  const std::vector<Value> nodes = graph.nodes();
  const auto attention = std::ranges::find_if(
      nodes, [](Value node) { return node.is(Op::Attention) && node.rank() == 4; });
  if (attention == nodes.end()) return {};
  return Finder(graph, {attention->size(0), attention->size(2)}).run();
}

}  // namespace afterglow::lower

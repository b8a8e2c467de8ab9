// A compacted value keeps its rank: [sequence, position, ...] becomes [1, row, ...]. So each node
// is built again with the attributes that it had, and the old ones go once nothing uses them.
#include "lower/compaction.h"

#include <algorithm>
#include <list>

#include "graph/builders.h"
#include "graph/control_flow.h"
#include "lower/read_rows.h"

namespace afterglow::lower {
namespace {

using namespace graph;

/// Packing looks through these from a product or from attention to its narrow operand, so no gather
/// may come between. They cost nothing to repeat.
bool only_widens(Value x) {
  const bool is_wider = x.is(Op::Convert) && size_of(x.dtype()) > size_of(x.operand(0).dtype());
  return is_wider || x.is(Op::Reshape) || (x.is(Fn::Sub) && x.dtype() == DType::I32);
}

/// Some of the grid's rows, and the values that have been compacted to them.
struct Selection {
  /// If set, the rows are this position's, and need no list.
  std::optional<Expr> position;
  Value marks;
  Value listed;
  Value places;  // of each marked row in the list
  std::unordered_map<Value, Value> compacted;
};

class Compactor {
 public:
  Compactor(Graph& graph, RowAnalysis analysis)
      : graph_(graph), grid_(analysis.grid), analysis_(std::move(analysis)) {}

  void run(const std::vector<Value>& nodes) {
    for (const Value node : nodes) {
      graph_.set_origin(node->origin);
      if (is_compacted(node)) {
        const RowsRead& read = analysis_.rows.at(node);
        Selection& selection = selection_for(read);
        selection.compacted.emplace(node, computed(node, read.axes, selection));
      } else {
        whole_.emplace(node, rebuilt(node));
      }
    }
    for (const Value output : graph_.remove_outputs_from(0)) graph_.add_output(whole(output));
  }

 private:
  /// Whether it computes only the rows that are read.
  bool is_compacted(Value node) const {
    const auto read = analysis_.rows.find(node);
    // With fixed sizes, a number of rows from the data would give up schedules made for those.
    return read != analysis_.rows.end() && can_compact(node, read->second.axes) &&
           (read->second.position || !numel(grid_).is_constant());
  }

  /// Masks and indices have no features, and are too small to be worth it.
  bool can_compact(Value node, RowAxes axes) const {
    if (node->operands.empty() || !axes.come_first() || node.rank() <= axes.position + 1)
      return false;
    const auto own = row_axes_of_operand(node, node.is(Op::Gather) ? 1 : 0, axes, grid_);
    return node.is(Op::Map) || (own && own->come_first());
  }

  Selection& selection_for(const RowsRead& read) {
    const auto known = std::ranges::find(selections_, read.position, &Selection::position);
    if (known != selections_.end()) return *known;
    Selection& selection = selections_.emplace_back(Selection{read.position});
    if (read.position) return selection;
    // With the first row, a gather from the list has something to read wherever there are rows.
    const Expr count = numel(grid_);
    selection.marks = reshape(analysis_.is_read, {count}) | equal(iota(graph_, count), 0);
    selection.listed = true_positions(selection.marks, "tokens");
    selection.places = along_axis(Op::CumulativeSum, convert(selection.marks, DType::I64), 0) - 1;
    return selection;
  }

  Shape compact_shape(const Shape& shape, RowAxes axes, const Selection& selection) const {
    const Expr rows = selection.position ? grid_[0] : selection.listed.size(0);
    return joined(axes.position == 0 ? Shape{rows} : Shape{1, rows},
                  trimmed(shape, axes.position + 1, 0));
  }

  Value computed(Value node, RowAxes axes, Selection& selection) {
    std::vector<Value> operands;
    for (size_t i = 0; i < node->operands.size(); ++i) {
      const std::optional<RowAxes> own = row_axes_of_operand(node, i, axes, grid_);
      const Value x = node.operand(i);
      operands.push_back(own ? compact(x, *own, selection) : whole(x));
    }
    Attributes attributes = node->attributes;
    if (!attributes.shape.empty()) attributes.shape = compact_shape(node.shape(), axes, selection);
    return graph_.add(node->op, std::move(operands), std::move(attributes));
  }

  /// One that broadcasts along both axes stays as it is.
  Value compact(Value x, RowAxes axes, Selection& selection) {
    const Shape leading(x.shape().begin(), x.shape().begin() + axes.position + 1);
    if (numel(leading) == 1 && numel(grid_) != 1) return whole(x);
    if (const auto known = selection.compacted.find(x); known != selection.compacted.end())
      return known->second;
    const bool is_repeated =
        only_widens(x) && numel(leading) == numel(grid_) && can_compact(x, axes);
    const Value result = is_repeated ? computed(x, axes, selection)
                                     : reshape(picked(whole(x), axes, selection),
                                               compact_shape(x.shape(), axes, selection));
    return selection.compacted.emplace(x, result).first->second;
  }

  Value picked(Value x, RowAxes axes, const Selection& selection) const {
    const Shape features = trimmed(x.shape(), axes.position + 1, 0);
    const Shape spread = joined(grid_, features);
    x = axes.position == 0 ? reshape(x, spread) : broadcast(x, spread);
    if (selection.position) return slice(x, 1, *selection.position, 1);
    return gather(reshape(x, joined(Shape{numel(grid_)}, features)), {selection.listed});
  }

  /// The rows that nothing reads hold 0, so that no NaN passes from one sequence to another.
  Value whole(Value x) {
    if (const auto known = whole_.find(x); known != whole_.end()) return known->second;
    if (only_widens(x)) return whole_.emplace(x, rebuilt(x)).first->second;
    const RowsRead& read = analysis_.rows.at(x);
    const Selection& selection = selection_for(read);
    const Value rows = selection.compacted.at(x);
    const Shape features = trimmed(x.shape(), read.axes.position + 1, 0);
    Value spread;
    if (read.position) {
      spread =
          broadcast(reshape(rows, joined(Shape{grid_[0], 1}, features)), joined(grid_, features));
    } else {
      const Value all = gather(reshape(rows, joined(Shape{selection.listed.size(0)}, features)),
                               {selection.places});
      const Shape column = joined(Shape{numel(grid_)}, Shape(features.size(), 1));
      spread = select(reshape(selection.marks, column), all, 0);
    }
    return whole_.emplace(x, reshape(spread, x.shape())).first->second;
  }

  Value rebuilt(Value node) {
    std::vector<Value> operands;
    for (const Value x : node->operands) operands.push_back(whole(x));
    return operands == node->operands ? node : with_operands(node, std::move(operands));
  }

  Graph& graph_;
  Shape grid_;
  RowAnalysis analysis_;
  std::list<Selection> selections_;
  std::unordered_map<Value, Value> whole_;
};

}  // namespace

void compact_rows(Graph& graph) {
  const std::vector<Value> nodes = graph.nodes();
  const auto is_ordered = [](Value node) { return category(node->op) == Category::Control; };
  if (std::ranges::any_of(nodes, is_ordered) || !graph.writes().inputs.empty()) return;
  RowAnalysis analysis = find_read_rows(graph);
  // If every query counts, only the last keys and values could be spared, which does not pay.
  const auto spares_queries = [&](Value node) {
    return node.is(Op::Attention) && analysis.rows.contains(node);
  };
  if (std::ranges::any_of(nodes, spares_queries)) Compactor(graph, std::move(analysis)).run(nodes);
  graph.erase_unused();
}

}  // namespace afterglow::lower

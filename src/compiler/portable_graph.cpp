#include "compiler/portable_graph.h"

#include <unordered_map>
#include <unordered_set>

#include "graph/copy.h"
#include "graph/recipes.h"
#include "lower/hoisting.h"

namespace afterglow::compiler {
namespace {

using namespace graph;

/// The constant values that are better stored than computed again. Those that only widen or repeat
/// others are not, so a narrow weight stays narrow and its product can be recognised.
std::unordered_set<Value> worth_storing(const Graph& graph) {
  std::unordered_set<Value> stored;
  std::unordered_map<Value, int64_t> bytes;  // that it takes to store each, either way
  for (const Value node : graph.nodes()) {
    if (node->known != Known::WhenCompiled) continue;
    const int64_t own = byte_size(node.type()).value();
    int64_t parts = 0;
    for (const Value operand : node->operands) parts += bytes.at(operand);
    const bool is_cheap =
        is_view(node) || node.is(Op::Iota) || node.is(Op::Map) || node.is(Op::Convert);
    const bool is_stored = !is_cheap || parts > own || (parts == own && !is_view(node));
    bytes.emplace(node, is_stored ? own : parts);
    if (is_stored) stored.insert(node);
  }
  return stored;
}

Array apply_view(Op op, const Attributes& attributes, const Array& x) {
  return op == Op::Transpose ? x.transposed(attributes.axes)
                             : x.reshaped(to_ints(attributes.shape));
}

bool rearranges(Value node) { return node.is(Op::Reshape) || node.is(Op::Transpose); }

/// From the node's value to its first operand's.
std::function<Array(const Array&)> inverse_of(Value node) {
  const Ints shape = to_ints(node.operand(0).shape());
  if (node.is(Op::Pad)) {
    return [shape, starts = to_ints(node->attributes.starts)](const Array& x) {
      return x.sliced(starts, Ints(shape.size(), 1), shape);
    };
  }
  return std::bind_front(
      apply_view, node->op,
      Attributes{.shape = to_shape(shape), .axes = inverse_permutation(node->attributes.axes)});
}

}  // namespace

PortableGraph::PortableGraph(Graph& graph, bool names_weights) : outputs_(graph.outputs().size()) {
  const std::unordered_set<Value> stored = worth_storing(graph);
  std::vector<Value> weights;
  Recipes names;
  const auto stand_in = [&](Graph& copy, Value weight) {
    if (is_small_constant(weight)) return copy.add_constant(weight->data.clone());
    weights.push_back(weight);
    const auto unpack = [unpacking = unpackings_.emplace_back(std::make_shared<Unpacking>())] {
      Array result = unpacking->start;
      for (const Change& change : unpacking->changes) result = change(result);
      return result;
    };
    return copy.add_deferred(weight.type(), unpack, names_weights ? names.of(weight) : "");
  };
  graph_ = std::make_shared<const CompactGraph>(
      clone(graph, [&](Value node) { return stored.contains(node); }, stand_in));
  for (const Value weight : weights) graph.add_output(weight);
}

std::vector<Value> PortableGraph::plan(Graph& graph) {
  const std::vector<Value> weights = graph.remove_outputs_from(outputs_);
  std::vector<Value> planned = lower::hoistable(graph, Known::WhenCompiled);
  std::unordered_map<Value, Unpacking> recoverable;
  for (size_t i = 0; i < planned.size(); ++i) {
    // Packing pads, reshapes and transposes. Walking down from a packed weight therefore gathers
    // the changes that undo it: for transpose(reshape(pad(w))), a transpose, a reshape and a slice
    // give w.
    Unpacking unpacking{.source = i};
    for (Value node = planned[i];; node = node.operand(0)) {
      recoverable.try_emplace(node, unpacking);
      if (!rearranges(node) && !node.is(Op::Pad)) break;
      unpacking.changes.push_back(inverse_of(node));
    }
  }

  for (size_t i = 0; i < weights.size(); ++i) {
    Value base = weights[i];
    std::vector<Change> views;
    for (; rearranges(base); base = base.operand(0))
      views.emplace_back(std::bind_front(apply_view, base->op, base->attributes));
    if (is_small_constant(base)) {
      recoverable.try_emplace(base, Unpacking{.start = base->data.clone()});
    } else if (recoverable.try_emplace(base, Unpacking{.source = planned.size()}).second) {
      planned.push_back(base);
    }
    Unpacking& unpacking = *unpackings_[i] = recoverable.at(base);
    unpacking.changes.insert(unpacking.changes.end(), views.rbegin(), views.rend());
  }
  return planned;
}

std::shared_ptr<const CompactGraph> PortableGraph::finish(const std::vector<Array>& values) && {
  for (const std::shared_ptr<Unpacking>& unpacking : unpackings_) {
    if (const std::optional<size_t> source = unpacking->source)
      unpacking->start = values.at(*source);
  }
  return std::move(graph_);
}

}  // namespace afterglow::compiler

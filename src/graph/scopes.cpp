#include "graph/scopes.h"

#include <algorithm>
#include <set>

#include "base/error.h"
#include "graph/updates.h"

namespace afterglow::graph {
namespace {

constexpr int kMostNestedLoops = 32;

bool has_value(Value node) { return !node.is(Op::Loop) && !has_effect(node->op); }
bool enters_loop(Value node) { return node.is(Op::Carried) || node.is(Op::Capture); }

Value loop_at(Value node, size_t position) {
  if (position == node->operands.size()) return {};
  require(node.operand(position).is(Op::Loop), "{} needs a loop", node->op);
  return node.operand(position);
}

}  // namespace

Scopes::Scopes(const Graph& graph) {
  const std::vector<Value> nodes = graph.nodes();
  for (const Value node : nodes) {
    if (!node.is(Op::Loop) && !node.is(Op::Bind)) continue;
    require(binders_.try_emplace(node->attributes.symbol.as_symbol()).second, "{} is bound twice",
            node->attributes.symbol);
  }
  for (const Value node : nodes) {
    const Value loop = find_scope(node);
    int depth = 0;
    for (Value outer = loop; outer; outer = loop_around(outer)) {
      require(!ends_.contains(outer), "a loop's value is used after its end");
      require(++depth <= kMostNestedLoops, "loops are nested more than {} deep", kMostNestedLoops);
    }
    if (loop) loops_.emplace(node, loop);
    bodies_[loop].push_back(node);
    if (node.is(Op::Loop) || node.is(Op::Bind)) note_symbol(node);
    if (node.is(Op::EndLoop)) {
      check_end(node);
      require(ends_.emplace(node.operand(0), node).second, "a loop ends twice");
    }
  }
  lay_out({});
  require(order_.size() == nodes.size(), "a loop has no end");
  for (const Value node : order_) positions_.emplace(node, positions_.size());
  check_interface(graph);
}

Value Scopes::loop_around(Value node) const {
  const auto found = loops_.find(node);
  return found == loops_.end() ? Value() : found->second;
}

bool Scopes::encloses(Value outer, Value inner) const {
  while (inner && inner != outer) inner = loop_around(inner);
  return inner == outer;
}

Value Scopes::deeper(Value a, Value b) const {
  if (encloses(a, b)) return b;
  require(encloses(b, a), "a node mixes the values of two loops");
  return a;
}

Value Scopes::scope_of_operand(Value operand) const {
  require(has_value(operand), "{} has no value", operand->op);
  return loop_around(operand);
}

Value Scopes::scope_of_sizes(Value node) const {
  Value scope;
  if (binders_.empty()) return scope;
  std::vector<Expr> sizes = sizes_in(node);
  if (const Atom* bound = node->attributes.symbol.as_symbol(); bound != nullptr && bound->extent)
    sizes.push_back(*bound->extent);
  for (const Expr& size : sizes) {
    for (const Expr& symbol : size.symbols()) {
      const auto found = binders_.find(symbol.as_symbol());
      if (found == binders_.end()) continue;
      const Value binder = found->second;
      require(binder && !node.is(Op::Input), "{} is used before it is bound", symbol);
      scope = deeper(scope, binder.is(Op::Loop) ? binder : loop_around(binder));
    }
  }
  return scope;
}

Value Scopes::find_scope(Value node) const {
  Value needed = scope_of_sizes(node);
  const auto need = [&](size_t first, size_t end) {
    for (size_t i = first; i < end; ++i) needed = deeper(needed, scope_of_operand(node.operand(i)));
  };
  const auto seen_from = [&](Value scope) {
    require(encloses(needed, scope), "{} takes a value of another loop", node->op);
    return scope;
  };
  switch (node->op) {
    case Op::Loop: return seen_from(loop_at(node, 0));
    case Op::Carried:
    case Op::Capture:
      need(0, 1);
      seen_from(loop_around(loop_at(node, 1)));
      return node.operand(1);
    case Op::EndLoop:
      need(1, node->operands.size());
      return loop_around(seen_from(loop_at(node, 0)));
    case Op::Result: {
      const auto [carried, end] = std::pair(node.operand(0), node.operand(1));
      require(
          carried.is(Op::Carried) && end.is(Op::EndLoop) && carried.operand(1) == end.operand(0),
          "a result needs a carried value and the end of its loop");
      return loop_around(end);
    }
    case Op::Bind: need(0, 1); return seen_from(loop_at(node, 1));
    case Op::Publish:
    case Op::Reread: need(0, 1); return seen_from({});
    default: need(0, node->operands.size()); return needed;
  }
}

void Scopes::note_symbol(Value binder) {
  binders_.at(binder->attributes.symbol.as_symbol()) = binder;
}

void Scopes::check_end(Value end) const {
  std::vector<Value> listed;
  for (size_t i = 1; i < end->operands.size(); i += 2) listed.push_back(end.operand(i));
  const auto body = bodies_.find(end.operand(0));
  std::vector<Value> carried = body == bodies_.end() ? std::vector<Value>() : body->second;
  std::erase_if(carried, [](Value node) { return !node.is(Op::Carried); });
  require(carried == listed, "the end of a loop must list its carried values in order");
}

void Scopes::check_interface(const Graph& graph) const {
  for (const Value output : graph.outputs())
    require(!scope_of_operand(output), "an output is inside a loop");
  for (const Expr& size : graph.sizes()) {
    require(!size.as_symbol()->extent || binders_.contains(size.as_symbol()),
            "{} has a limit, but is never bound", size);
  }
  const auto input_at = [&](int64_t position) {
    require(0 <= position && position < std::ssize(graph.inputs()), "there is no input {}",
            position);
    return graph.inputs()[position];
  };
  const Ints& written = graph.writes().inputs;
  std::ranges::for_each(graph.writes().state, input_at);
  for (size_t i = 0; i < written.size(); ++i) {
    require(i < graph.outputs().size() && graph.outputs()[i].type() == input_at(written[i]).type(),
            "no output fits the input that it is written to");
  }
  require(std::set(written.begin(), written.end()).size() == written.size(),
          "an input is written twice");
  for (const Value node : order_) {
    if (!node.is(Op::Publish) && !node.is(Op::Reread)) continue;
    const Ints& axes = node->attributes.axes;
    require(axes.size() == 1 && input_at(axes[0]).type() == node.operand(0).type() &&
                (node.is(Op::Reread) || std::ranges::count(written, axes[0]) > 0),
            "{} does not fit its input", node->op);
  }
}

// A loop runs where its end stands, as all that it needs from outside comes before that.
void Scopes::lay_out(Value loop) {
  for (const Value node : bodies_[loop]) {
    if (node.is(Op::Loop) || enters_loop(node)) continue;
    if (node.is(Op::EndLoop)) {
      const Value inner = node.operand(0);
      std::ranges::copy_if(bodies_[inner], std::back_inserter(order_), enters_loop);
      order_.push_back(inner);
      lay_out(inner);
    }
    order_.push_back(node);
  }
}

Value Scopes::binder_of(const Expr& size) const {
  Value last;
  if (binders_.empty()) return last;
  for (const Expr& symbol : size.symbols()) {
    const auto found = binders_.find(symbol.as_symbol());
    if (found != binders_.end() && (!last || position_of(last) < position_of(found->second)))
      last = found->second;
  }
  return last;
}

std::vector<Condition> all_conditions(const Graph& graph, const Scopes& scopes) {
  std::vector<Condition> conditions = graph.conditions();
  std::set<Expr, StructuralLess> known;
  for (const Condition& condition : conditions) known.insert(condition.margin);
  for (const Value node : graph.nodes()) {
    const auto add = [&](const Condition& plain) {
      if (known.contains(plain.margin) || always_holds(plain)) return;
      const Condition needed = if_running(scopes.loop_around(node), plain);
      if (known.insert(needed.margin).second)
        conditions.push_back({needed.margin, needed.text + " (or else the inputs are too small)"});
    };
    if (node.is(Op::ArgSort)) add(at_most(node.size(-1), node.operand(0).size(-1)));
    for (int64_t axis = 0; axis < node.rank(); ++axis) {
      if (node.size(axis).range().low < 0) add(at_least(node.size(axis), 0));
      if (node.is(Op::Slice)) add(slice_fits(node->attributes, axis, node.operand(0).size(axis)));
      if (is_update(node)) add(slice_fits(window_of(node), axis, node.size(axis)));
    }
  }
  return conditions;
}

}  // namespace afterglow::graph

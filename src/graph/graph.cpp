#include "graph/graph.h"

#include <algorithm>
#include <unordered_map>

#include "base/error.h"
#include "base/interrupt.h"
#include "graph/blocks.h"

namespace afterglow::graph {

std::vector<Expr> sizes_in(Value node) {
  const Attributes& a = node->attributes;
  return joined(joined(node.shape(), a.shape), joined(a.starts, {a.columns, a.count, a.again}));
}

Condition if_running(Value loop, Condition condition) {
  for (; loop; loop = loop->operands.empty() ? Value() : loop.operand(0)) {
    const Condition is_skipped = at_most(loop->attributes.count, 0);
    if (!never_holds(is_skipped)) condition.margin = max(condition.margin, is_skipped.margin);
  }
  return condition;
}

Expr multiply_adds(Value node) {
  const Expr results = numel(node.shape());
  const Expr taps = numel(to_shape(node->attributes.window));
  switch (node->op) {
    case Op::MatMul:
    case Op::PackedMatMul:
    case Op::Int4MatMul:
    case Op::PackedInt4MatMul: return results * node.operand(0).size(-1);
    case Op::Conv: return results * taps * node.operand(1).size(1);
    case Op::DepthwiseConv: return results * taps;
    case Op::PackedConv:
    case Op::WinogradConv:
      return results * taps * node.operand(1).size(-2) * node->attributes.interleave;
    case Op::BlockMatMul: return results * node.operand(0).size(-2) * kBlock;
    case Op::Attention:
    case Op::PartialAttention:
      return numel(trimmed(node.operand(0).shape(), 0, 1)) * node.operand(1).size(-2) *
             (node.operand(1).size(-1) + node.operand(2).size(-1));
    default: return 0;
  }
}

Graph::Graph(Graph&& other) noexcept
    : nodes_(std::move(other.nodes_)),
      sizes_(std::move(other.sizes_)),
      conditions_(std::move(other.conditions_)),
      symbols_(std::move(other.symbols_)),
      margins_(std::move(other.margins_)),
      inputs_(std::move(other.inputs_)),
      outputs_(std::move(other.outputs_)),
      writes_(std::move(other.writes_)),
      origin_(std::move(other.origin_)) {
  for (const auto& node : nodes_) node->graph = this;
}

bool is_lowered(Value node) {
  return is_packed(node->op) || (works_along_an_axis(node) && !node->attributes.axes.empty()) ||
         (is_reduction(node) && node->attributes.columns != 0);
}

Expr Graph::add_size(std::string name, Range range, std::optional<int64_t> typical) {
  require(range.low <= range.high, "size {} has an empty range", name);
  share_sizes(Expr::symbol(std::move(name), range, typical));
  return sizes_.back();
}

std::string Graph::fresh_size_name(std::string_view stem) const {
  for (size_t number = sizes_.size();; ++number) {
    std::string name = fmt::format("{}.{}", stem, number);
    const auto first = symbols_.lower_bound({name, 0});
    if (first == symbols_.end() || first->first != name) return name;
  }
}

void Graph::share_sizes(const Expr& size) {
  for (const Expr& symbol : size.symbols()) {
    if (symbols_.emplace(symbol.as_symbol()->name, symbol.age()).second) sizes_.push_back(symbol);
  }
}

void Graph::add_condition(Condition condition) {
  if (always_holds(condition)) return;
  condition = if_running(open_loop_, std::move(condition));
  if (always_holds(condition) || !margins_.insert(condition.margin).second) return;
  share_sizes(condition.margin);
  conditions_.push_back(std::move(condition));
}

Value Graph::add_input(std::string name, const TensorType& type) {
  for (const Expr& size : type.shape) share_sizes(size);
  const Value input = add(Op::Input, {}, {.dtype = type.dtype, .shape = type.shape});
  input.node_->name = std::move(name);
  return inputs_.emplace_back(input);
}

Value Graph::add_weight(std::string name, const TensorType& type) {
  const Value weight = add_input(std::move(name), {type.dtype, to_shape(to_ints(type.shape))});
  weight.node_->known = Known::WithWeights;
  return weight;
}

Value Graph::replace_input(size_t position, const Shape& shape) {
  Node* old = inputs_.at(position).node_;
  const Value input = add(Op::Input, {}, {.dtype = old->type.dtype, .shape = shape});
  input.node_->name = old->name;
  input.node_->known = old->known;
  old->is_kept = false;
  return inputs_[position] = input;
}

Value Graph::add_constant(Array data) {
  const Value constant =
      add(Op::Constant, {}, {.dtype = data.dtype(), .shape = to_shape(data.shape())});
  constant.node_->data = std::move(data);
  return constant;
}

Value Graph::add_deferred(const TensorType& type, Fetch fetch, std::string name) {
  const Value deferred =
      add(Op::Deferred, {}, {.dtype = type.dtype, .shape = to_shape(to_ints(type.shape))});
  deferred.node_->fetch = std::move(fetch);
  deferred.node_->name = std::move(name);
  return deferred;
}

Array contents(Value constant) {
  if (constant.is(Op::Constant)) return constant->data;
  Array data = constant->fetch();
  ensure(data.type() == constant.type(), "a deferred constant has its type");
  return data;
}

Value Graph::add(Op op, std::vector<Value> operands, Attributes attributes) {
  std::vector<TensorType> types;
  for (const Value operand : operands) {
    ensure(operand && operand->graph == this && !operand->erased, "operands belong to the graph");
    types.push_back(operand.type());
  }
  TensorType type = infer_type(op, types, attributes);
  const bool is_static =
      std::ranges::all_of(joined(type.shape, attributes.starts), &Expr::is_constant);
  const bool is_pure = op != Op::Input && category(op) != Category::Control;
  Known known = is_static && is_pure ? Known::WhenCompiled : Known::WhenCalled;
  for (const Value operand : operands) {
    ++operand.node_->uses;
    known = std::max(known, operand->known);
  }
  nodes_.push_back(std::make_unique<Node>(Node{.op = op,
                                               .operands = std::move(operands),
                                               .attributes = std::move(attributes),
                                               .type = std::move(type),
                                               .known = known,
                                               .origin = origin_,
                                               .graph = this,
                                               .is_kept = op == Op::Input || has_effect(op)}));
  return Value(nodes_.back().get());
}

void Graph::add_output(Value value) {
  ++value.node_->uses;
  outputs_.push_back(value);
}

std::vector<Value> Graph::remove_outputs_from(size_t first) {
  std::vector<Value> removed = trimmed(outputs_, static_cast<int64_t>(first), 0);
  for (const Value value : removed) --value.node_->uses;
  outputs_.resize(first);
  return removed;
}

void Graph::forget_folders() {
  for (const auto& node : nodes_)
    node->origin = std::make_shared<const Origin>(without_folders(*node->origin));
}

void Graph::abandon_since(Mark mark) {
  for (const Condition& condition : std::span(conditions_).subspan(mark.conditions))
    margins_.erase(condition.margin);
  conditions_.resize(mark.conditions);
  for (const auto& node : std::span(nodes_).subspan(mark.nodes)) {
    if (node->op == Op::Bind || node->op == Op::EndLoop) node->is_kept = false;
    const Atom* symbol = node->attributes.symbol.as_symbol();
    if (symbol != nullptr && symbols_.erase({symbol->name, symbol->age}) > 0)
      std::erase(sizes_, node->attributes.symbol);
  }
}

std::vector<Value> Graph::nodes() const {
  std::vector<Value> values;
  values.reserve(nodes_.size());
  for (const auto& node : nodes_) values.emplace_back(node.get());
  return values;
}

void Graph::follow_replacement(Value& value) {
  while (value->replacement) value = value->replacement;
}

/// Erases an unused node, and then whatever only it used.
void Graph::erase(Node* node) {
  for (std::vector<Node*> unused{node}; !unused.empty();) {
    Node* next = unused.back();
    unused.pop_back();
    if (next->is_kept || std::exchange(next->erased, true)) continue;
    next->data = {};  // weights are large, and a pass may make several versions of each
    for (Value operand : std::exchange(next->operands, {})) {
      follow_replacement(operand);
      if (--operand.node_->uses == 0) unused.push_back(operand.node_);
    }
  }
}

void Graph::erase_unused() {
  for (const auto& node : nodes_) {
    if (node->uses == 0) erase(node.get());
  }
  std::erase_if(nodes_, [](const auto& node) { return node->erased; });
}

void Graph::wrap(const std::function<Value(Value)>& wrapper) {
  std::unordered_map<Value, Value> wrapped;
  const auto redirect = [&](Value& use) {
    --use.node_->uses;
    use = wrapped.at(use);
    ++use.node_->uses;
  };
  for (std::unique_ptr<Node>& owned : std::exchange(nodes_, {})) {
    Node* node = nodes_.emplace_back(std::move(owned)).get();
    std::ranges::for_each(node->operands, redirect);
    origin_ = node->origin;
    wrapped.emplace(node, wrapper(Value(node)));
  }
  std::ranges::for_each(outputs_, redirect);
}

void Graph::move_constants_first() {
  std::ranges::stable_partition(
      nodes_, [](const auto& node) { return node->known == Known::WhenCompiled; });
}

void Graph::replace_by_sources(const std::vector<Value>& nodes, const std::vector<Value>& sources) {
  std::unordered_map<Value, Value> table;
  for (size_t i = 0; i < nodes.size(); ++i) table.emplace(nodes[i], sources.at(i));
  std::ranges::stable_partition(
      nodes_, [](const auto& node) { return category(node->op) == Category::Source; });
  wrap([&](Value node) { return table.contains(node) ? table[node] : node; });
  erase_unused();
}

void Graph::rewrite(const Rule& rule) {
  std::vector<std::unique_ptr<Node>> pending = std::exchange(nodes_, {});
  std::ranges::reverse(pending);
  while (!pending.empty()) {
    check_interrupt();
    Node* node = nodes_.emplace_back(std::move(pending.back())).get();
    pending.pop_back();
    if (node->uses == 0) erase(node);
    if (node->erased) continue;

    std::ranges::for_each(node->operands, follow_replacement);
    origin_ = node->origin;
    const size_t visited = nodes_.size();
    if (const Value better = rule(Value(node)); better && better.node_ != node) {
      ensure(better.type() == node->type, "a rewrite keeps the type");
      better.node_->uses += std::exchange(node->uses, 0);
      node->replacement = better;
      node->is_kept = node->op == Op::Input;
      erase(node);
    }
    for (; nodes_.size() > visited; nodes_.pop_back()) pending.push_back(std::move(nodes_.back()));
  }
  std::ranges::for_each(outputs_, follow_replacement);
  erase_unused();
}

}  // namespace afterglow::graph

#include "graph/control_flow.h"

#include <algorithm>

#include "base/error.h"
#include "graph/builders.h"

namespace afterglow::graph {
namespace {

std::vector<Value> in_open_loop(const Graph& graph, std::vector<Value> operands) {
  if (graph.open_loop()) operands.push_back(graph.open_loop());
  return operands;
}

Expr bound(Value number, const Expr& symbol) {
  Graph& graph = number.graph();
  graph.share_sizes(symbol);
  graph.add(Op::Bind, in_open_loop(graph, {convert(reshape(number, {}), DType::I64)}),
            {.symbol = symbol});
  return symbol;
}

/// A count holds its limit, which may be another count. Proving things about such a chain, and
/// freeing it, go down it by recursion.
void require_short_chain(const Graph& graph, const Expr& limit) {
  constexpr size_t kLongest = 1024;
  if (graph.sizes().size() < kLongest) return;
  std::vector<Expr> level = limit.symbols();
  for (size_t length = 1; !level.empty(); ++length) {
    require<UnsupportedError>(
        length <= kLongest, "over {} sizes in a row are each limited by the one before", kLongest);
    std::vector<Expr> next;
    for (const Expr& symbol : level) {
      for (const Expr& earlier : symbol.as_symbol()->extent.value_or(0).symbols()) {
        if (std::ranges::find(next, earlier) == next.end()) next.push_back(earlier);
      }
    }
    level = std::move(next);
  }
}

}  // namespace

Expr bind_size(Value number, std::string_view name, Range range, std::optional<int64_t> typical) {
  return bound(number, Expr::symbol(number.graph().fresh_size_name(name), range, typical));
}

Expr bind_count(Value number, std::string_view name, const Expr& most) {
  if (most == 0) return 0;
  require_short_chain(number.graph(), most);
  return bound(number, Expr::counter(number.graph().fresh_size_name(name), most + 1));
}

Value true_positions(Value marks, std::string_view name) {
  Graph& graph = marks.graph();
  const Expr& length = marks.size(0);
  const Value ones = convert(marks, DType::I64);
  // Place 0 takes the others.
  const Value places = along_axis(Op::CumulativeSum, ones, 0) * ones;
  const Value listed = scatter(Op::Scatter, full(graph, {DType::I64, {length + 1}}, 0), {places},
                               iota(graph, length));
  return slice(listed, 0, 1, bind_count(sum(ones, {0}), name, length));
}

LoopBuilder::LoopBuilder(Graph& graph, const Expr& count) : outer_(graph.open_loop()) {
  const Expr counter = Expr::counter(graph.fresh_size_name("step"), count);
  graph.share_sizes(count);
  graph.share_sizes(counter);
  loop_ = graph.add(Op::Loop, in_open_loop(graph, {}), {.symbol = counter, .count = count});
  graph.set_open_loop(loop_);
}

LoopBuilder::~LoopBuilder() {
  if (loop_.graph().open_loop() == loop_) loop_.graph().set_open_loop(outer_);
}

// Weights stay outside, so that they are packed ahead of the call.
Value LoopBuilder::capture(Value x) const {
  return x->known == Known::WhenCalled ? x.graph().add(Op::Capture, {x, loop_}) : x;
}

Value LoopBuilder::carry(Value first) {
  return next_.emplace_back(carried_.emplace_back(first.graph().add(Op::Carried, {first, loop_})));
}

void LoopBuilder::set_next(Value carried, Value next) {
  next_.at(std::ranges::find(carried_, carried) - carried_.begin()) = next;
}

void LoopBuilder::collect(Value part, const Expr& position) {
  const Value all =
      carry(full(part.graph(), {part.dtype(), joined({loop_->attributes.count}, part.shape())}, 0));
  set_next(all, update(all, 0, position, insert_axis(part, 0)));
}

std::vector<Value> LoopBuilder::finish(const Expr& again) {
  Graph& graph = loop_.graph();
  std::vector<Value> operands{loop_};
  for (size_t i = 0; i < carried_.size(); ++i) {
    if (next_[i] == carried_[i]) {
      Graph::make_capture(carried_[i]);  // which needs no copy
    } else {
      operands.insert(operands.end(), {carried_[i], next_[i]});
    }
  }
  const Value end = graph.add(Op::EndLoop, std::move(operands), {.again = again});
  graph.set_open_loop(outer_);
  std::vector<Value> results;
  for (const Value carried : carried_) {
    results.push_back(carried.is(Op::Capture) ? carried.operand(0)
                                              : graph.add(Op::Result, {carried, end}));
  }
  return results;
}

}  // namespace afterglow::graph

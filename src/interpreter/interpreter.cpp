#include "interpreter/interpreter.h"

#include <chrono>
#include <unordered_map>

#include "base/interrupt.h"
#include "graph/scopes.h"

namespace afterglow::interpreter {
namespace {

using graph::Category;
using graph::Op;
using graph::Value;

class Walk {
 public:
  Walk(const graph::Graph& graph, std::span<const Array> inputs, Sizes& sizes,
       const RunOptions& options)
      : graph_(graph), scopes_(graph), inputs_(inputs), sizes_(sizes), options_(options) {
    ensure(inputs.size() == graph.inputs().size(), "every input has a value");
    sizes.values.resize(graph.sizes().size());
    sizes.symbols = graph.sizes();
    for (size_t i = 0; i < inputs.size(); ++i)
      define(graph.inputs()[i], options.follows_overlap ? inputs[i].clone() : inputs[i]);
    for (const Condition& condition : all_conditions(graph, scopes_))
      checks_[scopes_.binder_of(condition.margin)].push_back(condition);
    if (options.seconds.empty()) return;
    for (const Value node : timed_nodes(graph)) clocks_.emplace(node, clocks_.size());
  }

  std::vector<Array> run() && {
    const std::vector<Value>& order = scopes_.order();
    for (size_t next = 0; next < order.size();) {
      const Value node = order[next];
      if (category(node->op) == Category::Control) {
        next = scopes_.position_of(control(node)) + 1;
      } else {
        if (!node.is(Op::Input)) compute(node);
        ++next;
      }
    }
    std::vector<Array> outputs;
    for (const Value output : graph_.outputs()) outputs.push_back(values_.at(output).array);
    return outputs;
  }

 private:
  struct Live {
    Array array;
    int64_t uses_left;
  };

  void define(Value node, Array value) { values_[node] = {std::move(value), node->uses}; }

  /// A value is freed after its last use, unless a loop might come back for it.
  Array take(Value user, size_t position) {
    const Value operand = user.operand(position);
    Live& live = values_.at(operand);
    Array array = live.array;
    if (!scopes_.loop_around(user) && !user.is(Op::EndLoop) && --live.uses_left == 0)
      values_.erase(operand);
    return array;
  }

  void compute(Value node) {
    using Clock = std::chrono::steady_clock;
    const Clock::time_point start = Clock::now();
    std::vector<Array> operands;
    while (operands.size() < node->operands.size()) operands.push_back(take(node, operands.size()));
    define(node, evaluate(node, operands, sizes_));
    if (const auto clock = clocks_.find(node); clock != clocks_.end())
      options_.seconds[clock->second] +=
          std::chrono::duration<double>(Clock::now() - start).count();
  }

  /// Returns the node after which to go on.
  Value control(Value node) {
    const graph::Attributes& a = node->attributes;
    switch (node->op) {
      case Op::Loop:
        if (sizes_(a.count) <= 0) return scopes_.end_of(node);
        bind(node, 0);
        break;
      case Op::EndLoop: return end_iteration(node);
      case Op::Bind: bind(node, take(node, 0).item().to_int()); break;
      case Op::Publish:
        if (options_.follows_overlap) copy(take(node, 0).view(), inputs_[a.axes[0]].view());
        break;
      case Op::Reread:
        define(node, options_.follows_overlap ? inputs_[a.axes[0]].clone() : take(node, 0));
        break;
      default: define(node, take(node, 0));
    }
    return node;
  }

  Value end_iteration(Value end) {
    check_interrupt();
    std::vector<Array> next;
    for (size_t i = 2; i < end->operands.size(); i += 2) next.push_back(take(end, i));
    for (size_t i = 0; i < next.size(); ++i) define(end.operand((2 * i) + 1), next[i]);
    const Value loop = end.operand(0);
    const int64_t done = sizes_(loop->attributes.symbol) + 1;
    if (done >= sizes_(loop->attributes.count) || sizes_(end->attributes.again) <= 0) return end;
    bind(loop, done);
    return loop;
  }

  void bind(Value binder, int64_t value) {
    sizes_.bind(binder->attributes.symbol, value);
    for (const Condition& condition : checks_[binder]) sizes_.check(condition);
  }

  const graph::Graph& graph_;
  graph::Scopes scopes_;
  std::span<const Array> inputs_;
  Sizes& sizes_;
  const RunOptions& options_;
  std::unordered_map<Value, Live> values_;
  std::unordered_map<Value, std::vector<Condition>> checks_;  // by their binders
  std::unordered_map<Value, size_t> clocks_;
};

}  // namespace

std::vector<Array> run(const graph::Graph& graph, std::span<const Array> inputs, Sizes& sizes,
                       const RunOptions& options) {
  return Walk(graph, inputs, sizes, options).run();
}

std::vector<Value> timed_nodes(const graph::Graph& graph) {
  std::vector<Value> nodes = graph.nodes();
  std::erase_if(nodes, [](Value node) {
    return category(node->op) == Category::Source || category(node->op) == Category::Control;
  });
  return nodes;
}

}  // namespace afterglow::interpreter

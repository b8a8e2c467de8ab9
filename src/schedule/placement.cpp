#include "schedule/placement.h"

#include <algorithm>
#include <unordered_map>

#include "graph/updates.h"
#include "runtime/parallel.h"

namespace afterglow::schedule {
namespace {

using graph::Op;
using graph::Value;
using Space = runtime::Location::Space;

/// A position among the steps before any copy is added. Inputs and constants are there before all.
using Time = int64_t;
constexpr Time kBeforeAll = -1;

struct Planned {
  Value node;
  const Chain* chain = nullptr;
  std::optional<kernels::Generated> kernel;
};

/// When each stored value is made, and when it is last needed.
class Liveness {
 public:
  Liveness(const graph::Graph& graph, const std::vector<Planned>& steps) {
    std::unordered_map<Value, Time> ends;
    for (Time now = 0; now < std::ssize(steps); ++now) {
      const Value node = steps[now].node;
      if (node.is(Op::EndLoop)) ends.emplace(node.operand(0), now);
      if (!node.is(Op::Capture)) made_.try_emplace(node, now);
      if (const Chain* chain = steps[now].chain) {
        for (const Value result : chain->results) made_.try_emplace(result, now);
      }
    }
    for (auto& [node, time] : made_) {
      if (node.is(Op::Carried)) time = made_.at(node.operand(1));  // anew in each iteration
    }

    std::vector<Value> open_loops;  // from the outermost
    for (Time now = 0; now < std::ssize(steps); ++now) {
      const Value node = steps[now].node;
      for (const Value read : reads_of(steps[now])) {
        // A loop needs what was made before it until its last iteration.
        const auto loop = std::ranges::find_if(
            open_loops, [&](Value open) { return made_.at(open) > made_at(owner_of(read)); });
        note_use(read, loop == open_loops.end() ? now : ends.at(*loop));
      }
      if (node.is(Op::Loop)) open_loops.push_back(node);
      if (node.is(Op::EndLoop)) open_loops.pop_back();
    }
    for (const Value output : graph.outputs()) note_use(output, std::ssize(steps));
  }

  /// The stored value whose buffer has the elements of `x`.
  Value owner_of(Value x) const {
    while (!made_.contains(x) && (x.is(Op::Reshape) || x.is(Op::Capture))) x = x.operand(0);
    return x;
  }

  bool is_stored(Value x) const {
    return made_.contains(owner_of(x)) || category(owner_of(x)->op) == graph::Category::Source;
  }

  Time made_at(Value owner) const { return made_.contains(owner) ? made_.at(owner) : kBeforeAll; }
  Time last_use(Value owner) const {
    return used_.contains(owner) ? used_.at(owner) : made_at(owner);
  }

 private:
  static std::vector<Value> reads_of(const Planned& step) {
    const Value node = step.node;
    if (step.kernel) return joined(step.kernel->reads, is_update(node) ? node->operands : Values());
    if (node.is(Op::Carried) || node.is(Op::Bind)) return {node.operand(0)};
    std::vector<Value> next;
    for (size_t i = 2; node.is(Op::EndLoop) && i < node->operands.size(); i += 2)
      next.push_back(node.operand(i));
    return next;
  }

  void note_use(Value x, Time time) { used_[owner_of(x)] = std::max(last_use(owner_of(x)), time); }

  using Values = std::vector<Value>;
  std::unordered_map<Value, Time> made_;
  std::unordered_map<Value, Time> used_;
};

class Placer {
 public:
  Placer(const graph::Graph& graph, const graph::Scopes& scopes, std::vector<Planned> steps,
         const Target& target)
      : graph_(graph),
        scopes_(scopes),
        steps_(std::move(steps)),
        live_(graph, steps_),
        target_(target) {
    for (size_t i = 0; i < graph.inputs().size(); ++i)
      assign(graph.inputs()[i], add_buffer(Space::Input, i, graph.inputs()[i]));
    for (const int64_t input : graph.writes().inputs) buffers_[input].is_writable = true;
  }

  Placement run() && {
    for (now_ = 0; now_ < std::ssize(steps_); ++now_) {
      Planned& step = steps_[now_];
      step.kernel ? place_kernel(step, std::move(*step.kernel)) : place_control(step.node);
    }
    place_outputs();
    return renumbered();
  }

 private:
  struct Buffer {
    runtime::Location location;
    bool is_writable;
    /// Whether it may still turn out to be part of another.
    bool can_merge;
    Time first_write;
    Time busy_until = kBeforeAll;
    std::optional<size_t> merged_into;
    /// The buffers that its first kernel reads only where it writes.
    std::vector<size_t> read_in_step;
  };

  struct Move {
    Value value;
    size_t into;
  };

  size_t add_buffer(Space space, size_t index, Value like) {
    const bool is_ours = space == Space::Arena;
    buffers_.push_back(
        {{space, index, 0, byte_size(like.type())}, is_ours, is_ours, is_ours ? now_ : kBeforeAll});
    return buffers_.size() - 1;
  }

  size_t add_temporary(Value like) { return add_buffer(Space::Arena, 0, like); }

  size_t resolved(size_t buffer) const {
    while (const std::optional<size_t> other = buffers_[buffer].merged_into) buffer = *other;
    return buffer;
  }

  void assign(Value owner, size_t buffer) {
    homes_[owner] = buffer;
    buffers_[buffer].busy_until = std::max(buffers_[buffer].busy_until, live_.last_use(owner));
  }

  size_t buffer_of(Value x) {
    const Value owner = live_.owner_of(x);
    if (homes_.contains(owner)) return resolved(homes_[owner]);
    if (is_constant(owner)) {
      assign(owner, add_buffer(Space::Constant, result_.constants.size(), owner));
      result_.constants.push_back(owner);
    } else {
      ensure(numel(owner.shape()) == 0, "a value that no kernel stores is empty");
      assign(owner, add_temporary(owner));
    }
    return homes_[owner];
  }

  void add_copy(Value x, size_t from, size_t into) {
    if (numel(x.shape()) == 0) return;
    Action copy{x, generate({{{.root = x}}, {x}}, target_), {into}};
    if (!copy.kernel->reads.empty()) copy.buffers.push_back(from);  // a scalar is compiled in
    result_.steps.push_back(std::move(copy));
  }

  /// A buffer with the elements of `x` that may be overwritten: its own if it is dead, or a copy.
  size_t take_over(Value x, const std::vector<size_t>& still_read) {
    const size_t own = buffer_of(x);
    if (buffers_[own].is_writable && buffers_[own].busy_until <= now_ &&
        std::ranges::count(still_read, own) == 0)
      return own;
    const size_t copy = add_temporary(x);
    add_copy(x, own, copy);
    return copy;
  }

  void place_kernel(const Planned& planned, kernels::Generated kernel) {
    const Value node = planned.node;
    const std::vector<Value> operands = kernel.reads;
    Action step{node, std::move(kernel)};
    std::vector<size_t> reads;
    for (const Value read : operands) reads.push_back(buffer_of(read));
    if (is_update(node)) {
      assign(node, take_over(node.operand(0), reads));
      const std::vector<Value> indices = trimmed(node->operands, 2, 0);
      if (buffers_[buffer_of(node)].location.space == Space::Input &&
          std::ranges::all_of(indices, [&](Value index) { return live_.is_stored(index); })) {
        step.indices.emplace();
        for (const Value index : indices) step.indices->push_back(buffer_of(index));
      }
    } else if (planned.chain->groups.size() > 1) {
      for (const Value result : planned.chain->results) assign(result, add_temporary(result));
    } else if (!homes_.contains(node)) {  // a concatenation may have several kernels
      assign(node, add_temporary(node));
      std::vector<size_t> in_step = reads;
      for (const Value read : operands) {
        if (!reads_in_step(planned.chain->groups[0], read)) std::erase(in_step, buffer_of(read));
      }
      buffers_.back().read_in_step = std::move(in_step);
    }
    for (const Value result : planned.chain->results) step.buffers.push_back(buffer_of(result));
    step.buffers = joined(step.buffers, reads);
    result_.steps.push_back(std::move(step));
  }

  void place_control(Value node) {
    switch (node->op) {
      case Op::Carried: assign(node, take_over(node.operand(0), {})); break;
      case Op::Result: assign(node, buffer_of(node.operand(0))); break;
      case Op::Loop: result_.steps.push_back({node}); break;
      case Op::Bind: result_.steps.push_back({node, {}, {buffer_of(node.operand(0))}}); break;
      case Op::EndLoop: {
        std::vector<Move> moves;
        Action end{node};
        for (size_t i = 1; i < node->operands.size(); i += 2) {
          end.buffers.push_back(buffer_of(node.operand(i)));
          moves.push_back({node.operand(i + 1), end.buffers.back()});
        }
        carry_out(moves, live_.made_at(node.operand(0)));
        result_.steps.push_back(std::move(end));
        break;
      }
      default: ensure(node.is(Op::Capture), "passes have removed Publish and Reread");
    }
  }

  void place_outputs() {
    const Ints& written = graph_.writes().inputs;
    std::vector<Move> moves;
    for (const Value output : graph_.outputs()) {
      if (moves.size() < written.size()) {
        moves.push_back({output, static_cast<size_t>(written[moves.size()])});
        continue;
      }
      const bool is_late = std::ranges::any_of(output.shape(), [&](const Expr& size) {
        return static_cast<bool>(scopes_.binder_of(size));
      });
      const size_t buffer = is_late ? add_temporary(output)
                                    : add_buffer(Space::Output, result_.outputs.size(), output);
      buffers_[buffer].can_merge = false;
      result_.outputs.push_back(buffer);
      moves.push_back({output, buffer});
    }
    carry_out(moves, kBeforeAll);
  }

  /// Has the kernels that made a value, all after `since`, write to where it is wanted.
  bool try_merge(size_t from, size_t into, Time since) {
    Buffer& source = buffers_[from];
    Buffer& target = buffers_[into];
    const auto is_target = [&](size_t read) { return resolved(read) == into; };
    const bool is_free = target.busy_until < source.first_write ||
                         (target.busy_until == source.first_write &&
                          std::ranges::any_of(source.read_in_step, is_target));
    if (!source.can_merge || source.first_write <= since || !is_free) return false;
    source.merged_into = into;
    target.busy_until = source.busy_until;
    return true;
  }

  /// All at once, as in `a, b = b, a`.
  void carry_out(std::vector<Move> moves, Time since) {
    std::erase_if(moves, [&](const Move& move) {
      const size_t from = buffer_of(move.value);
      return from == move.into || try_merge(from, move.into, since);
    });
    std::vector<size_t> sources;
    for (const Move& move : moves) {
      const size_t from = sources.emplace_back(buffer_of(move.value));
      if (std::ranges::count(moves, from, &Move::into) == 0) continue;
      sources.back() = add_temporary(move.value);
      add_copy(move.value, from, sources.back());
    }
    for (size_t i = 0; i < moves.size(); ++i) add_copy(moves[i].value, sources[i], moves[i].into);
  }

  Placement renumbered() {
    std::vector<size_t> numbers;
    for (const Buffer& buffer : buffers_) {
      numbers.push_back(result_.buffers.size());
      if (!buffer.merged_into) result_.buffers.push_back(buffer.location);
    }
    const auto renumber = [&](std::vector<size_t>& buffers) {
      for (size_t& buffer : buffers) buffer = numbers[resolved(buffer)];
    };
    for (Action& step : result_.steps) {
      renumber(step.buffers);
      if (step.indices) renumber(*step.indices);
    }
    renumber(result_.outputs);
    return std::move(result_);
  }

  const graph::Graph& graph_;
  const graph::Scopes& scopes_;
  std::vector<Planned> steps_;
  Liveness live_;
  const Target& target_;
  Time now_ = kBeforeAll;
  std::vector<Buffer> buffers_;  // the inputs' come first
  std::unordered_map<Value, size_t> homes_;
  Placement result_;
};

}  // namespace

Placement place(const graph::Graph& graph, const graph::Scopes& scopes,
                const std::vector<Chain>& chains, const Target& target, runtime::Team team,
                const Planner& planner) {
  std::vector<Planned> steps;
  auto chain = chains.begin();
  for (const Value node : scopes.order()) {
    if (category(node->op) == graph::Category::Control) steps.push_back({node});
    for (; chain != chains.end() && chain->groups.back().result() == node; ++chain)
      steps.push_back({chain->results[0], &*chain});
  }
  runtime::parallel_for(team, steps.size(), [&](size_t i) {
    if (steps[i].chain != nullptr) steps[i].kernel = generate(*steps[i].chain, target, planner);
  });
  return Placer(graph, scopes, std::move(steps), target).run();
}

}  // namespace afterglow::schedule

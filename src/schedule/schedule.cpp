#include "schedule/schedule.h"

#include <algorithm>
#include <unordered_map>

#include "schedule/backups.h"
#include "schedule/fusion.h"
#include "schedule/memory.h"
#include "schedule/placement.h"

namespace afterglow::schedule {
namespace {

using graph::Op;
using graph::Value;
using runtime::Location;

/// The steps in which each buffer has to keep its contents. Nothing for one that none uses.
std::vector<std::optional<Lifetime>> lifetimes_of(const Placement& placement) {
  std::vector<std::optional<Lifetime>> lives(placement.buffers.size());
  const auto note_use = [&](size_t buffer, size_t now) {
    const Lifetime first{placement.buffers[buffer].bytes, now, now};
    lives[buffer] = lives[buffer].value_or(first);
    lives[buffer]->last_step = now;
  };
  std::vector<size_t> open_loops;
  for (size_t now = 0; now < placement.steps.size(); ++now) {
    const Action& step = placement.steps[now];
    for (const size_t buffer : step.buffers) note_use(buffer, now);
    if (step.node.is(Op::Loop)) open_loops.push_back(now);
    if (!step.node.is(Op::EndLoop)) continue;
    for (std::optional<Lifetime>& life : lives) {  // the next iteration needs it again
      if (life && life->first_step < open_loops.back() && life->last_step > open_loops.back())
        life->last_step = now;
    }
    open_loops.pop_back();
  }
  for (const size_t buffer : placement.outputs) note_use(buffer, placement.steps.size());
  return lives;
}

class Scheduler {
 public:
  Scheduler(const graph::Graph& graph, const Target& target, runtime::Team team,
            const Planner& planner)
      : graph_(graph),
        scopes_(graph),
        placement_(place(graph, scopes_, make_chains(graph, scopes_, fuse(graph, scopes_), target),
                         target, team, planner)) {
    program().signature = signature_of(graph);
    program().buffers = placement_.buffers;
    program().outputs = placement_.outputs;
    result_.constants = placement_.constants;
    for (const Condition& condition : all_conditions(graph, scopes_))
      checks_[scopes_.binder_of(condition.margin)].push_back(condition);
  }

  Scheduled run() && {
    plan_arenas();
    std::vector<size_t> scratch_arenas;
    for (const Action& step : placement_.steps) {
      if (step.kernel) scratch_arenas.push_back(reserve_scratch(step.kernel->kernel.scratch_bytes));
    }
    const auto backups = plan_backups(graph_, placement_);
    for (size_t now = 0; now < placement_.steps.size(); ++now) {
      for (auto [backup, end] = backups.equal_range(now); backup != end; ++backup)
        add(backup->second);
      Action& step = placement_.steps[now];
      step.kernel ? add_launch(step, *step.kernel, scratch_arenas[result_.kernels.size()])
                  : add_control(step);
    }
    return std::move(result_);
  }

 private:
  runtime::Program& program() { return result_.program; }
  void add(runtime::Instruction instruction) {
    program().instructions.push_back(std::move(instruction));
  }

  /// The arena for memory of this size, and how much to take. Where a size from the data has a
  /// small bound, that is taken at the start. Otherwise memory is planned again from its binding.
  std::pair<size_t, Expr> arena_for(const Expr& bytes) {
    constexpr int64_t kMostAtBound = int64_t{1} << 18;
    // The sizes in a branch that is not taken may be anything.
    const bool may_be_negative = !program().signature.inner_sizes.empty() && bytes.range().low < 0;
    const Expr needed = may_be_negative ? max(bytes, 0) : bytes;
    const Value binder = scopes_.binder_of(bytes);
    if (!binder) return {0, needed};
    if (needed.range().high <= kMostAtBound) return {0, needed.range().high};
    const auto [entry, is_new] = arenas_.try_emplace(binder, program().arenas.size());
    if (is_new) program().arenas.emplace_back();
    return {entry->second, needed};
  }

  size_t reserve_scratch(const Expr& bytes) {
    const auto [arena, needed] = arena_for(bytes);
    Expr& scratch = program().arenas[arena].scratch_bytes;
    scratch = max(scratch, needed);
    return arena;
  }

  void plan_arenas() {
    std::map<size_t, std::vector<std::pair<Lifetime, size_t>>> members;  // with their numbers
    const std::vector<std::optional<Lifetime>> lives = lifetimes_of(placement_);
    for (size_t buffer = 0; buffer < lives.size(); ++buffer) {
      const std::optional<Lifetime>& life = lives[buffer];
      if (!life || program().buffers[buffer].space != Location::Space::Arena) continue;
      const auto [arena, bytes] = arena_for(life->bytes);
      members[arena].emplace_back(Lifetime{bytes, life->first_step, life->last_step}, buffer);
    }
    for (auto& [arena, buffers] : members) {
      std::ranges::stable_sort(buffers, {},
                               [](const auto& entry) { return entry.first.first_step; });
      std::vector<Lifetime> sorted;
      for (const auto& [life, buffer] : buffers) sorted.push_back(life);
      const MemoryPlan plan = plan_memory(sorted);
      program().arenas[arena].bytes = plan.arena_bytes;
      for (size_t i = 0; i < buffers.size(); ++i) {
        program().buffers[buffers[i].second].index = arena;
        program().buffers[buffers[i].second].offset = plan.offsets[i];
      }
    }
  }

  void add_launch(const Action& step, kernels::Generated& kernel, size_t scratch_arena) {
    const size_t number = result_.kernels.size();
    add(runtime::Launch{number, number, step.buffers, kernel.kernel.tasks, scratch_arena,
                        kernel.faults, kernel.results.size()});
    Expr runs = 1;
    for (const auto& [position, iterations] : open_loops_) runs *= iterations;
    result_.kernels.push_back({std::move(kernel), runs});
  }

  void add_control(const Action& step) {
    const graph::Attributes& a = step.node->attributes;
    const size_t position = program().instructions.size();
    if (step.node.is(Op::EndLoop)) {
      const size_t loop = open_loops_.back().first;
      open_loops_.pop_back();
      std::get<runtime::Loop>(program().instructions[loop]).end = position;
      add(runtime::EndLoop{loop, a.again});
      return;
    }
    if (step.node.is(Op::Loop)) {
      const bool may_end_early = scopes_.end_of(step.node)->attributes.again != 1;
      open_loops_.emplace_back(position, may_end_early ? min(a.symbol + 1, a.count) : a.count);
      add(runtime::Loop{a.symbol, a.count});
    } else {
      add(runtime::Bind{a.symbol, step.buffers[0]});
    }
    for (const Condition& condition : checks_[step.node]) add(runtime::Check{condition});
    if (arenas_.contains(step.node)) add(runtime::Reserve{arenas_[step.node]});
  }

  const graph::Graph& graph_;
  graph::Scopes scopes_;
  Placement placement_;
  std::unordered_map<Value, std::vector<Condition>> checks_;  // by their binders
  std::unordered_map<Value, size_t> arenas_;                  // likewise
  /// The instruction of each, and its number of iterations.
  std::vector<std::pair<size_t, Expr>> open_loops_;
  Scheduled result_;
};

}  // namespace

Scheduled make_schedule(const graph::Graph& graph, const Target& target, runtime::Team team,
                        const Planner& planner) {
  return Scheduler(graph, target, team, planner).run();
}

runtime::Signature signature_of(const graph::Graph& graph) {
  const graph::Scopes scopes(graph);
  const auto is_inner = [&](const Expr& size) { return static_cast<bool>(scopes.binder_of(size)); };
  runtime::Signature signature{.sizes = graph.sizes(), .conditions = all_conditions(graph, scopes)};
  std::erase_if(signature.conditions, [&](const Condition& c) { return is_inner(c.margin); });
  std::ranges::copy_if(graph.sizes(), std::back_inserter(signature.inner_sizes), is_inner);
  for (const Value input : graph.inputs()) signature.inputs.push_back({input->name, input.type()});
  const Ints& written = graph.writes().inputs;
  for (const int64_t input : written) signature.inputs[input].is_written = true;
  for (const Value output : trimmed(graph.outputs(), std::ssize(written), 0))
    signature.outputs.push_back({fmt::format("output{}", signature.outputs.size()), output.type()});
  return signature;
}

}  // namespace afterglow::schedule

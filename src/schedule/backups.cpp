#include "schedule/backups.h"

#include <algorithm>
#include <set>

#include "graph/updates.h"

namespace afterglow::schedule {
namespace {

using graph::Op;
using runtime::Backup;

Backup of_window(const Action& step, const std::vector<size_t>& indices) {
  const graph::Value node = step.node;
  const graph::Attributes window = window_of(node);
  Backup backup{step.buffers[0], node.dtype(), flatten(window.starts, node.shape())};
  for (const int64_t axis : indexed_first(window)) {
    const Expr stride = numel(trimmed(node.shape(), axis + 1, 0)) * window.steps[axis];
    if (backup.shifts.size() < indices.size()) {
      backup.shifts.push_back({indices[backup.shifts.size()], window.shape[axis], stride});
      backup.positions = numel(node.operand(2).shape());
    } else {
      backup.shape.push_back(window.shape[axis]);
      backup.strides.push_back(stride);
    }
  }
  return backup;
}

Backup of_whole(graph::Value result, size_t buffer) {
  return {buffer, result.dtype(), 0, {numel(result.shape())}, {1}};
}

/// A loop may check its counter, and a binding its value.
bool can_fail(const Action& step) { return !step.kernel || !step.kernel->faults.empty(); }

}  // namespace

std::multimap<size_t, Backup> plan_backups(const graph::Graph& graph, const Placement& placement) {
  const std::vector<Action>& steps = placement.steps;
  size_t safe_from = steps.size();
  while (safe_from > 0 && !can_fail(steps[safe_from - 1])) --safe_from;

  std::multimap<size_t, Backup> backups;
  std::set<size_t> kept_whole;
  size_t depth = 0;
  size_t outermost = 0;  // the step itself, or the loop around it
  for (size_t now = 0; now < steps.size(); ++now) {
    const Action& step = steps[now];
    if (depth == 0) outermost = now;
    if (!step.kernel) {
      depth += step.node.is(Op::Loop) ? 1 : 0;
      depth -= step.node.is(Op::EndLoop) ? 1 : 0;
      continue;
    }
    for (size_t i = 0; i < step.kernel->results.size(); ++i) {
      const runtime::Location& written = placement.buffers[step.buffers[i]];
      if (written.space != runtime::Location::Space::Input || kept_whole.contains(written.index))
        continue;
      if (now >= safe_from && std::ranges::count(graph.writes().state, written.index) == 0)
        continue;
      if (step.indices) {
        Backup& backup = backups.emplace(now, of_window(step, *step.indices))->second;
        if (depth > 0) backup.whole = numel(step.node.shape());
      } else {
        backups.emplace(outermost, of_whole(step.kernel->results[i], step.buffers[i]));
        kept_whole.insert(written.index);
      }
    }
  }
  return backups;
}

}  // namespace afterglow::schedule

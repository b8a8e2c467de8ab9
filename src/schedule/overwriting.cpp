#include "schedule/overwriting.h"

#include <algorithm>

#include "graph/builders.h"
#include "graph/updates.h"

namespace afterglow::schedule {

using namespace graph;

Overwriting::Overwriting(const Graph& graph, const Scopes& scopes) {
  for (const int64_t input : graph.writes().inputs) from_inputs_.insert(graph.inputs()[input]);
  std::unordered_map<Value, size_t> expiries;  // of the values whose memory is overwritten
  for (const Value node : scopes.order()) {
    const bool is_passed_on = node.is(Op::Carried) || node.is(Op::Result);
    if (is_passed_on && from_inputs_.contains(below_reshapes(node.operand(0))))
      from_inputs_.insert(node);
    if (!is_update(node)) continue;
    const Value data = below_reshapes(node.operand(0));
    if (from_inputs_.contains(data)) from_inputs_.insert(node);
    const bool is_read_only =
        category(data->op) == Category::Source && !from_inputs_.contains(data);
    if (!is_read_only && scopes.loop_around(data) == scopes.loop_around(node))
      expiries[data] = scopes.position_of(node);
  }
  if (expiries.empty()) return;

  for (const Value node : scopes.order()) {
    size_t first = SIZE_MAX;
    for (const Value operand : node->operands) {
      const auto expiry = expiries.find(operand);
      if (expiry != expiries.end() && expiry->second > scopes.position_of(node))
        first = std::min(first, expiry->second);
    }
    if (first == SIZE_MAX) continue;
    // To store a view of all of it would be the very copy that this is to avoid.
    const bool shows_all = is_view(node) && !node.is(Op::Slice);
    (shows_all ? expiries : deadlines_).try_emplace(node, first);
  }
}

size_t Overwriting::deadline_of(Value node) const {
  const auto found = deadlines_.find(node);
  return found == deadlines_.end() ? SIZE_MAX : found->second;
}

}  // namespace afterglow::schedule

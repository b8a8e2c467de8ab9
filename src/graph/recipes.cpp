#include "graph/recipes.h"

#include <algorithm>

#include "base/error.h"
#include "base/hash.h"
#include "base/interrupt.h"

namespace afterglow::graph {
namespace {

/// All that tells a node apart, but for its operands.
std::string own_part(Value node) {
  std::string text = fmt::format("{} {}", name_of(node), node.type());
  if (node.is(Op::Constant)) {
    const Array dense = node->data.view().is_contiguous() ? node->data : node->data.clone();
    return text + digest(dense.view().extent());
  }
  if (node.is(Op::Deferred)) {
    ensure(!node->name.empty(), "a deferred weight has a name");
    return text + node->name;
  }
  for_each_attribute([&](std::string_view /*name*/, auto member) {
    text += fmt::format(" {}", node->attributes.*member);
  });
  return text;
}

}  // namespace

// Without recursion, since a chain of work on constants may be long.
const std::string& Recipes::of(Value value) {
  for (std::vector<Value> pending{value}; !pending.empty();) {
    check_interrupt();
    const Value node = pending.back();
    const size_t waiting = pending.size();
    std::ranges::copy_if(node->operands, std::back_inserter(pending),
                         [&](Value operand) { return !known_.contains(operand); });
    if (pending.size() > waiting) continue;
    pending.pop_back();
    if (known_.contains(node)) continue;
    std::string text = own_part(node);
    for (const Value operand : node->operands) text += " " + known_.at(operand);
    known_.emplace(node, digest(text));
  }
  return known_.at(value);
}

}  // namespace afterglow::graph

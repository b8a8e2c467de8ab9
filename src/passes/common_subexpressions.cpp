#include <algorithm>
#include <unordered_map>

#include "base/format.h"
#include "passes/passes.h"

namespace afterglow::passes {
namespace {

using graph::Op;
using graph::Value;

/// A small constant is known by its bytes, and a large one by where they are.
std::string key_for_elements(const Array& data) {
  constexpr int64_t kSmall = 64;
  if (data.numel() > kSmall) {
    return fmt::format("{} {}", fmt::ptr(data.view().data), data.view().strides);
  }
  const Array dense = data.clone();
  return {reinterpret_cast<const char*>(dense.view().data),
          static_cast<size_t>(data.numel() * size_of(data.dtype()))};
}

/// Equal for nodes that may be the same. It leaves the attributes to be compared.
std::string key_of(Value node) {
  std::string key = fmt::format("{} {}", node->op, node.type());
  for (const Value operand : node->operands) key += fmt::format(" {}", std::hash<Value>()(operand));
  return node.is(Op::Constant) ? key + key_for_elements(node->data) : key;
}

}  // namespace

void eliminate_common_subexpressions(graph::Graph& graph) {
  std::unordered_map<std::string, std::vector<Value>> seen;
  graph.rewrite([&](Value node) -> Value {
    const bool is_unique = category(node->op) == graph::Category::Control && !node.is(Op::Capture);
    if (is_unique || node.is(Op::Input) || node.is(Op::Deferred)) return {};
    std::vector<Value>& alike = seen[key_of(node)];
    for (const Value earlier : alike) {
      if (!earlier->erased && earlier->attributes == node->attributes) return earlier;
    }
    alike.push_back(node);
    return {};
  });
}

}  // namespace afterglow::passes

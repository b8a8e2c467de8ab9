#include <algorithm>
#include <cctype>
#include <unordered_map>
#include <unordered_set>

#include "base/format.h"
#include "graph/text.h"

namespace afterglow::graph {
namespace {

std::string elements(const Array& data, int64_t most_elements) {
  if (data.numel() > most_elements) return "[...]";
  if (!is_float(data.dtype())) return fmt::format("{}", data.values<int64_t>());
  const std::vector<double> values = data.values<double>();
  if (data.dtype() == DType::F64) return fmt::format("{}", values);
  return fmt::format("{}", std::vector<float>(values.begin(), values.end()));
}

class Names {
 public:
  const std::string& operator[](Value node) {
    auto [entry, is_new] = names_.try_emplace(node);
    if (!is_new) return entry->second;
    std::string name = node.is(Op::Input) ? node->name : "";
    std::ranges::replace_if(name, [](unsigned char c) { return std::isalnum(c) == 0; }, '_');
    while (name.empty() || !taken_.insert(name).second) name = fmt::to_string(next_number_++);
    return entry->second = "%" + name;
  }

  std::string list(const std::vector<Value>& nodes) {
    std::string text;
    for (const Value node : nodes) text += (text.empty() ? " " : ", ") + (*this)[node];
    return text;
  }

 private:
  std::unordered_map<Value, std::string> names_;
  std::unordered_set<std::string> taken_;
  int64_t next_number_ = 0;
};

std::string_view keyword(Value node) {
  if (node.is(Op::Input) && node->known == Known::WithWeights) return "weight";
  return is_constant(node) ? "constant" : name_of(node);
}

std::string details(Value node, int64_t most_elements) {
  if (node.is(Op::Input)) return "";
  if (node.is(Op::Constant)) return " " + elements(node->data, most_elements);
  if (node.is(Op::Deferred)) return " [...]";
  if (node.is(Op::Convert)) return fmt::format(" dtype={}", node.dtype());
  std::string text;
  const Attributes defaults;
  for_each_attribute([&](std::string_view name, auto member) {
    const auto& value = node->attributes.*member;
    if (value != defaults.*member) text += fmt::format(" {}={}", name, value);
  });
  return text;
}

}  // namespace

std::string print(const Graph& graph, int64_t most_elements) {
  std::string text;
  for (const Expr& size : graph.sizes()) {
    if (const std::optional<Expr>& extent = size.as_symbol()->extent) {
      text += fmt::format("size {} < {}\n", size, *extent);
    } else {
      const std::optional<int64_t> typical = size.as_symbol()->typical;
      text += fmt::format("size {} in [{}, {}]{}\n", size, size.range().low, size.range().high,
                          typical ? fmt::format(" ~ {}", *typical) : "");
    }
  }
  for (auto [margin, words, is_about_an_index] : graph.conditions()) {
    std::ranges::replace_if(words, [](char c) { return c == '#' || c == '\n'; }, ' ');
    text += fmt::format("require{} {} : {}\n", is_about_an_index ? "_index" : "", margin, words);
  }
  const Writes& writes = graph.writes();
  if (!writes.inputs.empty()) text += fmt::format("writes {}\n", writes.inputs);
  if (!writes.state.empty()) text += fmt::format("state {}\n", writes.state);
  if (writes.may_overlap) text += "may_overlap\n";
  Names names;
  for (const Value node : graph.nodes()) {
    const std::string operands = names.list(node->operands);
    text += fmt::format("{} = {}{}{} : {}\n", names[node], keyword(node), operands,
                        details(node, most_elements), node.type());
  }
  return text + "return" + names.list(graph.outputs()) + "\n";
}

}  // namespace afterglow::graph

#include "storage/upgrade.h"

#include "base/error.h"
#include "graph/text.h"
#include "storage/layout.h"

namespace afterglow::storage {
namespace {

using nlohmann::json;

std::string renamed(std::string_view text, std::string_view old_word, std::string_view new_word) {
  std::string result;
  for (size_t at = 0; (at = text.find(old_word)) != std::string_view::npos;) {
    result.append(text.substr(0, at)).append(new_word);
    text.remove_prefix(at + old_word.size());
  }
  return result.append(text);
}

/// Earlier versions do not say which gathers are embeddings. Those of whole rows of a constant
/// matrix are taken to be.
std::string with_embeddings_marked(std::string text, const graph::Graph& graph) {
  size_t at = 0;
  for (const graph::Value node : graph.nodes()) {
    if (!node.is(graph::Op::Gather)) continue;
    at = text.find_first_of(":#\n", text.find("= gather ", at));
    if (at == std::string::npos) break;
    if (node->operands.size() == 2 && is_constant(node.operand(0)) && node.operand(0).rank() == 2)
      text.insert(at, " embeds=1 ");
  }
  return text;
}

/// Versions 1 and 2 hold one graph, whose last inputs are the state. Their tensors follow each
/// other without padding or a table, and the types give their lengths. Version 1 only lacks an
/// attribute.
json from_version_2(const json& old) {
  json sections = json::array();
  int64_t next = 0;
  const auto add_section = [&](const TensorType& type) {
    const int64_t bytes = byte_size(type).value();
    sections.push_back({std::exchange(next, next + bytes + int64_t{sizeof(Checksum)}), bytes});
    return sections.size() - 1;
  };

  const std::string text =
      renamed(old.at("graph").get_ref<const std::string&>(), "= nibble_matmul ", "= int4_matmul ");
  json tensors = json::array();
  const graph::Graph graph =
      graph::parse(text, {.constant = [&](graph::Graph& into, const TensorType& type) {
                     tensors.push_back(add_section(type));
                     return into.add_deferred(type, {});
                   }});

  const size_t inputs = graph.inputs().size();
  const json& count = old.at("state");
  require(count.is_number_unsigned() && count <= inputs, "a position is out of range");
  json state = json::array();
  Ints positions;
  for (size_t input = inputs - count.get<size_t>(); input < inputs; ++input) {
    const TensorType& type = graph.inputs()[input].type();
    state.push_back({{"name", old.at("input_names").at(input)},
                     {"dtype", to_string(type.dtype)},
                     {"shape", to_ints(type.shape)},
                     {"tensor", add_section(type)}});
    positions.push_back(static_cast<int64_t>(input));
  }

  const json variant = {
      {"graph", fmt::format("writes {}\nstate {}\n{}", old.at("written").get<Ints>(), positions,
                            with_embeddings_marked(text, graph))},
      {"input_names", old.at("input_names")},
      {"node_origins", old.at("node_origins")},
      {"tensors", tensors}};
  const json function = {{"name", "forward"},
                         {"variants", json::array({variant})},
                         {"state", axis_range(0, std::ssize(positions))},
                         {"replaced", json::array()},
                         {"description", old.at("description")}};
  return {{"functions", json::array({function})},
          {"state", state},
          {"origins", old.at("origins")},
          {"alignment", 1},
          {"sections", sections},
          {"winograd", old.at("winograd")}};
}

}  // namespace

json upgraded(json header, uint32_t version) {
  return version <= 2 ? from_version_2(header) : std::move(header);
}

}  // namespace afterglow::storage

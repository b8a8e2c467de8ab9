#include "frontend/onnx/order.h"

#include <set>
#include <unordered_map>

#include "base/error.h"

namespace afterglow::onnx {
namespace {

constexpr int64_t kGiven = -1;

std::vector<std::string_view> names_read_by(const NodeProto& node) {
  std::vector<std::string_view> names(node.inputs.begin(), node.inputs.end());
  for (const AttributeProto& attribute : node.attributes) {
    if (attribute.graph)
      names.insert(names.end(), attribute.graph->captures.begin(), attribute.graph->captures.end());
  }
  return names;
}

/// The position of the node that makes each name.
std::unordered_map<std::string_view, int64_t> producers_in(const GraphProto& graph) {
  std::unordered_map<std::string_view, int64_t> producers{{"", kGiven}};
  for (const TensorProto& tensor : graph.initializers) producers.emplace(tensor.name, kGiven);
  const auto add = [&](const std::string& name, int64_t position) {
    require<FormatError>(producers.emplace(name, position).second || name.empty(),
                         "'{}' is defined twice", name);
  };
  for (const ValueInfoProto& input : graph.inputs) add(input.name, kGiven);
  for (int64_t i = 0; i < std::ssize(graph.nodes); ++i) {
    for (const std::string& name : graph.nodes[i].outputs) add(name, i);
  }
  return producers;
}

}  // namespace

void put_in_order(GraphProto& graph) {
  const auto producers = producers_in(graph);
  std::set<std::string> captures;
  std::vector<bool> is_needed(graph.nodes.size());
  std::vector<Ints> readers(graph.nodes.size());
  Ints waits_for(graph.nodes.size());
  Ints needed;
  const auto note_read = [&](std::string_view name, int64_t reader) {
    const auto found = producers.find(name);
    if (found == producers.end()) captures.emplace(name);
    if (found == producers.end() || found->second == kGiven) return;
    if (!is_needed[found->second]) needed.push_back(found->second);
    is_needed[found->second] = true;
    if (reader == kGiven) return;
    readers[found->second].push_back(reader);
    ++waits_for[reader];
  };
  for (const ValueInfoProto& output : graph.outputs) note_read(output.name, kGiven);
  for (size_t done = 0; done < needed.size();) {
    const int64_t reader = needed[done++];
    for (const std::string_view name : names_read_by(graph.nodes[reader])) note_read(name, reader);
  }

  // The first that is ready goes next, so a sorted graph keeps its order.
  std::set<int64_t> ready;
  for (const int64_t node : needed) {
    if (waits_for[node] == 0) ready.insert(node);
  }
  std::vector<NodeProto> sorted;
  while (!ready.empty()) {
    const int64_t next = ready.extract(ready.begin()).value();
    sorted.push_back(std::move(graph.nodes[next]));
    for (const int64_t reader : readers[next]) {
      if (--waits_for[reader] == 0) ready.insert(reader);
    }
  }
  require<FormatError>(sorted.size() == needed.size(), "the nodes of graph '{}' form a cycle",
                       graph.name);
  graph.nodes = std::move(sorted);
  graph.captures.assign(captures.begin(), captures.end());
}

}  // namespace afterglow::onnx

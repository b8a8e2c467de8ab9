#include <nlohmann/json.hpp>

#include <map>

#include "base/error.h"
#include "graph/text.h"
#include "storage/layout.h"
#include "storage/model.h"

namespace afterglow::storage {
namespace {

using graph::Value;
using nlohmann::json;

/// Scalars stand in the graph's text.
constexpr int64_t kMostElementsInText = 1;

/// They would tell of the machine that made the file, and mean nothing on another.
std::string without_folders(const std::string& source) {
  return source.substr(source.find_last_of("/\\") + 1);
}

std::string header_of(const Model& model) {
  json origins = json::array();
  json node_origins = json::array();
  std::map<json, size_t> numbers;
  for (const Value node : model.graph->nodes()) {
    ensure(!is_packed(node->op), "a saved graph suits every target");
    const json origin =
        json::array({node->origin->op, node->origin->layer, without_folders(node->origin->source)});
    const auto [entry, is_new] = numbers.try_emplace(origin, numbers.size());
    if (is_new) origins.push_back(origin);
    node_origins.push_back(entry->second);
  }
  json names = json::array();
  for (const Value input : model.graph->inputs()) names.push_back(input->name);
  const json header = {{"graph", graph::print(*model.graph, kMostElementsInText)},
                       {"input_names", names},
                       {"origins", origins},
                       {"node_origins", node_origins},
                       {"written", model.written},
                       {"state", model.state.size()},
                       {"winograd", model.winograd},
                       {"description", model.description}};
  return header.dump(-1, ' ', true, json::error_handler_t::replace);
}

void write_checked(std::span<const std::byte> bytes, const Sink& sink) {
  const Checksum sum = checksum(bytes);
  if (!bytes.empty()) sink(bytes);
  sink(std::as_bytes(std::span(&sum, 1)));
}

void write_tensor(const Array& tensor, const Sink& sink) {
  const Array dense = tensor.view().is_contiguous() ? tensor : tensor.clone();
  write_checked({dense.view().data, static_cast<size_t>(byte_size(dense.type()).value())}, sink);
}

/// The constants that have a section of their own.
std::vector<Value> stored_constants(const graph::Graph& graph) {
  std::vector<Value> nodes = graph.nodes();
  std::erase_if(nodes, [](Value node) {
    return !is_constant(node) ||
           (node.is(graph::Op::Constant) && node->data.numel() <= kMostElementsInText);
  });
  return nodes;
}

/// The reader itself decides, so that the two cannot disagree about a limit.
void require_readable(const Model& model, const std::string& header) try {
  int64_t bytes = 0;
  const auto add_section = [&](const Expr& size) {
    bytes += size.value() + int64_t{sizeof(Checksum)};
  };
  add_section(sizeof(Preamble));
  add_section(std::ssize(header));
  for (const Value node : stored_constants(*model.graph)) add_section(byte_size(node.type()));
  for (const Array& tensor : model.state) add_section(byte_size(tensor.type()));
  check_header(header, bytes);
} catch (const Error& error) {
  fail<UnsupportedError>("the model cannot be saved, because it could not be loaded: {}",
                         error.what());
}

}  // namespace

void write_model(const Model& model, const Sink& sink) {
  const std::string header = header_of(model);
  require_readable(model, header);
  Preamble preamble{.version = kFormatVersion, .header_bytes = header.size()};
  kMagic.copy(preamble.magic.data(), kMagic.size());
  write_checked(std::as_bytes(std::span(&preamble, 1)), sink);
  write_checked(std::as_bytes(std::span(header)), sink);
  for (const Value node : stored_constants(*model.graph)) write_tensor(contents(node), sink);
  for (const Array& tensor : model.state) write_tensor(tensor, sink);
}

}  // namespace afterglow::storage

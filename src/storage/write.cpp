#include <nlohmann/json.hpp>

#include <algorithm>
#include <map>

#include "base/error.h"
#include "graph/text.h"
#include "storage/deflate.h"
#include "storage/layout.h"
#include "storage/model.h"

namespace afterglow::storage {
namespace {

using graph::Value;
using nlohmann::json;

/// Scalars stand in the graph's text.
constexpr int64_t kMostElementsInText = 1;

/// Compressing less would save little, and a short header stays readable.
constexpr int64_t kLeastDeflatedHeader = int64_t{1} << 14;
constexpr int64_t kLeastDeflatedTensor = 512;

/// Biases and scales. Matrices would take too long to inflate.
bool is_worth_deflating(const TensorType& type) {
  const int64_t bytes = byte_size(type).value();
  return kLeastDeflatedTensor <= bytes && bytes <= kMostInflatedBytes &&
         std::ranges::count(type.shape, 1) + 1 == std::ssize(type.shape);
}

std::vector<std::byte> as_stored(std::span<const std::byte> header) {
  if (std::ssize(header) >= kLeastDeflatedHeader) {
    std::vector<std::byte> stream = deflated(header);
    if (std::ssize(header) <= std::ssize(stream) * kMostHeaderInflation) return stream;
  }
  return {header.begin(), header.end()};
}

Array dense(const Array& tensor) { return tensor.view().is_contiguous() ? tensor : tensor.clone(); }

Array array_of(std::span<const std::byte> bytes) {
  Array array(DType::U8, {std::ssize(bytes)});
  std::ranges::copy(bytes, array.view().data);
  return array;
}

/// What a file holds beyond its preamble, before any large weight is fetched.
class Contents {
 public:
  struct Section {
    int64_t offset;  // from the first
    int64_t bytes;
    graph::Fetch fetch;
    bool is_deflated = false;
  };

  explicit Contents(const Model& model) {
    json functions = json::array();
    for (const Function& function : model.functions) {
      json variants = json::array();
      for (const auto& graph : function.variants) variants.push_back(add_graph(*graph));
      functions.push_back({{"name", function.name},
                           {"variants", variants},
                           {"state", function.state},
                           {"replaced", function.replaced},
                           {"description", function.description}});
      if (!function.result_names.empty()) functions.back()["result_names"] = function.result_names;
    }
    json state = json::array();
    for (const Slot& slot : model.state) {
      state.push_back({{"name", slot.name},
                       {"dtype", to_string(slot.value.dtype())},
                       {"shape", slot.value.shape()},
                       {"tensor", add_section(slot.value.type(), [&slot] { return slot.value; })}});
    }
    json attachments = json::object();
    for (const auto& [name, text] : model.attachments) {
      attachments[name] = add_section({DType::U8, {std::ssize(text)}}, [&text = text] {
        return array_of(std::as_bytes(std::span(text)));
      });
    }
    json table = json::array();
    for (const Section& section : sections_) {
      table.push_back({section.offset, section.bytes});
      if (section.is_deflated) table.back().push_back("deflated");
    }
    const json header = {{"functions", functions},    {"state", state},
                         {"origins", origins_},       {"alignment", kSectionAlignment},
                         {"sections", table},         {"winograd", model.winograd},
                         {"attachments", attachments}};
    header_ = header.dump(-1, ' ', true, json::error_handler_t::replace);
    stored_header_ = as_stored(std::as_bytes(std::span(header_)));
  }

  const std::string& header() const { return header_; }
  std::span<const std::byte> stored_header() const { return stored_header_; }
  const std::vector<Section>& sections() const { return sections_; }

  int64_t header_end() const {
    return int64_t{sizeof(Preamble) + (2 * sizeof(Checksum))} + std::ssize(stored_header_);
  }
  int64_t first_section() const { return round_up(header_end(), kSectionAlignment).value(); }
  int64_t file_bytes() const { return sections_.empty() ? header_end() : first_section() + end_; }

 private:
  json add_graph(const graph::Graph& graph) {
    json node_origins = json::array();
    json tensors = json::array();
    for (const Value node : graph.nodes()) {
      ensure(!is_lowered(node), "a saved graph suits every target");
      node_origins.push_back(add_origin(*node->origin));
      const bool is_in_text =
          node.is(graph::Op::Constant) && node->data.numel() <= kMostElementsInText;
      if (is_constant(node) && !is_in_text) tensors.push_back(add_weight(node));
    }
    json names = json::array();
    for (const Value input : graph.inputs()) names.push_back(input->name);
    return {{"graph", graph::print(graph, kMostElementsInText)},
            {"input_names", names},
            {"node_origins", node_origins},
            {"tensors", tensors}};
  }

  size_t add_origin(const Origin& origin) {
    const json triple = json::array({origin.op, origin.layer, without_folders(origin).source});
    const auto [entry, is_new] = origin_numbers_.try_emplace(triple, origin_numbers_.size());
    if (is_new) origins_.push_back(triple);
    return entry->second;
  }

  size_t add_weight(Value node) {
    const auto [entry, is_new] = named_.try_emplace(node->name, sections_.size());
    if (!is_new && !node->name.empty()) return entry->second;
    if (is_worth_deflating(node.type())) {
      const std::vector<std::byte> stream =
          deflated(dense(contents(node)).view().extent(), size_of(node.dtype()));
      if (std::ssize(stream) < byte_size(node.type()).value())
        return add_section(
            {DType::U8, {std::ssize(stream)}}, [stream] { return array_of(stream); },
            /*is_deflated=*/true);
    }
    return add_section(node.type(), [node] { return contents(node); });
  }

  size_t add_section(const TensorType& type, graph::Fetch fetch, bool is_deflated = false) {
    const Section& section =
        sections_.emplace_back(Section{round_up(end_, kSectionAlignment).value(),
                                       byte_size(type).value(), std::move(fetch), is_deflated});
    end_ = section.offset + section.bytes + int64_t{sizeof(Checksum)};
    return sections_.size() - 1;
  }

  json origins_ = json::array();
  std::map<json, size_t> origin_numbers_;
  std::map<std::string, size_t> named_;
  std::vector<Section> sections_;
  int64_t end_ = 0;
  std::string header_;
  std::vector<std::byte> stored_header_;
};

/// The reader itself decides, so that the two cannot disagree about a limit.
void require_readable(const Contents& contents) try {
  check_header(contents.header(), std::ssize(contents.stored_header()), contents.file_bytes());
} catch (const Error& error) {
  fail<UnsupportedError>("the model cannot be saved, because it could not be loaded: {}",
                         error.what());
}

}  // namespace

void write_model(const Model& model, const Sink& sink) {
  const Contents contents(model);
  require_readable(contents);
  int64_t written = 0;
  const auto write = [&](std::span<const std::byte> bytes) {
    if (!bytes.empty()) sink(bytes);
    written += std::ssize(bytes);
  };
  const auto write_checked = [&](std::span<const std::byte> bytes) {
    const Checksum sum = checksum(bytes);
    write(bytes);
    write(std::as_bytes(std::span(&sum, 1)));
  };

  Preamble preamble{.version = kFormatVersion, .header_bytes = contents.stored_header().size()};
  kSavedMagic.copy(preamble.magic.data(), kSavedMagic.size());
  write_checked(std::as_bytes(std::span(&preamble, 1)));
  write_checked(contents.stored_header());
  for (const Contents::Section& section : contents.sections()) {
    write(std::vector<std::byte>(contents.first_section() + section.offset - written));
    write_checked(dense(section.fetch()).view().extent());
  }
}

}  // namespace afterglow::storage

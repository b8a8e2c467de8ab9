// Nothing in a file is trusted. Each length is held against the file's own before anything is
// allocated for it, and the graph's type rules keep kernels inside their buffers.
#include <nlohmann/json.hpp>

#include <algorithm>
#include <set>

#include "base/error.h"
#include "graph/text.h"
#include "storage/deflate.h"
#include "storage/layout.h"
#include "storage/model.h"
#include "storage/upgrade.h"

namespace afterglow::storage {
namespace {

using graph::Value;
using nlohmann::json;

constexpr int64_t kMostHeaderBytes = int64_t{256} << 20;
constexpr int kMostHeaderNesting = 8;
constexpr size_t kMostAttachments = 16;

/// Bytes that are followed by their checksum.
struct Section {
  int64_t offset;
  int64_t bytes;
  std::string name;
  int64_t padding = 0;  // the zeros before it
  bool is_deflated = false;

  void read(const Source& source, void* into) const {
    std::vector<std::byte> zeros(padding);
    if (padding > 0) source.read(offset - padding, zeros);
    require<FormatError>(zeros == std::vector<std::byte>(padding), "the file is damaged before {}",
                         name);
    const std::span contents(static_cast<std::byte*>(into), bytes);
    Checksum stated = 0;
    source.read(offset, contents);
    source.read(offset + bytes, std::as_writable_bytes(std::span(&stated, 1)));
    require<FormatError>(checksum(contents) == stated, "the file is damaged: {} fails its checksum",
                         name);
  }

  Array tensor(const Source& source, DType dtype, const Ints& shape) const {
    Array result(dtype, shape);
    if (!is_deflated) {
      read(source, result.view().data);
      return result;
    }
    std::vector<std::byte> stream(bytes);
    read(source, stream.data());
    const size_t wanted = result.view().extent().size();
    const std::vector<std::byte> elements = inflated(stream, wanted, size_of(dtype));
    require<FormatError>(elements.size() == wanted, "{} does not hold {}", name, result.type());
    std::ranges::copy(elements, result.view().data);
    return result;
  }
};

void check_magic(const Source& source) {
  require<FormatError>(source.size > 0, "the file is empty");
  std::string start(std::min<size_t>(source.size, kSavedMagic.size()), '\0');
  source.read(0, std::as_writable_bytes(std::span(start)));
  if (kSavedMagic.starts_with(start)) return;
  require<FormatError>(start != kCompiledMagic,
                       "this is a compiled model, which holds machine code: if you trust it, open "
                       "it with `load_compiled`");
  require<FormatError>(!start.starts_with("PK"),
                       "this is not an Afterglow model but a ZIP archive, such as PyTorch saves; "
                       "`afterglow compile` takes .pt2 and TorchScript files");
  fail<FormatError>("this is not an Afterglow model, or its first bytes are damaged");
}

void check_header_size(uint64_t bytes) {
  require(bytes <= kMostHeaderBytes, "its header is over the limit of {} bytes", kMostHeaderBytes);
}

/// The parser's own hook for this takes quadratic time.
void check_nesting(std::string_view text) {
  int depth = 0;
  bool is_in_string = false;
  for (size_t i = 0; i < text.size(); ++i) {
    const char c = text[i];
    if (c == '"') {
      is_in_string = !is_in_string;
    } else if (is_in_string) {
      i += c == '\\' ? 1 : 0;
    } else if (c == '[' || c == '{') {
      require(++depth <= kMostHeaderNesting, "its header is nested more than {} deep",
              kMostHeaderNesting);
    } else if (c == ']' || c == '}') {
      --depth;
    }
  }
}

/// The dtypes and ranks of some tensors, which do not depend on any size.
std::vector<std::pair<DType, int64_t>> kinds_of(std::span<const Value> values) {
  std::vector<std::pair<DType, int64_t>> kinds;
  for (const Value value : values) kinds.emplace_back(value.dtype(), value.rank());
  return kinds;
}

void check_function(const Function& function, const std::vector<Slot>& slots) {
  require(!function.variants.empty(), "function '{}' has no graph", function.name);
  const auto results_of = [](const graph::Graph& graph) {
    return std::span(graph.outputs()).subspan(graph.writes().inputs.size());
  };
  const graph::Graph& first = *function.variants[0];
  for (const auto& other : function.variants) {
    require(kinds_of(other->inputs()) == kinds_of(first.inputs()) &&
                kinds_of(results_of(*other)) == kinds_of(results_of(first)),
            "the dtypes or ranks of function '{}' differ between sizes", function.name);
  }
  const auto end_in = [&](std::span<const Value> values, const Ints& numbers) {
    const auto fits = [&](Value value, int64_t slot) {
      return value.dtype() == slots[slot].value.dtype() &&
             value.rank() == std::ssize(slots[slot].value.shape());
    };
    return numbers.size() <= values.size() &&
           std::ranges::equal(values.last(numbers.size()), numbers, fits);
  };
  const auto is_taken = [&](int64_t slot) { return std::ranges::count(function.state, slot) > 0; };
  require(end_in(first.inputs(), function.state) && end_in(results_of(first), function.replaced) &&
              std::ranges::all_of(function.replaced, is_taken),
          "function '{}' does not fit the state", function.name);
  require(function.result_names.empty() ||
              function.result_names.size() + function.replaced.size() == results_of(first).size(),
          "function '{}' does not have a name for each result", function.name);
}

class Reader {
 public:
  /// If the source has only a size, tensors cannot be fetched.
  explicit Reader(const Source& source) : source_(source) {}

  Model read() && {
    check_magic(source_);
    const Preamble preamble = read_preamble();
    return interpret(read_header(preamble), preamble.version);
  }

  void rehearse(std::string_view header, int64_t stored_bytes) && {
    check_header_size(header.size());
    next_section(sizeof(Preamble), "its preamble");
    next_section(stored_bytes, "its header");
    interpret(header, kFormatVersion);
  }

 private:
  Model interpret(std::string_view text, uint32_t version) {
    check_nesting(text);
    const json header = upgraded(json::parse(text), version);
    read_table(header);
    for (const json& origin : header.at("origins")) {
      origins_.push_back(
          std::make_shared<const Origin>(Origin{origin.at(0), origin.at(1), origin.at(2)}));
    }
    Model model{.winograd = header.at("winograd").get<bool>()};
    for (const json& slot : header.at("state")) model.state.push_back(read_slot(slot));
    for (const auto& [name, number] : header.value("attachments", json::object_t())) {
      const Section& section = sections_[position(number, sections_.size())];
      if (!source_.read) continue;
      require(!section.is_deflated, "an attachment is compressed");
      require(section.bytes <= kMostHeaderBytes && model.attachments.size() < kMostAttachments,
              "its attachments are too large");
      section.read(source_,
                   model.attachments.try_emplace(name, section.bytes, '\0').first->second.data());
    }
    std::set<std::string> names;
    for (const json& function : header.at("functions")) {
      model.functions.push_back(read_function(function, model.state));
      require(names.insert(model.functions.back().name).second, "two functions have one name");
    }
    require(!names.empty(), "it has no function");
    return model;
  }

  void read_table(const json& header) {
    const auto alignment = header.at("alignment").get<int64_t>();
    require(alignment == 1 || alignment == kSectionAlignment,
            "its tensors have an unknown alignment");
    const int64_t first = round_up(next_, alignment).value();
    for (const json& row : header.at("sections")) {
      const int64_t padding = round_up(next_, alignment).value() - next_;
      next_ += padding;
      require(row.at(0) == next_ - first && row.at(1).is_number_integer() && row.at(1) >= 0 &&
                  row.at(1) <= Range::kInfinity,
              "its table of tensors is not in order");
      sections_.push_back(next_section(row.at(1), fmt::format("tensor {}", sections_.size())));
      sections_.back().padding = padding;
      sections_.back().is_deflated = row.size() > 2;
      require(row.size() == 2 || row.at(2) == "deflated", "a tensor has an unknown compression");
    }
    require<FormatError>(next_ == source_.size, "the file is damaged: {} bytes follow the model",
                         source_.size - next_);
  }

  Slot read_slot(const json& slot) const {
    const std::optional<DType> dtype = parse_dtype(slot.at("dtype").get<std::string>());
    if (!dtype) fail("a tensor of its state has an unknown dtype");
    const auto shape = slot.at("shape").get<Ints>();
    graph::check_limits({*dtype, to_shape(shape)});
    const graph::Fetch fetch = tensor_at(slot.at("tensor"), {*dtype, to_shape(shape)});
    return {slot.at("name"),
            source_.read
                ? fetch()
                : Array::scalar(*dtype, 0).reshaped(Ints(shape.size(), 1)).broadcast_to(shape)};
  }

  Function read_function(const json& fields, const std::vector<Slot>& slots) const {
    const auto numbers_of = [&](const char* key) {
      Ints numbers;
      for (const json& number : fields.at(key))
        numbers.push_back(static_cast<int64_t>(position(number, slots.size())));
      require(std::set(numbers.begin(), numbers.end()).size() == numbers.size(),
              "a slot is listed twice");
      return numbers;
    };
    Function function{
        fields.at("name"),        {},
        numbers_of("state"),      numbers_of("replaced"),
        fields.at("description"), fields.value("result_names", std::vector<std::string>())};
    for (const json& variant : fields.at("variants"))
      function.variants.push_back(read_graph(variant));
    check_function(function, slots);
    return function;
  }

  static size_t position(const json& number, size_t count) {
    require(number.is_number_integer() && number >= 0 && number < count,
            "a position is out of range");
    return number.get<size_t>();
  }

  Section next_section(int64_t bytes, std::string name) {
    constexpr int64_t kChecksumBytes = sizeof(Checksum);
    require<FormatError>(bytes <= source_.size - next_ - kChecksumBytes,
                         "the file is truncated: it ends within {}, after {} bytes", name,
                         source_.size);
    return {std::exchange(next_, next_ + bytes + kChecksumBytes), bytes, std::move(name)};
  }

  graph::Fetch tensor_at(const json& number, const TensorType& type) const {
    const Section& section = sections_[position(number, sections_.size())];
    const int64_t bytes = byte_size(type).value();
    require(section.is_deflated ? section.bytes < bytes && bytes <= kMostInflatedBytes
                                : section.bytes == bytes,
            "{} does not hold {}", section.name, type);
    return [section, source = source_, dtype = type.dtype, shape = to_ints(type.shape)] {
      return section.tensor(source, dtype, shape);
    };
  }

  /// The version is read before any checksum, since a later one may lay those out otherwise.
  Preamble read_preamble() {
    const Section section = next_section(sizeof(Preamble), "its preamble");
    Preamble preamble{};
    source_.read(0, std::as_writable_bytes(std::span(&preamble, 1)));
    require<FormatError>(preamble.version <= kFormatVersion,
                         "the file has format version {}, and this Afterglow reads up to {}: it "
                         "was saved by a newer version, or is damaged",
                         preamble.version, kFormatVersion);
    section.read(source_, &preamble);
    require(preamble.version > 0, "there is no format version 0");
    return preamble;
  }

  std::string read_header(const Preamble& preamble) {
    check_header_size(preamble.header_bytes);
    const Section section = next_section(static_cast<int64_t>(preamble.header_bytes), "its header");
    std::string text(section.bytes, '\0');
    section.read(source_, text.data());
    if (!text.starts_with(kDeflatedStart)) return text;
    const std::vector<std::byte> plain =
        inflated(std::as_bytes(std::span(text)),
                 std::min<int64_t>(kMostHeaderBytes, section.bytes * kMostHeaderInflation));
    return {reinterpret_cast<const char*>(plain.data()), plain.size()};
  }

  std::shared_ptr<const graph::Graph> read_graph(const json& variant) const {
    size_t nodes = 0;
    size_t inputs = 0;
    size_t tensors = 0;
    const auto constant = [&](graph::Graph& graph, const TensorType& type) {
      const json& number = variant.at("tensors").at(tensors++);
      graph::Fetch fetch = tensor_at(number, type);
      if (graph::is_small(type) && source_.read) return graph.add_constant(fetch());
      return graph.add_deferred(type, std::move(fetch),
                                fmt::format("tensor {}", number.get<size_t>()));
    };
    const graph::Supplement supplement{
        .constant = constant,
        .origin =
            [&] {
              return origins_[position(variant.at("node_origins").at(nodes++), origins_.size())];
            },
        .input_name = [&] { return variant.at("input_names").at(inputs++).get<std::string>(); }};
    auto graph = std::make_shared<const graph::Graph>(
        graph::parse(variant.at("graph").get_ref<const std::string&>(), supplement));
    for (const Value node : graph->nodes()) check_node(node);
    return graph;
  }

  /// Loading computes what follows from constants, so a small file must not ask for much of that.
  void check_node(Value node) const {
    constexpr int64_t kFreeBytes = int64_t{1} << 32;
    constexpr int64_t kGrowth = 16;
    require(!is_lowered(node) && node->known != graph::Known::WithWeights,
            "{} has no place in a saved model", name_of(node));
    if (node->known != graph::Known::WhenCompiled || is_view(node)) return;
    const int64_t most = kFreeBytes + (kGrowth * source_.size);
    require(byte_size(node.type()).value() <= most,
            "a constant of {} is over this file's limit of {} bytes", node.type(), most);
  }

  const Source& source_;
  int64_t next_ = 0;
  std::vector<Section> sections_;
  std::vector<std::shared_ptr<const Origin>> origins_;
};

}  // namespace

void check_header(std::string_view text, int64_t stored_bytes, int64_t file_bytes) {
  const Source source{.size = file_bytes};
  Reader(source).rehearse(text, stored_bytes);
}

Model read_model(const Source& source) try {
  return Reader(source).read();
} catch (const FormatError&) {
  throw;
} catch (const Error& error) {
  fail<FormatError>("the file is not a valid model: {}", error.what());
} catch (const json::exception& error) {
  fail<FormatError>("the file's header is not valid: {}", error.what());
}

}  // namespace afterglow::storage

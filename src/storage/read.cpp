// Nothing in a file is trusted. Each length is held against the file's own before anything is
// allocated for it, and the graph's type rules keep kernels inside their buffers.
#include <nlohmann/json.hpp>

#include <algorithm>
#include <cstring>

#include "base/error.h"
#include "graph/text.h"
#include "storage/layout.h"
#include "storage/model.h"

namespace afterglow::storage {
namespace {

using graph::Value;
using nlohmann::json;

constexpr int64_t kMostHeaderBytes = int64_t{256} << 20;
constexpr int kMostHeaderNesting = 8;

/// Bytes that are followed by their checksum.
struct Section {
  int64_t offset;
  int64_t bytes;
  std::string name;

  void read(const Source& source, void* into) const {
    const std::span contents(static_cast<std::byte*>(into), bytes);
    Checksum stated = 0;
    source.read(offset, contents);
    source.read(offset + bytes, std::as_writable_bytes(std::span(&stated, 1)));
    require<FormatError>(checksum(contents) == stated, "the file is damaged: {} fails its checksum",
                         name);
  }
};

void check_magic(const Source& source) {
  require<FormatError>(source.size > 0, "the file is empty");
  std::string start(std::min<size_t>(source.size, kMagic.size()), '\0');
  source.read(0, std::as_writable_bytes(std::span(start)));
  if (kMagic.starts_with(start)) return;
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

class Reader {
 public:
  /// If the source has only a size, tensors cannot be fetched.
  explicit Reader(const Source& source) : source_(source) {}

  Model read() && {
    check_magic(source_);
    Model model = interpret(read_header(read_preamble()));
    for (const graph::Fetch& fetch : state_) model.state.push_back(fetch());
    return model;
  }

  void rehearse(std::string_view header) && {
    check_header_size(header.size());
    next_section(sizeof(Preamble), "its preamble");
    next_section(std::ssize(header), "its header");
    interpret(header);
  }

 private:
  /// All but the state.
  Model interpret(std::string_view text) {
    check_nesting(text);
    const json header = json::parse(text);
    Model model{.graph = read_graph(header),
                .winograd = header.at("winograd").get<bool>(),
                .description = header.at("description").get<std::string>()};
    const std::vector<Value>& inputs = model.graph->inputs();
    for (const json& number : header.at("written")) {
      const size_t input = position(number, inputs.size());
      const size_t output = model.written.size();
      require(output < model.graph->outputs().size() &&
                  model.graph->outputs()[output].type() == inputs[input].type(),
              "no output fits the input that it is written to");
      model.written.push_back(input);
    }
    for (size_t i = inputs.size() - position(header.at("state"), inputs.size() + 1);
         i < inputs.size(); ++i) {
      state_.push_back(next_tensor(inputs[i].type()));
    }
    require<FormatError>(next_ == source_.size, "the file is damaged: {} bytes follow the model",
                         source_.size - next_);
    return model;
  }

  static size_t position(const json& number, size_t count) {
    require(number.is_number_unsigned() && number.get<size_t>() < count,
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

  graph::Fetch next_tensor(const TensorType& type) {
    const Section section =
        next_section(byte_size(type).value(), fmt::format("tensor {} ({})", tensors_++, type));
    return [section, source = source_, dtype = type.dtype, shape = to_ints(type.shape)] {
      Array tensor(dtype, shape);
      section.read(source, tensor.view().data);
      return tensor;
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
    return text;
  }

  std::shared_ptr<const graph::Graph> read_graph(const json& header) {
    std::vector<std::shared_ptr<const graph::Origin>> origins;
    for (const json& origin : header.at("origins")) {
      origins.push_back(std::make_shared<const graph::Origin>(
          graph::Origin{origin.at(0), origin.at(1), origin.at(2)}));
    }
    size_t nodes = 0;
    size_t inputs = 0;
    const graph::Supplement supplement{
        .constant =
            [&](graph::Graph& graph, const TensorType& type) {
              graph::Fetch fetch = next_tensor(type);
              return graph::is_small(type) && source_.read
                         ? graph.add_constant(fetch())
                         : graph.add_deferred(type, std::move(fetch));
            },
        .origin =
            [&] {
              return origins[position(header.at("node_origins").at(nodes++), origins.size())];
            },
        .input_name = [&] { return header.at("input_names").at(inputs++).get<std::string>(); }};
    auto graph = std::make_shared<const graph::Graph>(
        graph::parse(header.at("graph").get_ref<const std::string&>(), supplement));
    for (const Value node : graph->nodes()) check_node(node);
    return graph;
  }

  /// Loading computes what follows from constants, so a small file must not ask for much of that.
  void check_node(Value node) const {
    constexpr int64_t kFreeBytes = int64_t{1} << 32;
    constexpr int64_t kGrowth = 16;
    require(!is_packed(node->op) && node->known != graph::Known::WithWeights,
            "{} has no place in a saved model", name_of(node));
    if (node->known != graph::Known::WhenCompiled || is_view(node)) return;
    const int64_t most = kFreeBytes + (kGrowth * source_.size);
    require(byte_size(node.type()).value() <= most,
            "a constant of {} is over this file's limit of {} bytes", node.type(), most);
  }

  const Source& source_;
  int64_t next_ = 0;
  int64_t tensors_ = 0;
  std::vector<graph::Fetch> state_;
};

}  // namespace

void check_header(std::string_view text, int64_t file_bytes) {
  const Source source{.size = file_bytes};
  Reader(source).rehearse(text);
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

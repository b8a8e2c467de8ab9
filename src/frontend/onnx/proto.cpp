// Nothing in a file is trusted. The numbers in the switches are those of onnx.proto's fields.
#include "frontend/onnx/proto.h"

#include <ranges>
#include <set>

#include "base/buffer.h"
#include "base/interrupt.h"
#include "frontend/onnx/element_types.h"
#include "frontend/onnx/order.h"
#include "frontend/onnx/tensors.h"

namespace afterglow::onnx {
namespace {

constexpr int64_t kMostBytes = int64_t{1} << 31;  // of any protobuf message
/// A message of two bytes takes hundreds in memory.
constexpr int64_t kMostMessages = 4'000'000;

std::string function_key(const NodeProto& node) {
  return fmt::format("{} {}", node.qualified_type(), node.overload);
}

std::string domain_in(Message& message) {
  const std::string domain = text_in(message);
  return domain == "ai.onnx" ? "" : domain;
}

void add_opset(Message message, Opsets& opsets) {
  std::pair<std::string, int64_t> opset;
  while (message.next()) {
    switch (message.tag()) {
      case 1: opset.first = domain_in(message); break;
      case 2: opset.second = integer_in(message); break;
      default: message.skip();
    }
  }
  opsets[opset.first] = std::max(opsets[opset.first], opset.second);
}

Dimension read_dimension(Message message) {
  Dimension dimension;
  while (message.next()) {
    switch (message.tag()) {
      case 1: dimension.size = integer_in(message); break;
      case 2: dimension.name = text_in(message); break;
      default: message.skip();
    }
  }
  if (dimension.size < 0) dimension.size.reset();  // as some exporters spell "unknown"
  return dimension;
}

void read_tensor_type(Message message, ValueInfoProto& info) {
  while (message.next()) {
    if (message.tag() == 1) {
      info.element_type = integer_in(message);
    } else if (message.tag() == 2) {
      std::vector<Dimension>& shape = info.shape.emplace();
      for (Message axes = message_in(message); axes.next(1);) {
        require<FormatError>(shape.size() < kMostAxes, "a type has more than {} dimensions",
                             kMostAxes);
        shape.push_back(read_dimension(message_in(axes)));
      }
    } else {
      message.skip();
    }
  }
}

void read_type(Message message, ValueInfoProto& info) {
  const auto read_contained = [&](const char* container, int field) {
    info.containers.emplace_back(container);
    require<FormatError>(info.containers.size() <= kMostNesting,
                         "a type is nested more than {} deep", kMostNesting);
    if (Message inner = message_in(message); inner.next(field)) read_type(message_in(inner), info);
  };
  while (message.next()) {
    switch (message.tag()) {
      case 1: read_tensor_type(message_in(message), info); break;
      case 4: read_contained("seq", 1); break;
      case 5: read_contained("map", 2); break;
      case 9: read_contained("optional", 1); break;
      default: message.skip();
    }
  }
}

/// An initializer may be listed as an input too, and before IR version 4 it had to be.
void drop_initialized_inputs(GraphProto& graph) {
  std::set<std::string_view> names;
  for (const TensorProto& tensor : graph.initializers) names.insert(tensor.name);
  std::erase_if(graph.inputs,
                [&](const ValueInfoProto& input) { return names.contains(input.name); });
}

class Reader {
 public:
  explicit Reader(TensorReader tensors) : tensors_(std::move(tensors)) {}

  ModelProto model(Message message) {
    ModelProto model;
    bool has_graph = false;
    while (message.next()) {
      switch (message.tag()) {
        case 2: model.producer = text_in(message); break;
        case 4: model.domain = text_in(message); break;
        case 5: model.version = integer_in(message); break;
        case 6: model.description = text_in(message); break;
        case 7:
          model.graph = graph(message_in(message), 0);
          has_graph = true;
          break;
        case 8: add_opset(counted(message), model.opsets); break;
        case 14: model.metadata.insert(entry_in(message)); break;
        case 25: model.functions.insert(function(counted(message))); break;
        default: message.skip();
      }
    }
    require<FormatError>(has_graph && !model.opsets.empty(),
                         "the file is truncated, or no ONNX model: it has no {}",
                         has_graph ? "opset" : "graph");
    require<FormatError>(model.graph.captures.empty(), "nothing defines '{}'",
                         fmt::join(model.graph.captures | std::views::take(1), ""));
    require<FormatError>(!model.graph.outputs.empty(), "its graph has no output");
    return model;
  }

 private:
  Message counted(Message& message) {
    count();
    return message_in(message);
  }
  std::string counted_text(Message& message) {
    count();
    return text_in(message);
  }
  void count() {
    check_interrupt_at(messages_);
    require<FormatError>(++messages_ <= kMostMessages,
                         "it has more than {} nodes, attributes, tensors and names", kMostMessages);
  }

  static ValueInfoProto value_info(Message message) {
    ValueInfoProto info;
    while (message.next()) {
      switch (message.tag()) {
        case 1: info.name = text_in(message); break;
        case 2: read_type(message_in(message), info); break;
        default: message.skip();
      }
    }
    return info;
  }

  AttributeProto attribute(Message message, int depth) {
    AttributeProto attribute;
    int64_t type = 0;
    while (message.next()) {
      switch (message.tag()) {
        case 1: attribute.name = text_in(message); break;
        case 2:
        case 7: append_floats(message, attribute.numbers); break;
        case 3:
        case 8: append_integers(message, attribute.integers); break;
        case 4:
        case 9: attribute.texts.push_back(counted_text(message)); break;
        case 5: attribute.tensor = tensors_.read(message_in(message)); break;
        case 6:
          attribute.graph = std::make_shared<GraphProto>(graph(message_in(message), depth + 1));
          break;
        case 20: type = integer_in(message); break;
        case 21: attribute.reference = text_in(message); break;
        default: message.skip();
      }
    }
    // A writer that follows proto3 leaves out a zero, and an empty string.
    if (type == 1 && attribute.numbers.empty()) attribute.numbers = {0};
    if (type == 2 && attribute.integers.empty()) attribute.integers = {0};
    if (type == 3 && attribute.texts.empty()) attribute.texts = {""};
    return attribute;
  }

  NodeProto node(Message message, int depth) {
    NodeProto node;
    while (message.next()) {
      switch (message.tag()) {
        case 1: node.inputs.push_back(counted_text(message)); break;
        case 2: node.outputs.push_back(counted_text(message)); break;
        case 3: node.name = text_in(message); break;
        case 4: node.op_type = text_in(message); break;
        case 5: node.attributes.push_back(attribute(counted(message), depth)); break;
        case 7: node.domain = domain_in(message); break;
        case 8: node.overload = text_in(message); break;
        default: message.skip();
      }
    }
    return node;
  }

  GraphProto graph(Message message, int depth) {
    require<FormatError>(depth <= kMostNesting, "its graphs are nested more than {} deep",
                         kMostNesting);
    GraphProto graph;
    while (message.next()) {
      switch (message.tag()) {
        case 1: graph.nodes.push_back(node(counted(message), depth)); break;
        case 2: graph.name = text_in(message); break;
        case 5: graph.initializers.push_back(tensors_.read(counted(message))); break;
        case 10: graph.description = text_in(message); break;
        case 11: graph.inputs.push_back(value_info(counted(message))); break;
        case 12: graph.outputs.push_back(value_info(counted(message))); break;
        case 15: fail<UnsupportedError>("sparse initializers are not supported");
        default: message.skip();
      }
    }
    drop_initialized_inputs(graph);
    put_in_order(graph);
    return graph;
  }

  std::pair<std::string, FunctionProto> function(Message message) {
    FunctionProto function;
    GraphProto& body = function.body;
    NodeProto call;
    while (message.next()) {
      switch (message.tag()) {
        case 1: body.name = call.op_type = text_in(message); break;
        case 4: body.inputs.push_back({counted_text(message)}); break;
        case 5: body.outputs.push_back({counted_text(message)}); break;
        case 7: body.nodes.push_back(node(counted(message), 0)); break;
        case 9: add_opset(counted(message), function.opsets); break;
        case 10: call.domain = domain_in(message); break;
        case 11: function.defaults.push_back(attribute(counted(message), 0)); break;
        case 13: call.overload = text_in(message); break;
        default: message.skip();
      }
    }
    put_in_order(body);
    return {function_key(call), std::move(function)};
  }

  TensorReader tensors_;
  int64_t messages_ = 0;
};

std::string start_of(const storage::Source& source) {
  constexpr int64_t kEnough = 32;
  std::string start(std::min(source.size, kEnough), '\0');
  source.read(0, std::as_writable_bytes(std::span(start)));
  return start;
}

/// What people are likeliest to have in place of a model.
std::string_view kind_of_file(std::string_view start) {
  if (start.empty()) return "the file is empty";
  if (start.starts_with(kSavedMagic)) return "this is a saved Afterglow model, which `load` takes";
  if (start.starts_with(kCompiledMagic))
    return "this is a compiled Afterglow model, which `load_compiled` takes";
  if (start.starts_with("PK"))
    return "this is not an ONNX model but a ZIP archive, such as PyTorch saves";
  if (start.starts_with("version https://git-lfs"))
    return "this is not an ONNX model but a Git LFS pointer to one: run `git lfs pull`";
  if (start.find("ORTM") == 4) return "this is in ONNX Runtime's own format, and not in ONNX's";
  return "this is not an ONNX model in binary form, or its first bytes are damaged";
}

}  // namespace

std::string ValueInfoProto::type_name() const {
  std::string text = fmt::format("tensor({})", element_type_name(element_type));
  for (const std::string& container : containers | std::views::reverse)
    text = fmt::format("{}({})", container, text);
  return text;
}

std::string NodeProto::qualified_type() const {
  return domain.empty() ? op_type : fmt::format("{}::{}", domain, op_type);
}

const FunctionProto* ModelProto::function_for(const NodeProto& node) const {
  if (functions.empty()) return nullptr;
  const auto found = functions.find(function_key(node));
  return found == functions.end() ? nullptr : &found->second;
}

// Fields are written in the order of their numbers, and the first is the IR's version.
bool is_model(const storage::Source& source) { return start_of(source).starts_with('\x08'); }

ModelProto read_model(const storage::Source& source, const std::filesystem::path& path) {
  require<FormatError>(is_model(source), "{}", kind_of_file(start_of(source)));
  require<FormatError>(
      source.size <= kMostBytes,
      "the file is over ONNX's limit of 2 GiB, beyond which data must be external");
  const Buffer buffer = allocate(source.size);
  source.read(0, {buffer.get(), static_cast<size_t>(source.size)});
  const auto* contents = reinterpret_cast<const char*>(buffer.get());
  try {
    return Reader({source, contents, path}).model({contents, static_cast<size_t>(source.size)});
  } catch (const protozero::end_of_buffer_exception&) {
    fail<FormatError>("the file is truncated or damaged: a field ends after what contains it");
  } catch (const protozero::exception& error) {
    fail<FormatError>("the file is damaged, or no ONNX model: {}", error.what());
  }
}

}  // namespace afterglow::onnx

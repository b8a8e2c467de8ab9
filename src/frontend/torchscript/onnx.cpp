#include "frontend/torchscript/onnx.h"

#include <caffe2/serialize/inline_container.h>

#include <unordered_map>

namespace afterglow::torchscript {
namespace {

using graph::Value;

/// TensorProto.DataType
int onnx_type(DType dtype) {
  switch (dtype) {
    case DType::F32: return 1;
    case DType::U8: return 2;
    case DType::I8: return 3;
    case DType::I16: return 5;
    case DType::I32: return 6;
    case DType::I64: return 7;
    case DType::Bool: return 9;
    case DType::F16: return 10;
    case DType::F64: return 11;
    case DType::BF16: return 16;
  }
  unreachable();
}

std::string bytes_of(const TensorView& view) {
  std::string bytes(view.numel() * size_of(view.dtype), '\0');
  copy(view, {view.dtype, reinterpret_cast<std::byte*>(bytes.data()), view.shape,
              contiguous_strides(view.shape)});
  return bytes;
}

std::string value_info(std::string_view field, const std::string& name, const TensorType& type) {
  std::string dims;
  for (const Expr& size : type.shape) dims += fmt::format("dim {{ dim_value: {} }} ", size);
  return fmt::format(
      "  {} {{ name: \"{}\" type {{ tensor_type {{ elem_type: {} shape {{ {}}} }} }} }}\n", field,
      name, onnx_type(type.dtype), dims);
}

std::string initializer(const std::string& name, const Array& data) {
  std::string escaped;
  for (const char byte : bytes_of(data.view())) {
    fmt::format_to(std::back_inserter(escaped), "\\{:03o}", static_cast<unsigned char>(byte));
  }
  return fmt::format("  initializer {{ name: \"{}\" dims: {} data_type: {} raw_data: \"{}\" }}\n",
                     name, data.shape(), onnx_type(data.dtype()), escaped);
}

std::string varint(uint64_t value) {
  std::string bytes;
  for (; value >= 0x80; value >>= 7U) bytes += static_cast<char>(value | 0x80U);
  return bytes + static_cast<char>(value);
}

std::string field(uint64_t number, uint64_t value) { return varint(number << 3U) + varint(value); }
std::string field(uint64_t number, const std::string& bytes) {
  return varint((number << 3U) | 2U) + varint(bytes.size()) + bytes;
}

}  // namespace

std::string onnx_model_text(const graph::Graph& graph) {
  std::string text =
      "ir_version: 7\nproducer_name: \"afterglow\"\nopset_import { version: 9 }\n"
      "opset_import { domain: \"afterglow\" version: 1 }\ngraph {\n  name: \"glow\"\n";
  std::unordered_map<Value, std::string> names;
  for (const Value node : graph.nodes()) {
    const std::string name = fmt::format("v{}", names.size());
    names.emplace(node, name);
    if (category(node->op) == graph::Category::Source) {
      text += node.is(graph::Op::Input) ? value_info("input", name, node.type())
                                        : initializer(name, node->data);
      continue;
    }
    text += fmt::format(R"(  node {{ op_type: "{}" domain: "afterglow" output: "{}")",
                        name_of(node), name);
    for (const Value operand : node->operands)
      text += fmt::format(R"( input: "{}")", names.at(operand));
    graph::for_each_attribute([&](std::string_view key, auto member) {
      if (node->attributes.*member == graph::Attributes().*member) return;
      text += fmt::format(R"( attribute {{ name: "{}" type: STRING s: "{}" }})", key,
                          node->attributes.*member);
    });
    text += " }\n";
  }
  for (const Value output : graph.outputs())
    text += value_info("output", names.at(output), output.type());
  return text + "}\n";
}

void write_zipped_model(const std::string& path, std::string_view text) {
  caffe2::serialize::PyTorchStreamWriter zip(path);
  zip.writeRecord("model.onnxtxt", text.data(), text.size(), /*compress=*/true);
  zip.writeEndOfFile();
}

std::string onnx_tensors(const Tensors& tensors) {
  enum Field : uint8_t { kDims = 1, kDataType = 2, kInitializer = 5, kName = 8, kRawData = 9 };
  std::string message;
  for (size_t i = 0; i < tensors.size(); ++i) {
    const TensorView view = view_of(tensors[i]);
    std::string tensor;
    for (const int64_t size : view.shape) tensor += field(kDims, size);
    tensor += field(kDataType, onnx_type(view.dtype)) + field(kName, fmt::to_string(i)) +
              field(kRawData, bytes_of(view));
    message += field(kInitializer, tensor);
  }
  return message;
}

}  // namespace afterglow::torchscript

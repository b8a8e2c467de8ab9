#include "frontend/torchscript/onnx.h"

#include <caffe2/serialize/inline_container.h>

#include <unordered_map>

#include "frontend/onnx/element_types.h"
#include "frontend/onnx/write.h"

namespace afterglow::torchscript {
namespace {

using graph::Value;

std::string value_info(std::string_view field, const std::string& name, const TensorType& type) {
  std::string dims;
  for (const Expr& size : type.shape) dims += fmt::format("dim {{ dim_value: {} }} ", size);
  return fmt::format(
      "  {} {{ name: \"{}\" type {{ tensor_type {{ elem_type: {} shape {{ {}}} }} }} }}\n", field,
      name, onnx::element_type_of(type.dtype), dims);
}

std::string initializer(const std::string& name, const Array& data) {
  std::string escaped;
  for (const char byte : onnx::raw_data(data.view())) {
    fmt::format_to(std::back_inserter(escaped), "\\{:03o}", static_cast<unsigned char>(byte));
  }
  return fmt::format("  initializer {{ name: \"{}\" dims: {} data_type: {} raw_data: \"{}\" }}\n",
                     name, data.shape(), onnx::element_type_of(data.dtype()), escaped);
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
  std::vector<TensorView> views;
  for (const auto& tensor : tensors) views.push_back(view_of(tensor));
  return onnx::write_tensors(views);
}

}  // namespace afterglow::torchscript

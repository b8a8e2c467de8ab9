// torch_glow._glow. It is apart from the rest so that a C++ program can use that without Python.
// It uses PyTorch's pybind11, which is what knows torch.Graph.
#include <pybind11/stl.h>
#include <torch/csrc/Exceptions.h>
#include <torch/csrc/jit/python/pybind.h>

#include "frontend/torchscript/fused_group.h"
#include "frontend/torchscript/fuser.h"
#include "frontend/torchscript/rewrites.h"

namespace afterglow::torchscript {
namespace {

using GraphRef = std::shared_ptr<jit::Graph>;
using Kinds = std::set<std::string>;

/// Imports a graph of tensors and throws the result away.
void infer_shapes(const GraphRef& graph, const std::vector<at::Tensor>& tensors) {
  const auto inputs = graph->inputs();
  const size_t first = !inputs.empty() && inputs[0]->type()->is_module() ? 1 : 0;
  require(first + tensors.size() == inputs.size(), "the graph takes {} tensors, but got {}",
          inputs.size() - first, tensors.size());
  GraphImport source;
  std::vector<c10::IValue> arguments(first);
  for (const at::Tensor& tensor : tensors) {
    const std::string name = inputs[arguments.size()]->debugName();
    arguments.push_back(source.input(name, TensorSpec::of(tensor, name)));
  }
  const GraphRef plain = graph->copy();
  unfuse(*plain);
  source.run(*plain, arguments);
}

void retype_reads(jit::Block* block, const c10::ClassTypePtr& owner, const std::string& name) {
  for (jit::Node* node : block->nodes()) {
    for (jit::Block* inner : node->blocks()) retype_reads(inner, owner, name);
    if (node->kind() == c10::prim::GetAttr && node->input()->type() == owner &&
        node->s(c10::attr::name) == name) {
      node->output()->setType(owner->getAttribute(name));
    }
  }
}

/// A copy of `module`, sharing its tensors, with another submodule at `path`. Scripted modules of
/// one class share their type, so each module along the path gets a type of its own.
jit::Module with_submodule(const jit::Module& module, const std::vector<std::string>& path,
                           const jit::Module& replacement) {
  jit::Module root = module.clone(/*inplace=*/true);
  std::vector<jit::Module> chain{root};
  for (const std::string& name : path) {
    jit::Module& parent = chain.back();
    const jit::Module child = chain.size() == path.size()
                                  ? replacement
                                  : parent.attr(name).toModule().clone(/*inplace=*/true);
    parent.type()->unsafeChangeAttributeType(name, child.type());
    parent.setattr(name, child._ivalue());
    for (const jit::Module& above : chain) {
      for (const jit::Method& method : above.get_methods())
        retype_reads(method.graph()->block(), parent.type(), name);
    }
    chain.push_back(child);
  }
  return root;
}

/// A trace may give two parameters one name, and PyTorch's wrapper around a back end would then
/// pass the second argument for both.
jit::Module with_distinct_parameters(const jit::Module& module) {
  jit::Module copy = module.clone(/*inplace=*/true);
  for (const jit::Method& method : copy.get_methods()) {
    const c10::FunctionSchema schema = method.function().getSchema();
    std::vector<c10::Argument> arguments;
    Kinds taken{"typed_inputs"};  // a variable of that wrapper
    for (const c10::Argument& given : schema.arguments()) {
      std::string name = given.name();
      while (!taken.insert(name).second) name += fmt::to_string(arguments.size());
      arguments.emplace_back(name, given.type(), given.N(), given.default_value(),
                             given.kwarg_only());
    }
    method.function().setSchema(schema.cloneWithArguments(std::move(arguments)));
  }
  return copy;
}

void bind_settings(py::module_& module) {
  py::class_<FuserOptions>(module, "FuserOptions")
      .def_readwrite("blocklist", &FuserOptions::blocklist)
      .def_readwrite("start_index", &FuserOptions::start_index)
      .def_readwrite("end_index", &FuserOptions::end_index)
      .def_readwrite("min_group_size", &FuserOptions::min_group_size)
      .def_readwrite("max_merge_size", &FuserOptions::max_merge_size)
      .def_readwrite("remove_mutation", &FuserOptions::remove_mutation)
      .def_readwrite("print_node_indices", &FuserOptions::print_node_indices)
      .def_readwrite("dump_operator_inventory", &FuserOptions::dump_operator_inventory);
  py::class_<Settings>(module, "Settings")
      .def_readwrite("fusion_pass", &Settings::fusion_pass)
      .def_readwrite("fuser", &Settings::fuser)
      .def_readwrite("backend", &Settings::backend)
      .def_readwrite("convert_to_fp16", &Settings::convert_to_fp16)
      .def_readwrite("clip_fp16", &Settings::clip_fp16)
      .def_readwrite("skip_bias_conversion", &Settings::skip_bias_conversion)
      .def_readwrite("lazy_compile", &Settings::lazy_compile)
      .def_readwrite("randomize_constants", &Settings::randomize_constants)
      .def_readwrite("compare_with_pytorch", &Settings::compare_with_pytorch)
      .def_readwrite("dump_imported_graph", &Settings::dump_imported_graph)
      .def_readwrite("dump_final_graph", &Settings::dump_final_graph)
      .def_readwrite("tracing", &Settings::tracing)
      .def_readwrite("kernel_tracing", &Settings::kernel_tracing)
      .def_readwrite("traces_per_dump", &Settings::traces_per_dump)
      .def_readwrite("write_to_onnx", &Settings::write_to_onnx)
      .def_readwrite("onnx_zip_mode", &Settings::onnx_zip_mode)
      .def_readwrite("write_without_randomize", &Settings::write_without_randomize)
      .def_readwrite("onnx_prefix", &Settings::onnx_prefix);
  module.def("current_settings", current_settings);
  module.def("set_settings", set_settings);
}

void bind_graph_functions(py::module_& module) {
  module.def("fuse", [](GraphRef graph, const std::optional<Kinds>& kinds) {
    fuse(graph, current_settings().fuser, kinds);
  });
  module.def("fuse_known_patterns", [](const GraphRef& graph, const Kinds& blocklist) {
    fuse_known_patterns(*graph, [&](const jit::Node* node) {
      return !blocklist.contains(std::string(kind_of(node)));
    });
  });
  module.def("fuse_branched_linear", [](const GraphRef& graph) {
    fuse_branched_linear(*graph, [](const jit::Node*) { return true; });
  });
  module.def("remove_exceptions", [](const GraphRef& graph) { remove_exceptions(graph->block()); });
  module.def("is_supported", [](jit::Node* node) { return is_supported(node); });
  module.def("with_submodule", with_submodule);
  module.def("with_distinct_parameters", with_distinct_parameters);
  module.def("infer_shapes", infer_shapes);
  module.def("group_statistics", [] {
    const auto [compilations, compiled_runs, pytorch_runs] = group_statistics();
    return std::tuple(compilations, compiled_runs, pytorch_runs);
  });
}

}  // namespace
}  // namespace afterglow::torchscript

PYBIND11_MODULE(_glow, module) {
  using namespace afterglow::torchscript;
  py::register_local_exception<afterglow::IndexError>(module, "DimensionError", PyExc_IndexError);
  bind_settings(module);
  bind_graph_functions(module);
}

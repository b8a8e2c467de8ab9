// Hands the operators of a TorchScript graph to the compiler's operator library.
//
// It runs the graph once, abstractly. A tensor that will be known only at run time is a stand-in
// with the right shape and dtype and no elements. Everything else (sizes, lists, attributes,
// branches and loops on those) is evaluated by TorchScript's own operators, and leaves no trace.
#pragma once

#include <unordered_map>

#include "frontend/aten/importer.h"
#include "frontend/torchscript/nodes.h"
#include "frontend/torchscript/tensors.h"
#include "frontend/torchscript/watch.h"

namespace afterglow::torchscript {

/// An operator such as transpose_, which the graph applied to one of its inputs.
struct InputReshape {
  size_t input;
  jit::Operation operation;
  jit::Stack arguments;  // the first stands for the input
};

struct ImportedGraph {
  aten::Imported imported;
  std::vector<TensorSpec> outputs;  // of the imported graph
  std::vector<InputReshape> reshapes;
  /// What its operators have taken: the biases of linear layers, and all else.
  std::vector<graph::Value> biases;
  std::vector<graph::Value> operands;
};

class GraphImport {
 public:
  /// Everything mutable that gets compiled in is added to `watch`, if there is one.
  explicit GraphImport(Watch* watch = nullptr);

  /// A stand-in for the next input of the compiled code. Any real tensor is taken for a weight.
  c10::IValue input(const std::string& name, const TensorSpec& spec);

  /// Throws UnsupportedError with every operator that we lack, as far as it can tell.
  std::vector<c10::IValue> run(jit::Graph& graph, const std::vector<c10::IValue>& arguments);

  /// Applies one operator of the library.
  std::vector<c10::IValue> call(const c10::FunctionSchema& schema,
                                const std::vector<c10::IValue>& inputs, Origin origin = {});

  /// Ends the import. The graph shares the weights with PyTorch until it is compiled.
  ImportedGraph finish(const std::vector<at::Tensor>& results);

 private:
  using Values = std::vector<c10::IValue>;

  struct Known {
    at::Tensor keeps_alive;
    aten::Tensor tensor;
    bool is_stand_in;
  };

  Values run_block(jit::Block* block, const Values& arguments);
  Values run_node(jit::Node* node, Values inputs);
  Values run_loop(jit::Node* node, Values inputs);
  Values run_operator(jit::Node* node, Values inputs);
  Values call_library(jit::Node* node, const Values& inputs);
  void reshape_input(jit::Node* node, size_t input, const Values& arguments);
  c10::IValue get_attribute(const jit::Node* node, const c10::IValue& owner);

  aten::Argument apply(std::string_view name, std::span<const aten::NamedArgument> arguments,
                       Origin origin);
  bool has_stand_in(const c10::IValue& value) const;
  aten::Tensor to_tensor(const at::Tensor& tensor);
  aten::Argument to_argument(const c10::IValue& value);
  c10::IValue from_argument(const aten::Argument& result);
  at::Tensor stand_in_for(const aten::Tensor& tensor);

  Watch* watch_;
  aten::Importer importer_;
  std::unordered_map<const jit::Value*, c10::IValue> values_;
  std::unordered_map<const c10::TensorImpl*, Known> known_;
  Tensors inputs_;
  std::vector<InputReshape> reshapes_;
  std::vector<graph::Value> biases_;
  std::vector<graph::Value> operands_;
};

}  // namespace afterglow::torchscript

// PyTorch has dropped Caffe2's operators. Called eagerly, each is a graph of one node, interpreted.
#include <torch/csrc/autograd/autograd_not_implemented_fallback.h>
#include <torch/library.h>

#include "frontend/torchscript/compiled_graph.h"

namespace afterglow::torchscript {
namespace {

void interpret(const c10::OperatorHandle& op, jit::Stack* stack) {
  const c10::FunctionSchema& schema = op.schema();
  std::vector<c10::IValue> arguments = jit::pop(*stack, schema.arguments().size());
  GraphImport source;
  Tensors inputs;
  for (size_t i = 0; i < arguments.size(); ++i) {
    if (!arguments[i].isTensor()) continue;
    const std::string& name = schema.arguments()[i].name();
    arguments[i] =
        source.input(name, TensorSpec::of(inputs.emplace_back(arguments[i].toTensor()), name));
  }
  with_torch_errors([&] {
    const CompiledGraph code(source.finish(tensors_of(source.call(schema, arguments))),
                             {"Interpreter"}, {});
    for (at::Tensor& result : code.run(inputs)) stack->emplace_back(std::move(result));
  });
}

constexpr const char* kRoiAlignArguments =
    "(Tensor features, Tensor rois, str order, float spatial_scale, int pooled_h, int pooled_w, "
    "int sampling_ratio, bool aligned) -> Tensor";

}  // namespace

TORCH_LIBRARY_FRAGMENT(_caffe2, library) {
  const auto define = [&](const char* name, std::string_view signature) {
    library.def(fmt::format("{}{}", name, signature).c_str());
    library.impl(name, c10::DispatchKey::CPU,
                 torch::CppFunction::makeFromBoxedFunction<&interpret>());
    library.impl(name, c10::DispatchKey::Autograd,
                 torch::autograd::autogradNotImplementedFallback());
  };
  define("BatchPermutation", "(Tensor X, Tensor indices) -> Tensor");
  define("RoIAlign", kRoiAlignArguments);
  define("RoIAlignRotated", kRoiAlignArguments);
  define("BBoxTransform",
         "(Tensor rois, Tensor deltas, Tensor im_info, float[] weights, bool apply_scale, bool "
         "rotated, "
         "bool angle_bound_on, int angle_bound_lo, int angle_bound_hi, float clip_angle_thresh, "
         "bool legacy_plus_one) -> (Tensor, Tensor)");
}

}  // namespace afterglow::torchscript

#include "frontend/torchscript/fused_group.h"

#include <ATen/autocast_mode.h>
#include <torch/csrc/jit/runtime/custom_operator.h>
#include <torch/csrc/jit/runtime/interpreter.h>

#include <atomic>

#include "frontend/torchscript/bounded_cache.h"
#include "frontend/torchscript/fuser.h"
#include "frontend/torchscript/rewrites.h"

namespace afterglow::torchscript {
namespace {

using c10::IValue;

std::atomic<int64_t> compilations = 0;
std::atomic<int64_t> compiled_runs = 0;
std::atomic<int64_t> pytorch_runs = 0;

const c10::Symbol kBackend = c10::Symbol::attr("backend");
const c10::Symbol kHalfRounding = c10::Symbol::attr("half_rounding");

bool is_data(const IValue& value) {
  return value.isTensor() && value.toTensor().defined() && !is_boxed_number(value);
}

/// `value`, with each tensor in it, or in its lists, replaced.
IValue with_tensors(const IValue& value, const std::function<IValue(const at::Tensor&)>& replace) {
  if (is_data(value)) return replace(value.toTensor());
  if (!value.isList()) return value;
  c10::impl::GenericList items(value.toList().elementType());
  for (const IValue& item : value.toListRef()) items.push_back(with_tensors(item, replace));
  return items;
}

jit::Stack with_tensors(const jit::Stack& arguments,
                        const std::function<IValue(const at::Tensor&)>& replace) {
  jit::Stack result;
  for (const IValue& argument : arguments) result.push_back(with_tensors(argument, replace));
  return result;
}

struct Specialization {
  std::vector<TensorSpec> tensors;
  std::string others;  // which are compiled in

  void add(const IValue& value) {
    if (is_data(value)) {
      tensors.push_back(TensorSpec::of(value.toTensor(), "input"));
      others += "T,";
    } else if (value.isList()) {
      others += '[';
      for (const IValue& item : value.toListRef()) add(item);
      others += ']';
    } else {
      others += fmt::format(
          "{},", digest_of(is_boxed_number(value) ? IValue(value.toTensor().item()) : value));
    }
  }

  bool operator==(const Specialization&) const = default;
};

struct Variant {
  std::optional<CompiledGraph> code;  // none if PyTorch has to run it
  Watch watch;
  bool needs_autograd = false;  // it is worth compiling once that is over

  int64_t bytes() const { return code ? code->bytes() : 0; }
};

class FusedGroup {
 public:
  explicit FusedGroup(const jit::Node* node)
      : graph_(plain_graph(node)), in_pytorch_(graph_, "FusionGroup") {
    if (node->hasAttribute(kBackend)) {
      const Ints& half = node->is(kHalfRounding);
      pinned_ = {node->s(kBackend), {half.at(0) != 0, half.at(1) != 0, half.at(2) != 0}};
    }
  }

  void run(jit::Stack& stack) {
    const jit::Stack arguments = jit::last(stack, graph_->inputs().size()).vec();
    if (const auto results = try_compiled(arguments)) {
      ++compiled_runs;
      jit::drop(stack, arguments.size());
      stack.insert(stack.end(), results->begin(), results->end());
    } else {
      ++pytorch_runs;
      jit::InterpreterState(in_pytorch_).run(stack);
    }
  }

 private:
  static std::shared_ptr<jit::Graph> plain_graph(const jit::Node* node) {
    std::shared_ptr<jit::Graph> graph = node->g(c10::attr::Subgraph)->copy();
    undo_rewrites(*graph);
    return graph;
  }

  std::optional<Tensors> try_compiled(const jit::Stack& arguments) try {
    const bool records = at::GradMode::is_enabled();
    bool needs_pytorch = at::autocast::is_autocast_enabled(c10::kCPU) || is_being_traced();
    Tensors inputs;
    with_tensors(arguments, [&](const at::Tensor& tensor) {
      needs_pytorch =
          needs_pytorch || (records && tensor.requires_grad()) || tensor._fw_grad(0).defined();
      return inputs.emplace_back(tensor);
    });
    if (needs_pytorch) return std::nullopt;

    Specialization signature;
    for (const IValue& argument : arguments) signature.add(argument);
    const auto needs_autograd = [&](const Variant& v) {
      return records && v.watch.requires_grad();
    };
    const auto variant = cache_.get(
        signature, [&] { return compile(arguments, records); },
        [&](const Variant& v) {
          return !needs_autograd(v) && (v.needs_autograd || v.watch.has_changed());
        });
    if (!variant->code || needs_autograd(*variant)) return std::nullopt;
    return variant->code->run(inputs,
                              [&](const Tensors& copies) { return reference(arguments, copies); });
  } catch (const InputError&) {
    return std::nullopt;  // a kind of tensor, or an overlap, that only PyTorch handles
  }

  std::shared_ptr<const Variant> compile(const jit::Stack& arguments, bool records) const {
    const Settings settings = current_settings();
    const CompileMode mode = pinned_.value_or(
        CompileMode{settings.backend,
                    {settings.convert_to_fp16, settings.clip_fp16, settings.skip_bias_conversion}});
    parse_backend(mode.backend);
    auto variant = std::make_shared<Variant>();
    std::optional<ImportedGraph> imported = import_for(arguments, variant->watch);
    variant->needs_autograd = records && variant->watch.requires_grad();
    if (imported && !variant->needs_autograd) {
      variant->code.emplace(std::move(*imported), mode, settings);
      ++compilations;
    }
    return variant;
  }

  std::optional<ImportedGraph> import_for(const jit::Stack& arguments, Watch& watch) const try {
    GraphImport source(&watch);
    size_t inputs = 0;
    const jit::Stack stand_ins = with_tensors(arguments, [&](const at::Tensor& tensor) {
      const std::string name = fmt::format("input{}", inputs++);
      return source.input(name, TensorSpec::of(tensor, name));
    });
    for (const IValue& argument : arguments) {
      if (argument.isObject() || argument.isTuple()) watch.add(argument);
    }
    return source.finish(tensors_of(source.run(*graph_, stand_ins)));
  } catch (const UnsupportedError& error) {
    TORCH_WARN("torch_glow runs a fusion group in PyTorch: ", error.what());
    return std::nullopt;
  } catch (const Error&) {
    return std::nullopt;  // the program is at fault, and PyTorch will say so in its own words
  }

  Tensors reference(const jit::Stack& arguments, const Tensors& inputs) const {
    auto next = inputs.begin();
    jit::Stack stack = with_tensors(arguments, [&](const at::Tensor&) { return *next++; });
    jit::InterpreterState(in_pytorch_).run(stack);
    return tensors_of(stack);
  }

  std::shared_ptr<jit::Graph> graph_;
  jit::Code in_pytorch_;
  std::optional<CompileMode> pinned_;
  BoundedCache<Specialization, Variant> cache_;
};

const jit::RegisterOperators kOperator({jit::Operator(
    c10::Symbol::fromQualString(std::string(kFusionGroup)),
    [](const jit::Node* node) -> jit::Operation {
      return [group = std::make_shared<FusedGroup>(node)](jit::Stack& stack) { group->run(stack); };
    },
    c10::AliasAnalysisKind::CONSERVATIVE)});

}  // namespace

void pin_compile_mode(jit::Graph& graph, const CompileMode& mode) {
  for (jit::Node* node : graph.nodes()) {
    if (kind_of(node) != kFusionGroup) continue;
    const auto [enabled, saturates, spares_biases] = mode.half_rounding;
    node->s_(kBackend, mode.backend)->is_(kHalfRounding, {enabled, saturates, spares_biases});
  }
}

GroupStatistics group_statistics() { return {compilations, compiled_runs, pytorch_runs}; }

}  // namespace afterglow::torchscript

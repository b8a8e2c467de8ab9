#include "frontend/torchscript/import.h"

#include <c10/core/DefaultDtype.h>
#include <torch/csrc/jit/ir/constants.h>

#include <algorithm>
#include <set>

namespace afterglow::torchscript {
namespace {

using c10::IValue;
namespace prim = c10::prim;

/// Sizes are tensors of no dimensions, or the short vector that _shape_as_tensor gives.
bool is_size_arithmetic(const jit::Node* node, const std::vector<IValue>& inputs) {
  const int64_t rank = node->kind() == c10::aten::select ? 1 : 0;
  return can_be_size_arithmetic(node) && std::ranges::all_of(inputs, [&](const IValue& x) {
           return !x.isTensor() || (x.toTensor().defined() && x.toTensor().dim() == rank &&
                                    (rank == 0 || x.toTensor().scalar_type() == c10::kLong));
         });
}

/// A quantized layer's parameters as the library takes them: the arguments that they were packed
/// from, and whether that was for oneDNN.
IValue layer_parameters(std::vector<IValue> arguments, const IValue& packed) {
  const torch::CustomClassHolder* implementation =
      packed.toObjectRef().getSlot(0).toCapsule().get();
  arguments.emplace_back(std::string_view(typeid(*implementation).name()).find("Onednn") !=
                         std::string_view::npos);
  return c10::ivalue::Tuple::create(std::move(arguments));
}

IValue unpacked(const IValue& packed) {
  const std::string type = packed.type()->repr_str();
  const auto method = [&](const char* name) {
    jit::Function* function = packed.toObjectRef().type()->findMethod(name);
    require<UnsupportedError>(function != nullptr, "an argument of type {} is not supported", type);
    return (*function)({packed});
  };
  if (type.find("LinearPackedParams") != std::string::npos) {
    return layer_parameters(method("__getstate__").toTupleRef().elements().vec(), packed);
  }
  std::vector<IValue> arguments = method("unpack").toTupleRef().elements().vec();
  for (const char* name : {"stride", "padding", "dilation", "groups"})
    arguments.push_back(method(name));
  return layer_parameters(std::move(arguments), packed);
}

aten::Quantization quantization_of(const at::Tensor& tensor) {
  if (tensor.qscheme() == c10::kPerTensorAffine)
    return {{tensor.q_scale()}, {tensor.q_zero_point()}};
  require<UnsupportedError>(
      tensor.qscheme() == c10::kPerChannelAffine && tensor.q_per_channel_axis() == 0,
      "only the first dimension may be quantized per channel");
  return {Array(view_of(tensor.q_per_channel_scales()), nullptr).values<double>(),
          Array(view_of(tensor.q_per_channel_zero_points()), nullptr).values<int64_t>()};
}

IValue make_list(const c10::TypePtr& list_type, const std::vector<IValue>& items) {
  c10::impl::GenericList list(list_type->containedType(0));
  for (const IValue& item : items) list.push_back(item);
  return list;
}

/// An unsupported node, with its place in the model already in the message.
struct BlockedNode : UnsupportedError {
  using UnsupportedError::UnsupportedError;
};

}  // namespace

GraphImport::GraphImport(Watch* watch)
    : watch_(watch),
      importer_({TensorSpec{c10::get_default_dtype_as_scalartype()}.stored_type().dtype}) {}

IValue GraphImport::input(const std::string& name, const TensorSpec& spec) {
  const aten::Tensor tensor = importer_.input(name, spec.stored_type());
  if (c10::isQIntType(spec.dtype)) tensor.quantized({{spec.scale}, {spec.zero_point}});
  return inputs_.emplace_back(stand_in_for(tensor));
}

std::vector<IValue> GraphImport::run(jit::Graph& graph, const Values& arguments) {
  try {
    return run_block(graph.block(), arguments);
  } catch (const BlockedNode& error) {
    std::set<std::string_view> missing;
    for (const jit::Node* node : graph.nodes()) {
      if (!node->kind().is_prim() && makes_tensors(node) && !is_container_operation(node) &&
          !is_supported(node)) {
        missing.insert(kind_of(node));
      }
    }
    if (missing.size() <= 1) throw;
    fail<UnsupportedError>("{}. The operators that are not implemented are {}", error.what(),
                           fmt::join(missing, ", "));
  }
}

ImportedGraph GraphImport::finish(const std::vector<at::Tensor>& results) {
  std::vector<aten::Tensor> tensors;
  tensors.reserve(results.size());
  for (const at::Tensor& result : results) tensors.push_back(to_tensor(result));
  ImportedGraph done{.imported = std::move(importer_).finish(tensors),
                     .reshapes = std::move(reshapes_),
                     .biases = std::move(biases_),
                     .operands = std::move(operands_)};
  const graph::Graph& graph = done.imported.graph;
  for (const graph::Value output : trimmed(graph.outputs(), std::ssize(graph.writes().inputs), 0))
    done.outputs.push_back(
        TensorSpec::of(output.type(), &done.imported.quantizations[done.outputs.size()]));
  return done;
}

GraphImport::Values GraphImport::run_block(jit::Block* block, const Values& arguments) {
  const auto bind = [&](c10::ArrayRef<jit::Value*> names, const Values& values) {
    ensure(names.size() == values.size(), "every name gets a value");
    for (size_t i = 0; i < names.size(); ++i) values_[names[i]] = values[i];
  };
  const auto look_up = [&](c10::ArrayRef<jit::Value*> names) {
    Values values;
    for (const jit::Value* name : names) values.push_back(values_.at(name));
    return values;
  };
  bind(block->inputs(), arguments);
  for (jit::Node* node : block->nodes()) {
    try {
      bind(node->outputs(), run_node(node, look_up(node->inputs())));
    } catch (const BlockedNode&) {
      throw;
    } catch (const UnsupportedError& error) {
      fail<BlockedNode>("cannot compile {}: {}", origin_of(node), error.what());
    }
  }
  return look_up(block->outputs());
}

/// The nodes that TorchScript's interpreter treats as instructions, and not as operators.
GraphImport::Values GraphImport::run_node(jit::Node* node, Values inputs) {
  switch (node->kind()) {
    case prim::Constant: {
      const IValue value = jit::toIValue(node->output()).value_or(IValue());
      if (watch_ != nullptr) watch_->add(value);
      return {value};
    }
    case prim::ConstantChunk: {
      const std::vector<aten::NamedArgument> arguments{{"self", to_argument(inputs[0])},
                                                       {"chunks", Expr(node->i(c10::attr::chunks))},
                                                       {"dim", Expr(node->i(c10::attr::dim))}};
      Values parts =
          from_argument(apply("aten::chunk", arguments, origin_of(node))).toListRef().vec();
      require<UnsupportedError>(parts.size() == node->outputs().size(),
                                "it gives fewer chunks than were asked for");
      return parts;
    }
    case prim::Uninitialized: return {IValue()};
    case prim::unchecked_cast:
    case prim::profile: return inputs;
    case c10::aten::warn: return {};
    case prim::GetAttr: return {get_attribute(node, inputs[0])};
    case prim::If: return run_block(node->blocks()[inputs[0].toBool() ? 0 : 1], {});
    case prim::Loop: return run_loop(node, std::move(inputs));
    case prim::ListConstruct: return {make_list(node->output()->type(), inputs)};
    case prim::TupleConstruct: return {c10::ivalue::Tuple::create(std::move(inputs))};
    case prim::TupleUnpack: return inputs[0].toTupleRef().elements().vec();
    case prim::ListUnpack: {
      const auto items = inputs[0].toListRef();
      require(items.size() == node->outputs().size(), "expected {} items to unpack, got {}",
              node->outputs().size(), items.size());
      return items.vec();
    }
    case prim::isinstance: {
      const auto accepts = [&](const c10::TypePtr& type) {
        return inputs[0].type()->isSubtypeOf(*type);
      };
      return {std::ranges::any_of(node->tys(c10::attr::types), accepts)};
    }
    case prim::RaiseException: fail("the model raises an exception: {}", c10::str(inputs[0]));
    default: return run_operator(node, std::move(inputs));
  }
}

IValue GraphImport::get_attribute(const jit::Node* node, const IValue& owner) {
  if (!owner.isObject()) {
    // Shape inference has a graph without its module, and goes by the types that a trace recorded.
    const auto type = node->output()->type()->cast<c10::TensorType>();
    if (!type) return {};
    const auto [dtype, shape] = std::pair(type->scalarType(), type->sizes().concrete_sizes());
    if (!dtype || !shape)
      fail<UnsupportedError>("the graph does not record the shape of '{}'",
                             node->s(c10::attr::name));
    return input(node->s(c10::attr::name), {*dtype, *shape});
  }
  const size_t slot = owner.toObjectRef().type()->getAttributeSlot(node->s(c10::attr::name));
  if (watch_ != nullptr) watch_->add(owner.toObject(), slot);
  return owner.toObjectRef().getSlot(slot);
}

GraphImport::Values GraphImport::run_loop(jit::Node* node, Values inputs) {
  constexpr int64_t kMostTrips = 10'000;
  const int64_t trips = inputs[0].toInt();
  Values state(inputs.begin() + 1, inputs.end());  // whether to go on, and the carried values
  for (int64_t trip = 0; trip < trips && state[0].toBool(); ++trip) {
    require<UnsupportedError>(trip < kMostTrips, "the loop runs more than {} times", kMostTrips);
    state[0] = trip;
    state = run_block(node->blocks()[0], state);
  }
  return trimmed(state, 1, 0);
}

GraphImport::Values GraphImport::run_operator(jit::Node* node, Values inputs) {
  const jit::Operator* op = node->maybeOperator();
  require<UnsupportedError>(
      op != nullptr && node->maybeSchema() != nullptr && !node->hasSideEffects(),
      "the operator is not implemented");
  const bool is_known =
      std::ranges::none_of(inputs, [&](const IValue& x) { return has_stand_in(x); });
  if (is_prepack(node)) {
    Values packed = inputs;  // packing stand-ins shows which kernels PyTorch would pick
    op->getOperation(node)(packed);
    return {layer_parameters(std::move(inputs), packed.at(0))};
  }
  if (is_known && makes_tensors(node) && is_size_arithmetic(node, inputs)) {
    // In place, it would change the module, or what an earlier node has already borrowed.
    const bool writes = node->schema().is_mutable();
    require<UnsupportedError>(!writes || node->input(0)->uses().size() == 1,
                              "it writes to a constant");
    require<UnsupportedError>(!writes || node->input(0)->node()->kind() != prim::GetAttr,
                              "it writes to a parameter or buffer of the model");
    if (writes && inputs[0].isTensor()) inputs[0] = inputs[0].toTensor().clone();
  } else if (!is_type_query(node) && !is_container_operation(node) &&
             (!is_known || makes_tensors(node))) {
    return call_library(node, inputs);
  }
  // Operators with a varying number of inputs find it on top of the stack.
  if (op->schema().is_vararg()) inputs.emplace_back(static_cast<int64_t>(inputs.size()));
  op->getOperation(node)(inputs);
  return inputs;
}

/// From here on the stand-in is a view of the input, and the caller's tensor is reshaped after a
/// call.
void GraphImport::reshape_input(jit::Node* node, size_t input, const Values& arguments) {
  std::string name = node->schema().name();
  name.pop_back();
  const at::Tensor view =
      call(node->schema().cloneWithName(name, ""), arguments, origin_of(node)).at(0).toTensor();
  c10::TensorImpl* stand_in = inputs_[input].unsafeGetTensorImpl();
  known_.at(stand_in).tensor = to_tensor(view);
  stand_in->set_sizes_and_strides(view.sizes(), view.strides());
  reshapes_.push_back({input, node->getOperation(), arguments});
}

GraphImport::Values GraphImport::call_library(jit::Node* node, const Values& inputs) {
  static const std::set<std::string_view> kReshapesInPlace = {
      "aten::squeeze_", "aten::t_", "aten::transpose_", "aten::unsqueeze_"};
  for (size_t i = 0; kReshapesInPlace.contains(kind_of(node)) && i < inputs_.size(); ++i) {
    if (!inputs_[i].is_same(inputs[0].toTensor())) continue;
    reshape_input(node, i, inputs);
    return {inputs[0]};
  }
  Values results = call(node->schema(), inputs, origin_of(node));
  for (size_t i = 0; i < results.size(); ++i) {
    require<UnsupportedError>(!results[i].isNone() || !node->output(i)->hasUses(),
                              "result {} is not implemented", i);
  }
  return results;
}

std::vector<IValue> GraphImport::call(const c10::FunctionSchema& schema, const Values& inputs,
                                      Origin origin) {
  require<UnsupportedError>(schema.arguments().size() == inputs.size(),
                            "the operator is not implemented");
  std::vector<aten::NamedArgument> arguments;
  for (size_t i = 0; i < inputs.size(); ++i) {
    // A trace boxes Python numbers. Operators take them unboxed, if there is still a tensor to go
    // by.
    const bool is_number =
        is_boxed_number(inputs[i]) &&
        (i > 0 || (inputs.size() > 1 && inputs[1].isTensor() && !is_boxed_number(inputs[1])));
    arguments.push_back({schema.arguments()[i].name(),
                         to_argument(is_number ? inputs[i].toTensor().item() : inputs[i])});
  }
  const aten::Argument result = apply(schema.name(), arguments, std::move(origin));

  if (schema.returns().size() != 1) {
    Values results;
    for (size_t i = 0; i < schema.returns().size(); ++i)
      results.push_back(from_argument(result.list().at(i)));
    return results;
  }
  for (size_t i = 0; i < inputs.size(); ++i) {  // the same tensor keeps the same stand-in
    const aten::Argument& given = arguments[i].value;
    if (!result.is<aten::Tensor>() || !given.is<aten::Tensor>() ||
        !given.tensor().is(result.tensor()))
      continue;
    if (has_stand_in(inputs[i])) {
      const Ints shape = to_ints(result.value().shape());
      inputs[i].toTensor().unsafeGetTensorImpl()->set_sizes_and_strides(shape, Ints(shape.size()));
    }
    return {inputs[i]};
  }
  return {from_argument(result)};
}

aten::Argument GraphImport::apply(std::string_view name,
                                  std::span<const aten::NamedArgument> arguments, Origin origin) {
  const bool is_linear = name == "aten::linear" || name == "aten::addmm";
  for (const aten::NamedArgument& argument : arguments) {
    argument.value.for_each_tensor([&](const aten::Tensor& tensor) {
      const graph::Value x = tensor.value();
      (is_linear && x.rank() == 1 && x->operands.empty() ? biases_ : operands_).push_back(x);
    });
  }
  return importer_.call(name, arguments, std::move(origin));
}

bool GraphImport::has_stand_in(const IValue& value) const {
  if (value.isObject()) return false;
  bool found = false;
  value.visit([&](const IValue& part) {
    if (part.isTensor()) {
      const auto entry = known_.find(part.toTensor().unsafeGetTensorImpl());
      found = found || (entry != known_.end() && entry->second.is_stand_in);
    }
    return part.isObject();  // true skips what is inside
  });
  return found;
}

aten::Tensor GraphImport::to_tensor(const at::Tensor& tensor) {
  if (const auto entry = known_.find(tensor.unsafeGetTensorImpl()); entry != known_.end()) {
    return entry->second.tensor;
  }
  if (!tensor.is_quantized()) TensorSpec::of(tensor, "weight");  // checks that it can be read
  const auto plain = std::make_shared<at::Tensor>(tensor.is_neg() ? tensor.resolve_neg() : tensor);
  const aten::Tensor weight = importer_.weight(Array(view_of(*plain), plain));
  if (tensor.is_quantized()) weight.quantized(quantization_of(tensor));
  known_.emplace(tensor.unsafeGetTensorImpl(), Known{tensor, weight, false});
  return weight;
}

aten::Argument GraphImport::to_argument(const IValue& value) {
  if (value.isNone() || (value.isTensor() && !value.toTensor().defined())) return {};
  if (value.isTensor()) return to_tensor(value.toTensor());
  if (value.isBool()) return value.toBool();
  if (value.isInt()) return Expr(value.toInt());
  if (value.isDouble()) return value.toDouble();
  if (value.isString()) return value.toStringRef();
  if (value.isDevice()) return c10::DeviceTypeName(value.toDevice().type(), true);
  if (value.isObject()) return to_argument(unpacked(value));
  require<UnsupportedError>(value.isList() || value.isTuple(),
                            "an argument of type {} is not supported", value.tagKind());
  aten::Argument::List items;
  for (const IValue& item :
       value.isList() ? value.toListRef() : value.toTupleRef().elements().asArrayRef()) {
    items.push_back(to_argument(item));
  }
  return items;
}

IValue GraphImport::from_argument(const aten::Argument& result) {
  if (!result) return {};
  if (result.is<aten::Tensor>()) return stand_in_for(result.tensor());
  c10::List<at::Tensor> tensors;
  for (const aten::Argument& item : result.list()) tensors.push_back(stand_in_for(item.tensor()));
  return tensors;
}

at::Tensor GraphImport::stand_in_for(const aten::Tensor& tensor) {
  TensorSpec spec = TensorSpec::of(tensor.value().type(), tensor.quantization());
  const Ints shape = std::exchange(spec.shape, {});
  at::Tensor stand_in = spec.allocate();
  stand_in.unsafeGetTensorImpl()->set_sizes_and_strides(shape, Ints(shape.size()));
  known_.emplace(stand_in.unsafeGetTensorImpl(), Known{stand_in, tensor, true});
  return stand_in;
}

}  // namespace afterglow::torchscript

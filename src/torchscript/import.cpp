#include "torchscript/import.h"

#include <ATen/ops/empty_strided.h>
#include <c10/core/DefaultDtype.h>
#include <torch/csrc/jit/ir/constants.h>

#include <algorithm>
#include <set>

namespace afterglow::torchscript {
namespace {

using c10::IValue;
namespace prim = c10::prim;

/// Operators that look at a tensor's type and never at its elements or strides.
bool is_type_query(const jit::Node* node) {
  static const std::set<std::string_view> kQueries = {"aten::__is__",
                                                      "aten::__isnot__",
                                                      "aten::dim",
                                                      "aten::is_complex",
                                                      "aten::is_floating_point",
                                                      "aten::len",
                                                      "aten::numel",
                                                      "aten::size",
                                                      "prim::device",
                                                      "prim::dtype",
                                                      "prim::is_cpu",
                                                      "prim::is_cuda",
                                                      "prim::is_nested",
                                                      "prim::is_quantized",
                                                      "prim::is_sparse",
                                                      "prim::layout",
                                                      "prim::shape"};
  return kQueries.contains(node->kind().toQualString());
}

/// Operators on lists, tuples and dicts that move their items without looking at them.
bool is_container_operation(const jit::Node* node) {
  static const std::set<std::string_view> kOperations = {
      "aten::__getitem__", "aten::_set_item", "aten::add",   "aten::add_",   "aten::append",
      "aten::extend",      "aten::insert",    "aten::items", "aten::keys",   "aten::list",
      "aten::pop",         "aten::reverse",   "aten::slice", "aten::values", "prim::TupleIndex"};
  if (!kOperations.contains(node->kind().toQualString())) return false;
  const c10::TypeKind kind = node->input(0)->type()->kind();
  return kind == c10::TypeKind::ListType || kind == c10::TypeKind::TupleType ||
         kind == c10::TypeKind::DictType;
}

bool holds_tensors(const c10::TypePtr& type) {
  return type->kind() == c10::TypeKind::TensorType ||
         (type->kind() != c10::TypeKind::ClassType &&
          std::ranges::any_of(type->containedTypes(), holds_tensors));
}

/// A trace does arithmetic on sizes with integer tensors of no dimensions.
bool is_size_arithmetic(const jit::Node* node, const std::vector<IValue>& inputs) {
  static const std::set<std::string_view> kOperations = {
      "aten::add",   "aten::add_", "aten::detach",    "aten::div",        "aten::floor_divide",
      "aten::mul",   "aten::mul_", "aten::remainder", "aten::neg",        "aten::sub",
      "aten::sub_",  "aten::rsub", "aten::pow",       "aten::reciprocal", "aten::to",
      "aten::floor", "aten::ceil", "aten::tensor",    "prim::NumToTensor"};
  return kOperations.contains(node->kind().toQualString()) &&
         std::ranges::all_of(inputs, [](const IValue& x) {
           return !x.isTensor() || (x.toTensor().defined() && x.toTensor().dim() == 0);
         });
}

graph::Origin origin_of(const jit::Node* node) {
  graph::Origin origin{.op = node->kind().toQualString()};
  if (const auto stack = node->callstack()) {
    for (const auto& [function, range, module] : (*stack)->vec()) {
      if (module) origin.layer += (origin.layer.empty() ? "" : ".") + module->instance_name();
    }
  }
  if (const auto place = node->sourceRange().file_line_col()) {
    origin.source = fmt::format("{}:{}", std::get<0>(*place), std::get<1>(*place));
  }
  return origin;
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

/// The operators in `block` that the library has no definition of.
void find_missing(jit::Block* block, const std::vector<std::string>& defined,
                  std::set<std::string>& missing) {
  for (jit::Node* node : block->nodes()) {
    std::string name = node->kind().toQualString();
    const bool computes = !node->kind().is_prim() && !is_container_operation(node) &&
                          std::ranges::any_of(node->outputs(), holds_tensors, &jit::Value::type);
    const auto is_defined = [&](const std::string& known) {
      return name == known || name == known + "_";
    };
    if (computes && std::ranges::none_of(defined, is_defined)) missing.insert(std::move(name));
  }
}

}  // namespace

GraphImport::GraphImport(bool eval_mode)
    : eval_mode_(eval_mode),
      importer_(TensorSpec{c10::get_default_dtype_as_scalartype()}.stored_type().dtype) {}

IValue GraphImport::input(const std::string& name, const TensorSpec& spec) {
  require<UnsupportedError>(!c10::isQIntType(spec.dtype), "quantized tensors are not supported");
  return stand_in_for(importer_.input(name, spec.stored_type()));
}

std::vector<IValue> GraphImport::run(jit::Graph& graph, const Values& arguments) {
  try {
    return run_block(graph.block(), arguments);
  } catch (const BlockedNode& error) {
    std::set<std::string> missing;
    find_missing(graph.block(), aten::operator_names(), missing);
    if (missing.size() <= 1) throw;
    fail<UnsupportedError>("{}. The operators that are not implemented are {}", error.what(),
                           fmt::join(missing, ", "));
  }
}

ImportedGraph GraphImport::finish(const std::vector<at::Tensor>& results) {
  std::vector<aten::Tensor> tensors;
  tensors.reserve(results.size());
  for (const at::Tensor& result : results) tensors.push_back(to_tensor(result));
  ImportedGraph done{std::move(importer_).finish(tensors)};
  for (const graph::Value output : done.imported.graph.outputs()) {
    done.outputs.push_back({static_cast<c10::ScalarType>(aten::dtype_to_torch(output.dtype())),
                            to_ints(output.shape())});
  }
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
    case prim::Constant: return {jit::toIValue(node->output()).value_or(IValue())};
    case prim::Uninitialized: return {IValue()};
    case prim::unchecked_cast:
    case prim::profile: return inputs;
    case c10::aten::warn: return {};
    case prim::GetAttr: {
      const std::string& name = node->s(c10::attr::name);
      return {eval_mode_ && name == "training" ? IValue(false)
                                               : inputs[0].toObjectRef().getAttr(name)};
    }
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
  const bool makes_tensors = std::ranges::any_of(node->outputs(), holds_tensors, &jit::Value::type);
  if (is_known && makes_tensors && is_size_arithmetic(node, inputs)) {
    // In place, it would change the module, or what an earlier node has already borrowed.
    const bool writes = node->schema().is_mutable();
    require<UnsupportedError>(!writes || node->input(0)->uses().size() == 1,
                              "it writes to a constant");
    require<UnsupportedError>(!writes || node->input(0)->node()->kind() != prim::GetAttr,
                              "it writes to a parameter or buffer of the model");
    if (writes && inputs[0].isTensor()) inputs[0] = inputs[0].toTensor().clone();
  } else if (!is_type_query(node) && !is_container_operation(node) &&
             (!is_known || makes_tensors)) {
    return call_library(node, inputs);
  }
  // Operators with a varying number of inputs find it on top of the stack.
  if (op->schema().is_vararg()) inputs.emplace_back(static_cast<int64_t>(inputs.size()));
  op->getOperation(node)(inputs);
  return inputs;
}

GraphImport::Values GraphImport::call_library(jit::Node* node, const Values& inputs) {
  const c10::FunctionSchema& schema = node->schema();
  require<UnsupportedError>(schema.arguments().size() == inputs.size(),
                            "the operator is not implemented");
  std::vector<aten::NamedArgument> arguments;
  for (size_t i = 0; i < inputs.size(); ++i) {
    // A Python number stands in for a tensor anywhere but in the first place.
    const bool is_number = i > 0 && inputs[i].isTensor() && inputs[i].toTensor().defined() &&
                           inputs[i].toTensor().unsafeGetTensorImpl()->is_wrapped_number();
    arguments.push_back({schema.arguments()[i].name(),
                         to_argument(is_number ? inputs[i].toTensor().item() : inputs[i])});
  }
  const aten::Argument result = importer_.call(schema.name(), arguments, origin_of(node));

  if (node->outputs().empty()) return {};
  if (node->outputs().size() > 1) return from_argument(result).toListRef().vec();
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
  require<UnsupportedError>(!c10::isQIntType(TensorSpec::of(tensor, "weight").dtype),
                            "quantized tensors are not supported");
  const auto plain = std::make_shared<at::Tensor>(tensor.resolve_neg());
  const aten::Tensor weight = importer_.weight(Array(view_of(*plain), plain));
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
  require<UnsupportedError>(value.isList(), "an argument of type {} is not supported",
                            value.tagKind());
  aten::Argument::List items;
  for (const IValue& item : value.toListRef()) items.push_back(to_argument(item));
  return items;
}

IValue GraphImport::from_argument(const aten::Argument& result) {
  if (result.is<aten::Tensor>()) return stand_in_for(result.tensor());
  c10::List<at::Tensor> tensors;
  for (const aten::Argument& item : result.list()) tensors.push_back(stand_in_for(item.tensor()));
  return tensors;
}

at::Tensor GraphImport::stand_in_for(const aten::Tensor& tensor) {
  const graph::Value value = tensor.value();
  const auto dtype = static_cast<c10::ScalarType>(aten::dtype_to_torch(value.dtype()));
  at::Tensor stand_in =
      at::empty_strided(to_ints(value.shape()), Ints(value.rank()), at::TensorOptions(dtype));
  known_.emplace(stand_in.unsafeGetTensorImpl(), Known{stand_in, tensor, true});
  return stand_in;
}

}  // namespace afterglow::torchscript

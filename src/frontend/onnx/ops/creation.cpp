// Constants, ranges and noise.
#include <numbers>

#include "frontend/onnx/element_types.h"
#include "frontend/onnx/operators.h"

namespace afterglow::onnx {
namespace {

Results constant(const Operation& op) {
  if (const AttributeProto* given = op.attribute("value"); given != nullptr && given->tensor) {
    Item item = op.workspace().weight(*given->tensor);
    item.has_4_bits = !dtype_of(given->tensor->element_type);
    return {item};
  }
  const auto list = [&](DType dtype, const auto& values) {
    return op.graph().add_constant(Array::from(dtype, {std::ssize(values)}, values));
  };
  if (op.has("value_int")) return scalar(op.graph(), DType::I64, op.integer("value_int"));
  if (op.has("value_float")) return scalar(op.graph(), DType::F32, op.number("value_float"));
  if (op.has("value_ints")) return list(DType::I64, op.integers("value_ints"));
  if (const AttributeProto* given = op.attribute("value_floats"))
    return list(DType::F32, given->numbers);
  fail<UnsupportedError>("only dense tensors of numbers are supported");
}

Value constant_of_shape(const Operation& op) {
  const Shape shape = op.counts(0);
  const AttributeProto* given = op.attribute("value");
  if (given == nullptr || !given->tensor) return full(op.graph(), {DType::F32, shape}, 0);
  return broadcast(reshape(op.workspace().weight(*given->tensor), {}), shape);
}

Value range(const Operation& op) {
  op.ignore({"stash_type"});  // 16-bit floats are always computed in float32
  const DType dtype = op[0].dtype();
  if (const auto known = op.folder().known_sizes(op.single(2));
      known && known->at(0).is_constant()) {
    const int64_t step = known->at(0).value();
    require(step != 0, "the step is 0");
    const Expr start = op.size(0);
    const int64_t sign = step < 0 ? -1 : 1;
    const Expr length = max(ceil_div((op.size(1) - start) * sign, Expr(step) * sign), 0);
    return convert(
        step == 1 ? iota(op.graph(), length, start)
                  : iota(op.graph(), length) * step + size_value(op.graph(), DType::I64, start),
        dtype);
  }
  const auto [start, end, step] =
      std::tuple(widened(op.single(0)), widened(op.single(1)), widened(op.single(2)));
  const Value steps = map(Fn::Ceil, {(convert(end, DType::F64) - convert(start, DType::F64)) /
                                     convert(step, DType::F64)});
  const Expr length = max(op.folder().sizes(convert(steps, DType::I64))[0], 0);
  return convert(convert(iota(op.graph(), length), start.dtype()) * step + start, dtype);
}

DType dtype_or(const Operation& op, DType otherwise) {
  return op.has("dtype") ? required_dtype(op.integer("dtype")) : otherwise;
}

Value eye_like(const Operation& op) {
  const Shape& shape = op.of_rank(0, 2).shape();
  const Value offsets = coordinates(op.graph(), shape, 1) - coordinates(op.graph(), shape, 0);
  return convert(equal(offsets, op.integer("k", 0)), dtype_or(op, op[0].dtype()));
}

/// SplitMix64's number at a position of the stream that `key` names.
Value scrambled(Value key, Value position) {
  const auto folded = [](Value x, int bits) {
    return map(Fn::Xor, {x, map(Fn::Shr, {x, bits}) & ((int64_t{1} << (64 - bits)) - 1)});
  };
  const Value state = key + (position + 1) * 0x9E3779B97F4A7C15U;
  return folded(folded(folded(state, 30) * 0xBF58476D1CE4E5B9U, 27) * 0x94D049BB133111EBU, 31);
}

/// Each element is a function of the call's seed and its own place, so threads share no generator.
Value normal_noise(const Operation& op, const Shape& shape, DType dtype) {
  require<UnsupportedError>(is_float(dtype), "only floats are drawn");
  require<UnsupportedError>(!op.has("seed"), "a seed would not give another runtime's numbers");
  Graph& graph = op.graph();
  Value key =
      scrambled(op.workspace().seed, scalar(graph, DType::I64, op.workspace().random_nodes++));
  for (Value loop = graph.open_loop(); loop;
       loop = loop->operands.empty() ? Value() : loop.operand(0))
    key = scrambled(key, size_value(graph, DType::I64, loop->attributes.symbol));
  const Value bits = scrambled(key, reshape(iota(graph, numel(shape)), shape));
  const auto uniform = [&](int first_bit) {
    return convert(convert(map(Fn::Shr, {bits, first_bit}) & 0xFFFFFF, DType::I32) + 1,
                   DType::F32) *
           0x1p-24;
  };
  // Box and Muller's transform.
  const Value normal =
      sqrt(log(uniform(0)) * -2) * map(Fn::Cos, {uniform(32) * (2 * std::numbers::pi)});
  return convert(normal * op.number("scale", 1) + op.number("mean", 0), dtype);
}

}  // namespace

void define_creation(Operators& operators) {
  operators.define("Constant", constant);
  operators.define("ConstantOfShape", constant_of_shape);
  operators.define("Range", range);
  operators.define("EyeLike", eye_like);
  const auto noise = [](const Operation& op) {
    return normal_noise(op, to_shape(op.integers("shape")), dtype_or(op, DType::F32));
  };
  const auto noise_like = [](const Operation& op) {
    return normal_noise(op, op[0].shape(), dtype_or(op, op[0].dtype()));
  };
  operators.add("RandomNormal", {.definition = noise, .is_random = true});
  operators.add("RandomNormalLike", {.definition = noise_like, .is_random = true});
}

}  // namespace afterglow::onnx

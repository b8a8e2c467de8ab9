#include "quantize/conversions.h"

#include <algorithm>

namespace afterglow::quantize {

using namespace graph;

namespace {

bool is_zero(Value x) {
  while (is_view(x) || x.is(Op::Convert)) x = x.operand(0);
  if (!x.is(Op::Constant)) return false;
  return std::ranges::all_of(x->data.values<double>(), [](double value) { return value == 0; });
}

/// `parameter` broadcasts against the view's operand, and the result against the view.
std::optional<Value> follow(Value view, Value parameter) {
  if (!parameter) return parameter;
  if (numel(parameter.shape()) == 1) return reshape(parameter, {});
  if (view.is(Op::Transpose)) return with_operands(view, {parameter});
  if (view.is(Op::Slice)) {
    const Attributes& a = view->attributes;
    for (int64_t axis = 0; axis < view.rank(); ++axis) {
      if (parameter.size(axis) != 1)
        parameter = slice(parameter, axis, a.starts[axis], a.shape[axis], a.steps[axis]);
    }
    return parameter;
  }
  if (!view.is(Op::Reshape) || numel(view.shape()) == 0) return std::nullopt;
  Shape shape(view.rank(), 1);
  for (const auto& [from, to] : reshape_groups(view.operand(0).shape(), view.shape())) {
    const Shape part = pick(parameter.shape(), from);
    if (numel(part) == 1) continue;
    if (part != pick(view.operand(0).shape(), from)) return std::nullopt;
    for (const int64_t axis : to) shape[axis] = view.size(axis);
  }
  return reshape(parameter, std::move(shape));
}

bool is_constant_along(Value parameter, const Ints& axes) {
  return !parameter || parameter.rank() == 0 || numel(pick(parameter.shape(), axes)) == 1;
}

}  // namespace

Value Levels::centred(DType dtype) const {
  const Value wide = convert(levels, dtype);
  return zero_point ? wide - convert(zero_point, dtype) : wide;
}

Value Levels::decoded() const { return convert(centred(DType::I32), DType::F32) * scale; }

bool Levels::has_level_as_zero() const {
  if (!zero_point) return true;
  const DType dtype = levels.dtype();
  Value zero = zero_point;
  while (zero.dtype() != dtype && (zero.is(Op::Convert) || is_view(zero))) zero = zero.operand(0);
  if (zero.dtype() == dtype) return true;
  return zero.is(Op::Constant) &&
         std::ranges::all_of(zero->data.values<double>(), [&](double value) {
           return Scalar::lowest(dtype).to_double() <= value &&
                  value <= Scalar::highest(dtype).to_double();
         });
}

std::optional<Levels> Levels::viewed_as(Value view) const {
  const std::optional<Value> new_zero = follow(view, zero_point);
  const std::optional<Value> new_scale = follow(view, scale);
  if (!new_zero || !new_scale) return std::nullopt;
  return Levels{with_operands(view, {levels}), *new_zero, *new_scale};
}

std::optional<Levels> as_levels(Value x) {
  if (x.dtype() != DType::I32 && x.dtype() != DType::F32) return std::nullopt;
  std::vector<Value> chain;
  constexpr size_t kLongestChain = 16;
  for (; !is_byte(x.dtype()); x = x.operand(0)) {
    const bool is_step = x.is(Op::Convert) || (x.is(Fn::Sub) && x.dtype() == DType::I32) ||
                         (x.is(Fn::Mul) && x.dtype() == DType::F32);
    if (chain.size() == kLongestChain ||
        !(is_view(x) || (is_step && x.operand(0).shape() == x.shape())))
      return std::nullopt;
    chain.push_back(x);
  }

  std::optional<Levels> found = Levels{x};
  for (; found && !chain.empty(); chain.pop_back()) {
    const Value step = chain.back();
    if (is_view(step)) {
      found = found->viewed_as(step);
    } else if (step.is(Op::Convert)) {
      if (step.dtype() != DType::F32 &&
          (step.dtype() != DType::I32 || !is_byte(step.operand(0).dtype())))
        return std::nullopt;
    } else if (Value& part = step.is(Fn::Sub) ? found->zero_point : found->scale; part) {
      return std::nullopt;
    } else if (step.is(Fn::Mul) || !is_zero(step.operand(1))) {
      part = step.operand(1);
    }
  }
  return found;
}

bool can_multiply(Value product, const Levels& x, const Levels& weight) {
  const Ints axes = summed_axes(product);
  const Expr terms = numel(pick(weight.levels.shape(), axes));
  const int64_t rank = x.levels.rank();
  const Ints along_x = axis_range(product.is(Op::Conv) ? 0 : rank - 1, rank);
  return terms.is_constant() && terms.value() <= kMostIntegerTerms &&
         is_constant_along(x.zero_point, along_x) && is_constant_along(x.scale, along_x) &&
         is_constant_along(weight.zero_point, axes) && is_constant_along(weight.scale, axes);
}

Value multiply(Value product, const Levels& x, const Levels& weight) {
  const bool in_float = is_depthwise(product) &&
                        always_le(numel(to_shape(product->attributes.window)), kMostTermsInFloat);
  const DType dtype = in_float ? DType::F32 : DType::I32;
  Attributes attributes = product->attributes;
  attributes.pair_limit = weight.pair_limit;
  Value result = convert(product.graph().add(product->op, {x.centred(dtype), weight.centred(dtype)},
                                             std::move(attributes)),
                         DType::F32);
  const Value scale = weight.scale ? by_column(product, weight.scale) : Value();
  if (x.scale && scale && x.scale->known != Known::WhenCalled) return result * (scale * x.scale);
  if (x.scale) result = result * x.scale;
  return scale ? result * scale : result;
}

}  // namespace afterglow::quantize

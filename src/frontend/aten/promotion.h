// PyTorch's rules for the dtype of a result.
#pragma once

#include <functional>
#include <vector>

#include "frontend/aten/call.h"

namespace afterglow::aten {

/// torch.promote_types
DType promote_types(DType a, DType b);
/// torch.can_cast
bool can_cast(DType from, DType to);
/// torch.result_type, for tensors and numbers. None is skipped.
DType common_type(const Call& call, const std::vector<Argument>& operands);
/// Likewise for operators such as division, whose result is always floating.
DType common_float_type(const Call& call, const std::vector<Argument>& operands);

/// A tensor or a number as a value of `dtype`.
Value as_value(const Call& call, const Argument& operand, DType dtype);

/// An operand of arithmetic with a result of `dtype`: the 16-bit floats are computed in float32.
Value widened(const Call& call, const Argument& operand, DType dtype);
inline Value widened(Value x) { return convert(x, compute_type(x.dtype())); }

/// `x` widened, if it is floating. Otherwise the error that PyTorch would raise.
Value floating(Value x);

/// Defines a function of one floating tensor, whose result keeps the dtype.
Definition on_floats(std::function<Value(Value x, const Call& call)> body);

}  // namespace afterglow::aten

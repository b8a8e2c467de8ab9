#include "runtime/signature.h"

#include <algorithm>

namespace afterglow::runtime {
namespace {

[[noreturn]] void wrong_shape(const Parameter& parameter, const TensorView& argument,
                              std::string_view detail = "") {
  fail<InputError>("argument '{}': expected shape ({}){}, got ({})", parameter.name,
                   fmt::join(parameter.type.shape, ", "), detail, fmt::join(argument.shape, ", "));
}

void check_all_but_sizes(const Parameter& parameter, const TensorView& argument) {
  require<InputError>(argument.dtype == parameter.type.dtype,
                      "argument '{}': expected dtype {}, got {}", parameter.name,
                      long_name(parameter.type.dtype), long_name(argument.dtype));
  if (argument.shape.size() != parameter.type.shape.size()) wrong_shape(parameter, argument);
  require<InputError>(argument.strides.size() == argument.shape.size(),
                      "argument '{}': expected {} strides, got {}", parameter.name,
                      argument.shape.size(), argument.strides.size());
  require<InputError>(argument.data != nullptr || std::ranges::count(argument.shape, 0) > 0,
                      "argument '{}': expected a tensor with data, got one without storage",
                      parameter.name);
}

int64_t read_size(const Expr& size, std::span<const Parameter> parameters,
                  std::span<const TensorView> arguments) {
  const Range range = size.range();
  for (size_t i = 0; i < parameters.size(); ++i) {
    const Shape& shape = parameters[i].type.shape;
    const auto axis = std::ranges::find(shape, size);
    if (axis == shape.end()) continue;
    const int64_t value = arguments[i].shape[axis - shape.begin()];
    if (range.low <= value && value <= range.high) return value;
    wrong_shape(parameters[i], arguments[i],
                fmt::format(" with {} from {} to {}", size, range.low, range.high));
  }
  fail("size {} is not a dimension of any input", size);
}

/// From the first byte of a tensor's elements to just past the last.
std::pair<std::byte*, std::byte*> extent_of(const TensorView& view) {
  if (view.numel() == 0) return {};
  std::pair extent(view.data, view.data + size_of(view.dtype));
  for (size_t axis = 0; axis < view.shape.size(); ++axis) {
    const int64_t reach = (view.shape[axis] - 1) * view.strides[axis] * size_of(view.dtype);
    (reach < 0 ? extent.first : extent.second) += reach;
  }
  return extent;
}

}  // namespace

Sizes Signature::bind(std::span<const TensorView> arguments) const {
  require<InputError>(arguments.size() == inputs.size(), "expected {} tensor arguments, got {}",
                      inputs.size(), arguments.size());
  for (size_t i = 0; i < inputs.size(); ++i) check_all_but_sizes(inputs[i], arguments[i]);
  Sizes bound{.symbols = sizes};
  for (const Expr& size : sizes) bound.values.push_back(read_size(size, inputs, arguments));
  for (size_t i = 0; i < inputs.size(); ++i) {
    const auto fits = [&](const Expr& expected, int64_t size) { return bound(expected) == size; };
    if (std::ranges::equal(inputs[i].type.shape, arguments[i].shape, fits)) continue;
    wrong_shape(inputs[i], arguments[i],
                sizes.empty() ? "" : fmt::format(" with {} = {}", sizes, bound.values));
  }
  return bound;
}

void Signature::require_unshared(std::span<const TensorView> arguments, size_t written) const {
  const auto [begin, end] = extent_of(arguments[written]);
  for (size_t other = 0; other < arguments.size(); ++other) {
    const auto [other_begin, other_end] = extent_of(arguments[other]);
    require<InputError>(
        other == written || std::max(begin, other_begin) >= std::min(end, other_end),
        "argument '{}': expected memory of its own, because the model writes to it, "
        "got memory shared with '{}'",
        inputs[written].name, inputs[other].name);
  }
}

}  // namespace afterglow::runtime

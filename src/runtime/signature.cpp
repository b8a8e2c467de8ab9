#include "runtime/signature.h"

#include <algorithm>
#include <optional>
#include <ranges>
#include <utility>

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
  for (size_t axis = 0; parameter.is_written && axis < argument.shape.size(); ++axis) {
    require<InputError>(
        argument.strides[axis] != 0 || argument.shape[axis] <= 1 || argument.numel() == 0,
        "argument '{}': expected elements of their own, because the model writes to "
        "them, got an expanded tensor",
        parameter.name);
  }
}

/// A dimension that is `factor * size + constant`.
struct Witness {
  size_t input;
  size_t axis;
  int64_t factor;
};

std::optional<Witness> find_witness(const Expr& size, std::span<const Parameter> parameters) {
  for (size_t input = 0; input < parameters.size(); ++input) {
    const Shape& shape = parameters[input].type.shape;
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      if (shape[axis].terms().size() != 1) continue;
      const Term& term = shape[axis].terms()[0];
      if (term.factors.size() == 1 && term.factors[0].get() == size.as_symbol()) {
        return Witness{input, axis, term.coefficient};
      }
    }
  }
  return std::nullopt;
}

bool allows(const Expr& size, int64_t value) {
  return size.range().low <= value && value <= size.range().high;
}

/// `refuse` gets a function that throws the reason. Making the message takes microseconds.
std::optional<Sizes> match(const Signature& signature, std::span<const TensorView> arguments,
                           std::span<const int64_t> given, const auto& refuse) {
  const std::vector<Parameter>& inputs = signature.inputs;
  require<InputError>(arguments.size() == inputs.size(), "expected {} tensor arguments, got {}",
                      inputs.size(), arguments.size());
  for (size_t i = 0; i < inputs.size(); ++i) check_all_but_sizes(inputs[i], arguments[i]);
  Sizes bound{.symbols = signature.sizes};
  bound.values.reserve(signature.sizes.size());
  for (const Expr& size : signature.sizes) {
    if (const std::optional<Witness> at = find_witness(size, inputs)) {
      const int64_t constant = inputs[at->input].type.shape[at->axis].constant_term();
      bound.values.push_back((arguments[at->input].shape[at->axis] - constant) / at->factor);
      if (allows(size, bound.values.back())) continue;
      return refuse([&] {
        wrong_shape(inputs[at->input], arguments[at->input], " with " + describe_range(size));
      });
    }
    if (std::ranges::count(signature.inner_sizes, size.as_symbol(), &Expr::as_symbol) > 0) {
      bound.values.push_back(0);
      continue;
    }
    require(!given.empty(), "size {} is not a dimension of any input", size);
    if (!allows(size, bound.values.emplace_back(given[0])))
      return refuse(
          [&] { fail<InputError>("expected {}, got {}", describe_range(size), given[0]); });
    given = given.subspan(1);
  }
  for (size_t i = 0; i < inputs.size(); ++i) {
    const auto fits = [&](const Expr& expected, int64_t size) { return bound(expected) == size; };
    if (std::ranges::equal(inputs[i].type.shape, arguments[i].shape, fits)) continue;
    return refuse([&] {
      const std::string values = bound.describe(inputs[i].type.shape);
      wrong_shape(inputs[i], arguments[i], values.empty() ? "" : " with " + values);
    });
  }
  for (const Condition& condition : signature.conditions) {
    if (bound.meet(condition)) continue;
    return refuse([&] {
      fail<InputError>("the model was captured for sizes with {}, but got {}", condition.text,
                       bound.describe({condition.margin}));
    });
  }
  return bound;
}

}  // namespace

Ints Parameter::strides_for(std::span<const int64_t> shape) const {
  Ints strides(shape.size());
  int64_t stride = 1;
  for (size_t i = shape.size(); i-- > 0;) {
    const size_t axis = order.empty() ? i : order[i];
    strides[axis] = std::exchange(stride, stride * std::max<int64_t>(shape[axis], 1));
  }
  return strides;
}

bool Parameter::is_dense(const TensorView& tensor) const {
  if (order.empty()) return tensor.is_contiguous();
  int64_t stride = 1;
  for (const int64_t axis : order | std::views::reverse) {
    if (tensor.shape[axis] != 1 && tensor.strides[axis] != stride) return tensor.numel() == 0;
    stride *= tensor.shape[axis];
  }
  return true;
}

bool Signature::is_inner(const Expr& size) const {
  return std::ranges::any_of(inner_sizes, [&](const Expr& inner) { return size.mentions(inner); });
}

bool Signature::comes_from_data(const TensorType& type) const {
  return std::ranges::any_of(type.shape, [this](const Expr& size) { return is_inner(size); });
}

std::vector<Expr> Signature::given_sizes() const {
  std::vector<Expr> given = sizes;
  std::erase_if(given,
                [&](const Expr& size) { return is_inner(size) || find_witness(size, inputs); });
  return given;
}

Sizes Signature::bind(std::span<const TensorView> arguments, std::span<const int64_t> given) const {
  const auto refuse = [](const auto& explain) {
    explain();
    return std::optional<Sizes>();
  };
  if (std::optional<Sizes> sizes = match(*this, arguments, given, refuse)) return std::move(*sizes);
  unreachable();  // explaining throws
}

std::optional<Sizes> Signature::try_bind(std::span<const TensorView> arguments,
                                         std::span<const int64_t> given) const {
  return match(*this, arguments, given,
               [](const auto& /*unused*/) { return std::optional<Sizes>(); });
}

}  // namespace afterglow::runtime

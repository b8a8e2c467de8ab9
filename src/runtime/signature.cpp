#include "runtime/signature.h"

#include <algorithm>
#include <optional>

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

std::string describe_range(const Expr& size) {
  const auto [low, high] = size.range();
  return high >= Range::kInfinity ? fmt::format("{} at least {}", size, low)
                                  : fmt::format("{} from {} to {}", size, low, high);
}

/// Of the symbols in `sizes`, such as "batch = 2, length = 5".
std::string describe_values(const Shape& sizes, const Sizes& bound) {
  std::vector<std::string> parts;
  for (const Expr& symbol : bound.symbols) {
    if (std::ranges::any_of(sizes, [&](const Expr& size) { return size.mentions(symbol); }))
      parts.push_back(fmt::format("{} = {}", symbol, bound(symbol)));
  }
  return fmt::format("{}", fmt::join(parts, ", "));
}

}  // namespace

std::vector<Expr> Signature::given_sizes() const {
  std::vector<Expr> given = sizes;
  std::erase_if(given, [&](const Expr& size) { return find_witness(size, inputs).has_value(); });
  return given;
}

Sizes Signature::bind(std::span<const TensorView> arguments, std::span<const int64_t> given) const {
  require<InputError>(arguments.size() == inputs.size(), "expected {} tensor arguments, got {}",
                      inputs.size(), arguments.size());
  for (size_t i = 0; i < inputs.size(); ++i) check_all_but_sizes(inputs[i], arguments[i]);
  Sizes bound{.symbols = sizes};
  for (const Expr& size : sizes) {
    if (const std::optional<Witness> witness = find_witness(size, inputs)) {
      const auto [input, axis, factor] = *witness;
      const int64_t constant = inputs[input].type.shape[axis].constant_term();
      if (!allows(size,
                  bound.values.emplace_back((arguments[input].shape[axis] - constant) / factor))) {
        wrong_shape(inputs[input], arguments[input], " with " + describe_range(size));
      }
    } else {
      require(!given.empty(), "size {} is not a dimension of any input", size);
      if (!allows(size, bound.values.emplace_back(given[0]))) {
        fail<InputError>("expected {}, got {}", describe_range(size), given[0]);
      }
      given = given.subspan(1);
    }
  }
  for (size_t i = 0; i < inputs.size(); ++i) {
    const auto fits = [&](const Expr& expected, int64_t size) { return bound(expected) == size; };
    if (std::ranges::equal(inputs[i].type.shape, arguments[i].shape, fits)) continue;
    const std::string values = describe_values(inputs[i].type.shape, bound);
    wrong_shape(inputs[i], arguments[i], values.empty() ? "" : " with " + values);
  }
  for (const auto& [margin, text] : conditions) {
    if (bound(margin) >= 0) continue;
    fail<InputError>("the model was captured for sizes with {}, but got {}", text,
                     describe_values({margin}, bound));
  }
  return bound;
}

void Signature::require_unshared(std::span<const TensorView> arguments, size_t written) const {
  const std::span<std::byte> ours = arguments[written].extent();
  for (size_t other = 0; other < arguments.size(); ++other) {
    const std::span<std::byte> theirs = arguments[other].extent();
    require<InputError>(
        other == written || std::max(ours.data(), theirs.data()) >=
                                std::min(ours.data() + ours.size(), theirs.data() + theirs.size()),
        "argument '{}': expected memory of its own, because the model writes to it, "
        "got memory shared with '{}'",
        inputs[written].name, inputs[other].name);
  }
}

}  // namespace afterglow::runtime

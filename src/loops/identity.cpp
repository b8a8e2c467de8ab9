// Nothing here lists a statement's fields. They are taken apart by structured bindings, which do
// not compile unless they name every member, so one that is added to the IR cannot be left out.
#include "loops/identity.h"

#include <bit>
#include <map>
#include <ranges>
#include <type_traits>

#include "base/real.h"

namespace afterglow::loops {
namespace {

struct Anything {
  template <typename T>
  operator T() const;
};

/// The most initialisers that the aggregate takes.
template <typename T, typename... Fields>
consteval size_t count_fields() {
  if constexpr (requires { T{Fields{}..., Anything{}}; }) {
    return count_fields<T, Fields..., Anything>();
  } else {
    return sizeof...(Fields);
  }
}

class Encoder {
 public:
  std::string finish() && {
    // Older symbols sort first in any arithmetic that the code generator does.
    for (const size_t number : numbers_ | std::views::values) put(number);
    return std::move(bytes_);
  }

  template <typename T>
  void put(const T& value) {
    if constexpr (std::is_integral_v<T> || std::is_enum_v<T>) {
      put_number(static_cast<uint64_t>(value));
    } else if constexpr (std::ranges::sized_range<T>) {
      put(std::ranges::size(value));
      for (const auto& item : value) put(item);
    } else if constexpr (!std::is_empty_v<T>) {
      put_fields(value);
    }
  }

 private:
  template <typename T>
  void put_fields(const T& value) {
    constexpr size_t kFields = count_fields<T>();
    if constexpr (kFields == 1) {
      const auto& [a] = value;
      put(a);
    } else if constexpr (kFields == 2) {
      const auto& [a, b] = value;
      put_all(a, b);
    } else if constexpr (kFields == 3) {
      const auto& [a, b, c] = value;
      put_all(a, b, c);
    } else if constexpr (kFields == 4) {
      const auto& [a, b, c, d] = value;
      put_all(a, b, c, d);
    } else {
      const auto& [a, b, c, d, e, f, g] = value;
      put_all(a, b, c, d, e, f, g);
    }
  }

  void put_all(const auto&... values) { (put(values), ...); }

  void put(const Operation& operation) {
    put(operation.index());
    std::visit([this](const auto& alternative) { this->put(alternative); }, operation);
  }

  void put(const Scalar& scalar) {
    put_all(scalar.is_float(),
            scalar.is_float() ? std::bit_cast<int64_t>(scalar.to_double()) : scalar.to_int());
  }

  void put(const Expr& expr) { put_all(expr.constant_term(), expr.terms()); }

  /// Ages depend on what the process did before, so symbols are numbered as they appear.
  void put(const AtomRef& atom) {
    [[maybe_unused]] const auto& [kind, age, range, name, lhs, rhs, extent, real, typical] = *atom;
    put(kind);
    if (kind == Atom::Kind::Symbol) {
      const auto [entry, is_new] = numbers_.try_emplace(age, numbers_.size());
      put(entry->second);
      if (!is_new) return;
    }
    put_all(range, lhs, rhs, extent.has_value());
    if (extent) put(*extent);
    if (real) put(*real);
  }

  void put(const Real& real) {
    put_all(real.fn(), real.operands(), std::bit_cast<int64_t>(real.number().value_or(0)),
            real.integer() == nullptr ? Expr() : *real.integer());
  }

  /// LEB128, since most numbers are small.
  void put_number(uint64_t number) {
    for (; number >= 0x80; number >>= 7U) bytes_ += static_cast<char>(number | 0x80U);
    bytes_ += static_cast<char>(number);
  }

  std::string bytes_;
  std::map<uint64_t, size_t> numbers_;  // of symbols, by age
};

}  // namespace

std::string identity(const Kernel& kernel) {
  Encoder encoder;
  encoder.put(kernel);
  return std::move(encoder).finish();
}

}  // namespace afterglow::loops

// Lets fmt print every Afterglow type that has a to_string function.
#pragma once

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <string>
#include <string_view>

namespace afterglow::printing {

// Beats any to_string that needs a conversion, and ties with fmt's own, which takes everything.
template <typename T>
void to_string(const T&) = delete;

template <typename T>
concept Printable = requires(const T& value) {
  { to_string(value) } -> std::convertible_to<std::string_view>;
};

}  // namespace afterglow::printing

template <afterglow::printing::Printable T>
struct fmt::formatter<T> {
  constexpr auto parse(fmt::format_parse_context& context) { return context.begin(); }

  auto format(const T& value, fmt::format_context& context) const {
    return fmt::format_to(context.out(), "{}", to_string(value));
  }
};

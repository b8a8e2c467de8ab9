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
struct fmt::formatter<T> : fmt::formatter<fmt::string_view> {
  auto format(const T& value, fmt::format_context& context) const {
    return fmt::formatter<fmt::string_view>::format(std::string(to_string(value)), context);
  }
};

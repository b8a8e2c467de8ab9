#include "aten/call.h"

#include <algorithm>
#include <ranges>

namespace afterglow::aten {

Call::Call(Graph& graph, DType default_float, std::span<const NamedArgument> arguments)
    : graph_(&graph),
      default_float_(default_float),
      arguments_(arguments),
      read_(arguments.size()) {}

const Argument& Call::operator[](std::string_view name) const {
  const auto found = std::ranges::find(arguments_, name, &NamedArgument::name);
  return (*this)[static_cast<int>(found - arguments_.begin())];
}

const Argument& Call::operator[](int position) const {
  static const Argument kNone;
  if (position >= std::ssize(arguments_)) return kNone;
  read_[position] = true;
  return arguments_[position].value;
}

bool Call::has(std::string_view name) const {
  return std::ranges::count(arguments_, name, &NamedArgument::name) > 0;
}

void Call::ignore(std::initializer_list<std::string_view> names) const {
  for (const std::string_view name : names) (*this)[name];
}

void Call::require_all_read() const {
  for (size_t i = 0; i < arguments_.size(); ++i) {
    require<UnsupportedError>(read_[i] || !arguments_[i].value, "argument '{}' is not supported",
                              arguments_[i].name);
  }
}

const Library& Library::instance() {
  static const Library kLibrary = [] {
    Library library;
    for (const auto define_family :
         {define_activations, define_arithmetic, define_convolutions, define_creation,
          define_indexing, define_joining, define_logic, define_math, define_normalization,
          define_pooling, define_products, define_reductions, define_resampling, define_views}) {
      define_family(library);
    }
    return library;
  }();
  return kLibrary;
}

void Library::define(std::string_view names, const Definition& definition, Kind kind) {
  for (const auto word : std::views::split(names, ' ')) {
    std::string name(word.begin(), word.end());
    if (name.find("::") == std::string::npos) name.insert(0, "aten::");
    ensure(entries_.emplace(name, Entry{definition, kind}).second, "no operator is defined twice");
  }
}

}  // namespace afterglow::aten

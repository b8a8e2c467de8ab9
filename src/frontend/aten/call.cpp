#include "frontend/aten/call.h"

#include <algorithm>
#include <ranges>

namespace afterglow::aten {

Call::Call(Graph& graph, const Dialect& dialect, std::span<const NamedArgument> arguments)
    : graph_(&graph), dialect_(&dialect), arguments_(arguments), read_(arguments.size()) {}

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

Argument Call::run(std::string_view name, const std::vector<NamedArgument>& arguments) const {
  const Call inner(*graph_, *dialect_, arguments);
  return Library::instance().entries().at(std::string(name)).definition(inner);
}

Argument Call::run_on(std::string_view name, const Argument& self) const {
  std::vector<NamedArgument> arguments = all_arguments();
  arguments.at(0).value = self;
  return run(name, arguments);
}

std::vector<NamedArgument> Call::all_arguments() const {
  read_.assign(read_.size(), true);
  return {arguments_.begin(), arguments_.end()};
}

bool Call::has_complex() const {
  return std::ranges::any_of(arguments_, &Argument::has_complex, &NamedArgument::value);
}

bool Call::has_quantized() const {
  return std::ranges::any_of(arguments_, &Argument::has_quantized, &NamedArgument::value);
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
         {define_activations,   define_arithmetic,      define_attention,
          define_convolutions,  define_creation,        define_dequantization,
          define_detection,     define_embedding_bags,  define_indexing,
          define_joining,       define_logic,           define_math,
          define_normalization, define_ordering,        define_pooling,
          define_products,      aten::define_quantized, define_quantized_layers,
          define_recurrent,     define_reductions,      define_resampling,
          define_scattering,    define_strided_views,   define_views,
          define_grid_sampling, aten::define_complex,   define_control_flow,
          define_selection,     define_spectra,         define_suppression}) {
      define_family(library);
    }
    return library;
  }();
  return kLibrary;
}

std::vector<Library::Entry*> Library::entries_named(std::string_view names) {
  std::vector<Entry*> found;
  for (const auto word : std::views::split(names, ' ')) {
    std::string name(word.begin(), word.end());
    if (name.find("::") == std::string::npos) name.insert(0, "aten::");
    found.push_back(&entries_[name]);
  }
  return found;
}

void Library::define(std::string_view names, const Definition& definition, Kind kind) {
  for (Entry* entry : entries_named(names)) {
    ensure(!std::exchange(entry->definition, definition), "no operator is defined twice");
    entry->kind = kind;
  }
}

void Library::define_quantized(std::string_view names, const Definition& definition) {
  for (Entry* entry : entries_named(names)) {
    ensure(!std::exchange(entry->for_quantized, definition), "no operator is defined twice");
  }
}

void Library::define_complex(std::string_view names, const Definition& definition) {
  for (Entry* entry : entries_named(names))
    ensure(!std::exchange(entry->for_complex, definition), "no operator is defined twice");
}

}  // namespace afterglow::aten

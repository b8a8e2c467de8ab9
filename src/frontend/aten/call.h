// What an operator's definition is written with.
#pragma once

#include <functional>
#include <map>
#include <span>
#include <string>

#include "base/error.h"
#include "frontend/aten/conditions.h"
#include "frontend/aten/importer.h"
#include "graph/builders.h"

namespace afterglow::aten {

using namespace graph;  // definitions are compositions of its builders

/// The arguments of one call. It notes which are read: an argument that a definition overlooks
/// makes the call unsupported, and never silently wrong.
class Call {
 public:
  Call(Graph& graph, const Dialect& dialect, std::span<const NamedArgument> arguments);

  Graph& graph() const { return *graph_; }
  DType default_float() const { return dialect_->default_float; }
  const Dialect& dialect() const { return *dialect_; }

  /// None if this overload has no such argument.
  const Argument& operator[](std::string_view name) const;
  const Argument& operator[](int position) const;
  bool has(std::string_view name) const;
  /// The value of the first argument.
  Value self() const { return (*this)[0].value(); }
  /// For arguments that do not affect the result.
  void ignore(std::initializer_list<std::string_view> names) const;

  /// Applies another operator's definition to these arguments.
  Argument run(std::string_view name, const std::vector<NamedArgument>& arguments) const;
  /// Likewise to this call's own arguments, with another in the first place.
  Argument run_on(std::string_view name, const Argument& self) const;

  /// For a definition that passes them on.
  std::vector<NamedArgument> all_arguments() const;

  bool has_quantized() const;
  bool has_complex() const;
  void require_all_read() const;

 private:
  Graph* graph_;
  const Dialect* dialect_;
  std::span<const NamedArgument> arguments_;
  mutable std::vector<bool> read_;
};

/// One definition serves all of an operator's overloads, and its in-place and out= forms.
using Definition = std::function<Argument(const Call&)>;

class Library {
 public:
  enum class Kind : uint8_t { Computes, Views, Traced };
  struct Entry {
    Definition definition;
    Definition for_quantized;  // used when any argument is quantized
    Definition for_complex;    // likewise
    Kind kind = Kind::Computes;
  };

  static const Library& instance();

  /// `names` are separated by spaces, and are in namespace aten unless they name another.
  void define(std::string_view names, const Definition& definition, Kind kind = Kind::Computes);
  /// For operators whose in-place form changes a tensor's shape and not its elements.
  void define_view(std::string_view names, const Definition& definition) {
    define(names, definition, Kind::Views);
  }

  /// For those that only a traced graph can have, as `Dialect::is_traced` says.
  void define_traced(std::string_view names, const Definition& definition) {
    define(names, definition, Kind::Traced);
  }

  void define_quantized(std::string_view names, const Definition& definition);
  void define_complex(std::string_view names, const Definition& definition);
  void define_real_and_complex(std::string_view names, const Definition& definition) {
    define_traced(names, definition);
    define_complex(names, definition);
  }

  const std::map<std::string, Entry, std::less<>>& entries() const { return entries_; }

 private:
  std::vector<Entry*> entries_named(std::string_view names);

  std::map<std::string, Entry, std::less<>> entries_;
};

// One for each file in ops/.
void define_activations(Library& library);
void define_arithmetic(Library& library);
void define_attention(Library& library);
void define_complex(Library& library);
void define_control_flow(Library& library);
void define_convolutions(Library& library);
void define_creation(Library& library);
void define_dequantization(Library& library);
void define_detection(Library& library);
void define_embedding_bags(Library& library);
void define_grid_sampling(Library& library);
void define_indexing(Library& library);
void define_joining(Library& library);
void define_logic(Library& library);
void define_math(Library& library);
void define_normalization(Library& library);
void define_ordering(Library& library);
void define_pooling(Library& library);
void define_products(Library& library);
void define_quantized(Library& library);
void define_quantized_layers(Library& library);
void define_recurrent(Library& library);
void define_reductions(Library& library);
void define_resampling(Library& library);
void define_scattering(Library& library);
void define_selection(Library& library);
void define_spectra(Library& library);
void define_strided_views(Library& library);
void define_suppression(Library& library);
void define_views(Library& library);

}  // namespace afterglow::aten

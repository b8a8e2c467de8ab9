// Builds a graph from calls of ATen operators. Every front end goes through here.
#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "frontend/aten/argument.h"
#include "frontend/aten/inputs.h"

namespace afterglow::aten {

/// One argument under its name in the operator's schema.
struct NamedArgument {
  std::string name;
  Argument value;
};

/// What differs between front ends.
struct Dialect {
  /// What torch.get_default_dtype() returns.
  DType default_float = DType::F32;
  /// A graph that PyTorch has traced may have control flow, sizes from data, complex numbers and
  /// inputs that overlap. A TorchScript graph has none of those here, but may have quantized
  /// tensors.
  bool is_traced = false;
};

struct Imported {
  struct Result {
    bool is_input;    // the caller's own tensor, as opposed to an output
    size_t position;  // not counting the outputs that are written to inputs
  };

  graph::Graph graph;
  std::vector<Result> results;
  std::vector<Quantization> quantizations;  // of each such output; empty for a plain one
};

class Importer {
 public:
  explicit Importer(Dialect dialect = {}) : dialect_(dialect) {}

  Tensor input(std::string name, const TensorType& type);
  /// An input that the model keeps from call to call.
  Tensor state(std::string name, const TensorType& type);
  /// An input that seldom changes.
  Tensor changing_weight(std::string name, const TensorType& type);
  Tensor weight(Array data);
  Tensor deferred_weight(const TensorType& type, graph::Fetch fetch, std::string name);

  /// What the calls so far ask of the sizes. The symbols of any size that is passed in become the
  /// graph's.
  const std::vector<Condition>& conditions() const { return graph_.conditions(); }
  void add_condition(Condition condition) { graph_.add_condition(std::move(condition)); }
  /// For a front end that abandons some calls.
  graph::Graph::Mark mark() const { return graph_.mark(); }
  void abandon_since(graph::Graph::Mark mark) { graph_.abandon_since(mark); }

  /// Applies the operator with this schema name, such as "aten::add_", to all of its schema's
  /// arguments in order. Several results come as a list, with None for any that is not computed.
  /// Throws UnsupportedError if we cannot compile this call, and Error if PyTorch would refuse it
  /// too.
  Argument call(std::string_view name, std::span<const NamedArgument> arguments,
                Origin origin = {});

  /// Ends the import. Tensors from this importer must not be used afterwards.
  Imported finish(std::span<const Tensor> tensors) &&;

 private:
  graph::Graph graph_;
  Dialect dialect_;
  Inputs inputs_;
};

/// Whether any call of the operator with this schema name can be supported.
bool is_defined(std::string_view name, const Dialect& dialect = {});

/// The schema names of all operators, without their in-place forms.
std::vector<std::string> operator_names();

}  // namespace afterglow::aten

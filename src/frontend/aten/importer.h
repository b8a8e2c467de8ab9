// Builds a graph from calls of ATen operators. Every front end goes through here.
#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "frontend/aten/argument.h"

namespace afterglow::aten {

/// One argument under its name in the operator's schema.
struct NamedArgument {
  std::string name;
  Argument value;
};

/// How a front end turns the graph's outputs into the program's effects and results.
struct Epilogue {
  struct WriteBack {
    size_t input;
    size_t output;  // to copy into that input
  };
  struct Result {
    bool is_input;  // the caller's own tensor, as opposed to an output
    size_t position;
  };

  std::vector<WriteBack> write_backs;
  std::vector<Result> results;
  std::vector<Quantization> quantizations;  // of each output; empty for a plain one
};

struct Imported {
  graph::Graph graph;
  Epilogue epilogue;
};

class Importer {
 public:
  /// `default_float` is what torch.get_default_dtype() returns.
  explicit Importer(DType default_float = DType::F32) : default_float_(default_float) {}

  Tensor input(std::string name, const TensorType& type);
  /// An input that seldom changes.
  Tensor changing_weight(std::string name, const TensorType& type);
  Tensor weight(Array data);
  Tensor deferred_weight(const TensorType& type, graph::Fetch fetch);

  /// What the calls so far ask of the sizes. The symbols of any size that is passed in become the
  /// graph's.
  const std::vector<Condition>& conditions() const { return graph_.conditions(); }
  void add_condition(Condition condition) { graph_.add_condition(std::move(condition)); }
  /// For a front end that abandons some calls.
  void remove_conditions_from(size_t first) { graph_.remove_conditions_from(first); }

  /// Applies a graph that was imported earlier, with the same symbols.
  std::vector<Tensor> call(const graph::Graph& callee, std::span<const Tensor> arguments);
  /// Applies the operator with this schema name, such as "aten::add_", to all of its schema's
  /// arguments in order. Several results come as a list, with None for any that is not computed.
  /// Throws UnsupportedError if we cannot compile this call, and Error if PyTorch would refuse it
  /// too.
  Argument call(std::string_view name, std::span<const NamedArgument> arguments,
                graph::Origin origin = {});

  /// Ends the import. Tensors from this importer must not be used afterwards.
  Imported finish(std::span<const Tensor> results) &&;

 private:
  graph::Graph graph_;
  DType default_float_;
  std::vector<Tensor> inputs_;
};

/// Whether any call of the operator with this schema name can be supported.
bool is_defined(std::string_view name);

/// The schema names of all operators, without their in-place forms.
std::vector<std::string> operator_names();

}  // namespace afterglow::aten

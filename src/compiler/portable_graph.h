// Keeps a graph that suits any target beside a compiled one, without keeping its weights twice.
#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "graph/compact.h"

namespace afterglow::compiler {

/// Its weights are deferred. Fetching one undoes its packing where that is exact, as it
/// is for all but Winograd's method. The others are stored beside the packed ones.
class PortableGraph {
 public:
  /// Copies `graph`, and makes its weights outputs of it, which passes then keep track of.
  /// If `names_weights`, those that are equal in two graphs get the same name.
  PortableGraph(graph::Graph& graph, bool names_weights);

  /// Takes those outputs away again. Returns the values that `finish` needs: the graph's hoistable
  /// ones, and then any weights that cannot be had from them.
  std::vector<graph::Value> plan(graph::Graph& graph);

  std::shared_ptr<const graph::CompactGraph> finish(const std::vector<Array>& values) &&;

 private:
  using Change = std::function<Array(const Array&)>;

  struct Unpacking {
    std::optional<size_t> source;  // of `start`, among the planned values
    Array start;
    std::vector<Change> changes;
  };

  size_t outputs_;
  std::vector<std::shared_ptr<Unpacking>> unpackings_;
  std::shared_ptr<const graph::CompactGraph> graph_;
};

}  // namespace afterglow::compiler

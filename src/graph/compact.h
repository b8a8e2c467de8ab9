// A graph that is only kept for later, in a fraction of the memory.
#pragma once

#include <memory>
#include <unordered_set>
#include <vector>

#include "graph/graph.h"

namespace afterglow::graph {

/// A node has room for every primitive's attributes, and most of a model's nodes repeat others'.
/// Here each set of them is held once, and types are inferred again.
class CompactGraph {
 public:
  explicit CompactGraph(const Graph& graph);

  /// The same nodes and symbols, with the inputs first.
  Graph expanded() const;

 private:
  struct Entry {
    Op op;
    uint32_t operand_count;
    const Attributes* attributes;  // null for a constant
    std::shared_ptr<const Origin> origin;
  };

  struct Hash {
    size_t operator()(const Attributes& attributes) const;
  };

  /// The graph's frame, with its constants as outputs.
  Graph sources_;
  std::unordered_set<Attributes, Hash> attributes_;
  std::vector<Entry> entries_;
  /// Positions among the inputs and then the entries.
  std::vector<uint32_t> operands_;
  std::vector<uint32_t> outputs_;
};

}  // namespace afterglow::graph

// What the groups of one kernel share: its statements, its buffers and its checks.
#pragma once

#include <string>
#include <unordered_map>
#include <vector>

#include "base/machine_code.h"
#include "graph/graph.h"
#include "kernels/plan.h"
#include "loops/builder.h"

namespace afterglow::kernels {

struct Generated {
  loops::Kernel kernel;
  /// The kernel's buffers hold `results`, and then `reads`. For an update, the first must hold the
  /// old data when the kernel starts.
  std::vector<graph::Value> results;
  std::vector<graph::Value> reads;
  std::vector<Fault> faults;
  Plan plan;

  // For people.
  std::string kind;
  std::string decisions;
  std::vector<graph::Value> members;
};

class Frame {
 public:
  Frame(std::vector<graph::Value> results, const Target& target);

  loops::Builder& builder() { return builder_; }

  const loops::Pointer& destination(graph::Value result) const { return destinations_.at(result); }
  /// A new buffer of the kernel, unless the value has been read or kept before.
  loops::Pointer source(graph::Value value);
  /// From now on, groups store the value there and read it from there.
  void keep(graph::Value value, const loops::Pointer& memory);

  /// The number of the check that reports it.
  int number_of(Fault fault);

  Generated finish() &&;

 private:
  loops::Builder builder_;
  Generated generated_;
  std::unordered_map<graph::Value, loops::Pointer> destinations_;
  std::unordered_map<graph::Value, loops::Pointer> sources_;
};

}  // namespace afterglow::kernels

// Calls in which an input that is written to shares memory with another.
//
// Compiled code takes them to be apart. Where it reads the other only before the write, it runs on
// a copy. Otherwise the interpreter follows each write through the caller's memory, which is slow
// but gives eager's answer.
#pragma once

#include <memory>

#include "graph/compact.h"
#include "runtime/executable.h"

namespace afterglow::compiler {

class Overlaps {
 public:
  explicit Overlaps(const graph::Graph& graph);

  bool need_the_graph() const { return !reread_.empty(); }

  /// `graph` may be null.
  std::shared_ptr<const runtime::Executable> guard(std::shared_ptr<const runtime::Executable> apart,
                                                   const graph::CompactGraph* graph) const;

 private:
  graph::Writes writes_;
  Ints reread_;  // the inputs that are read after a write to another
};

}  // namespace afterglow::compiler

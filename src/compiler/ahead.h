// Compiles for a CPU that may be another than this one.
#pragma once

#include "compiler/compiler.h"
#include "loops/ir.h"
#include "target/target.h"

namespace afterglow::compiler {

/// A program that lacks only its machine code.
struct Assembled {
  runtime::Program program;
  std::vector<loops::Kernel> kernels;  // the distinct ones
  Report report;
};

void add_code(Assembled& assembled, const Target& target, const Options& options);

struct Ahead : Assembled {
  runtime::Aliasing aliasing;
};

/// The options' team does the work on constants, and their target is not read.
Ahead compile_ahead(graph::Graph graph, const Target& target, const Options& options);

}  // namespace afterglow::compiler

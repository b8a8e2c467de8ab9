// From a graph to a program for one target: fusion, chains, placement, and then the plan of memory.
#pragma once

#include <vector>

#include "kernels/kernels.h"
#include "runtime/program.h"
#include "runtime/threads.h"
#include "schedule/tasks.h"

namespace afterglow::schedule {

struct Scheduled {
  struct Kernel : kernels::Generated {
    /// How often a call has run it, once that is over.
    Expr runs;
  };

  /// Without its code and its constants' elements. Each launch has the kernel of its own number.
  runtime::Program program;
  std::vector<Kernel> kernels;
  std::vector<graph::Value> constants;
};

/// Needs a simplified graph with packed weights.
Scheduled make_schedule(const graph::Graph& graph, const Target& target, runtime::Team team = {},
                        const Planner& planner = {});

runtime::Signature signature_of(const graph::Graph& graph);

}  // namespace afterglow::schedule

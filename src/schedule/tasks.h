// Writes a kernel: the loop over its tasks, and the generators' tiles within that.
#pragma once

#include <functional>

#include "kernels/frame.h"
#include "schedule/chains.h"

namespace afterglow::schedule {

/// May replace the usual plan of the group that has this root.
using Planner = std::function<kernels::Plan(graph::Value root, const kernels::Plan& usual)>;

kernels::Generated generate(const Chain& chain, const Target& target, const Planner& planner = {});

}  // namespace afterglow::schedule

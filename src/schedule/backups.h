// Says what a call has to keep of its inputs before it writes to them, so that it can undo that.
#pragma once

#include <map>

#include "schedule/placement.h"

namespace afterglow::schedule {

/// By the step that each comes before. State is always kept, since a call can be interrupted at any
/// time, and an argument only if the call can still fail.
std::multimap<size_t, runtime::Backup> plan_backups(const graph::Graph& graph,
                                                    const Placement& placement);

}  // namespace afterglow::schedule

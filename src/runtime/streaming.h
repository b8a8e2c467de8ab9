#pragma once

#include <functional>
#include <span>

#include "runtime/program.h"
#include "runtime/threads.h"

namespace afterglow::runtime {

/// Runs a program of fixed sizes once. Each input is fetched for the first step that reads it and
/// dropped after the last, so they need not fit in memory together. Returns false if a check fails.
bool run_streaming(const Program& program, const std::function<Array(size_t input)>& fetch,
                   std::span<std::byte* const> outputs, Team team);

}  // namespace afterglow::runtime

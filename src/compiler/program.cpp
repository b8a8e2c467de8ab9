#include <algorithm>
#include <unordered_map>

#include "codegen/codegen.h"
#include "compiler/backends.h"
#include "compiler/code_cache.h"
#include "loops/identity.h"
#include "runtime/runner.h"
#include "schedule/memory.h"
#include "schedule/schedule.h"

namespace afterglow::compiler {
namespace {

using graph::Value;
using runtime::Location;
using Steps = std::span<const schedule::Step>;
using Locations = std::unordered_map<Value, Location>;

void place_constants(Steps steps, bool owns_large_constants, runtime::Program& program,
                     Locations& locations) {
  for (const schedule::Step& step : steps) {
    for (const Value read : step.reads) {
      if (!is_constant(read) || locations.contains(read)) continue;
      locations.emplace(read, Location{Location::Space::Constant, std::ssize(program.constants)});
      const Array data = contents(read);
      const bool is_ours = owns_large_constants && !graph::is_small(read.type());
      program.constants.push_back(is_ours ? data : data.clone());
    }
  }
}

Locations place_values(const graph::Graph& graph, Steps steps, runtime::Program& program) {
  Locations locations;
  for (int64_t i = 0; i < std::ssize(graph.inputs()); ++i) {
    locations.emplace(graph.inputs()[i], Location{Location::Space::Input, i});
  }
  const schedule::MemoryPlan plan = schedule::plan_memory(steps);
  for (const auto& [value, offset] : plan.offsets) {
    locations.emplace(value, Location{Location::Space::Arena, offset});
  }
  program.arena_bytes = plan.arena_bytes;
  return locations;
}

/// Adds the steps to the program, and returns their distinct kernels.
std::vector<const loops::Kernel*> add_steps(Steps steps, Locations locations,
                                            runtime::Program& program) {
  std::vector<const loops::Kernel*> kernels;
  std::unordered_map<std::string, size_t> numbers;
  for (const schedule::Step& step : steps) {
    const auto [number, is_new] = numbers.try_emplace(loops::identity(step.kernel), kernels.size());
    if (is_new) {
      kernels.push_back(&step.kernel);
      program.scratch_bytes = max(program.scratch_bytes, step.kernel.scratch_bytes);
    }
    const Location result =
        step.output ? Location{Location::Space::Output, static_cast<int64_t>(*step.output)}
                    : locations.at(step.result);
    locations.try_emplace(step.result, result);  // later steps may read an output
    std::vector<Location> buffers{result};
    for (const Value read : step.reads) buffers.push_back(locations.at(read));
    program.steps.push_back({number->second, std::move(buffers), step.kernel.tasks, step.faults});
  }
  return kernels;
}

Report describe(Steps steps, const runtime::Program& program, const Target& target) {
  Report report{.target = std::string(target.name),
                .distinct_kernels = program.kernels.size(),
                .arena_bytes = program.arena_bytes};
  for (const MachineCode& code : program.kernels) report.code_bytes += std::ssize(code.bytes);
  for (const Array& data : program.constants)
    report.constant_bytes += byte_size(data.type()).value();
  std::unordered_map<Value, size_t> producers;
  for (const schedule::Step& step : steps) {
    Report::Kernel kernel{step.kind, step.result.type(), step.decisions};
    for (const Value read : step.reads) {
      if (producers.contains(read)) kernel.sources.push_back(producers[read]);
    }
    producers.emplace(step.result, report.kernels.size());
    std::vector<graph::Origin>& origins = kernel.origins;
    for (const Value member : step.members) {
      kernel.multiply_adds += multiply_adds(member);
      // A view belongs to no kernel in particular, unless the kernel is just a copy of it.
      const bool counts = !is_view(member) || step.kind == "copy";
      if (counts && std::ranges::count(origins, *member->origin) == 0)
        origins.push_back(*member->origin);
    }
    report.kernels.push_back(std::move(kernel));
  }
  return report;
}

}  // namespace

Scheduled schedule_program(const graph::Graph& graph, const Target& target, const Options& options,
                           bool owns_large_constants) {
  Scheduled result{.steps = schedule::make_steps(graph, target),
                   .program = {.signature = signature_of(graph)}};
  Locations locations = place_values(graph, result.steps, result.program);
  place_constants(result.steps, owns_large_constants, result.program, locations);
  result.kernels = add_steps(result.steps, std::move(locations), result.program);
  if (options.dump) {
    for (const loops::Kernel* kernel : result.kernels) {
      options.dump("loops", loops::print(*kernel));
      options.dump("assembly", codegen::assembly(*kernel, target));
    }
  }
  return result;
}

Scheduled generate_program(const graph::Graph& graph, const Target& target, const Options& options,
                           bool owns_large_constants) {
  Scheduled result = schedule_program(graph, target, options, owns_large_constants);
  result.program.kernels = cached_machine_code(result.kernels, target, options);
  return result;
}

Compiled load_program(Scheduled scheduled, const Target& target) {
  Report report = describe(scheduled.steps, scheduled.program, target);
  return {runtime::load(std::move(scheduled.program)), std::move(report)};
}

}  // namespace afterglow::compiler

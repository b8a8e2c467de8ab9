#include <algorithm>
#include <unordered_map>

#include "codegen/codegen.h"
#include "compiler/backends.h"
#include "compiler/code_cache.h"
#include "loops/identity.h"

namespace afterglow::compiler {
namespace {

using graph::Value;
using runtime::Launch;

std::vector<Launch*> launches_of(runtime::Program& program) {
  std::vector<Launch*> launches;
  for (runtime::Instruction& instruction : program.instructions) {
    if (auto* launch = std::get_if<Launch>(&instruction)) launches.push_back(launch);
  }
  return launches;
}

/// The module that holds both layers, or else the second.
std::string module_around(std::string first, const std::string& second) {
  while (!first.empty() && second != first && !second.starts_with(first + ".")) {
    const size_t dot = first.rfind('.');
    first.resize(dot == std::string::npos ? 0 : dot);
  }
  return first.empty() ? second : first;
}

Report::Kernel describe(const schedule::Scheduled::Kernel& kernel) {
  const Value result = kernel.results.back();
  Report::Kernel described{
      .kind = kernel.kind,
      .result = result.type(),
      .decisions = kernel.decisions,
      .layer = result->origin->layer,
      .cost = cost_of(kernel.members, kernel.reads, kernel.results, &kernel.kernel),
      .runs = kernel.runs};
  std::vector<Origin>& origins = described.origins;
  std::string of_anchors;
  for (const Value member : kernel.members) {
    if (category(member->op) == graph::Category::Anchor)
      described.layer = of_anchors = module_around(of_anchors, member->origin->layer);
    // A view belongs to no kernel in particular, unless the kernel is just a copy of it.
    const bool counts = !is_view(member) || kernel.kind == "copy";
    if (counts && std::ranges::count(origins, *member->origin) == 0)
      origins.push_back(*member->origin);
  }
  if (result.is(graph::Op::Update) && std::ranges::count(origins, *result->origin) == 0)
    origins.push_back(*result->origin);
  return described;
}

Report describe(schedule::Scheduled& scheduled, const Target& target) {
  Report report{.target = std::string(target.name)};
  for (const runtime::Arena& arena : scheduled.program.arenas) report.arena_bytes += arena.bytes;
  for (const Value constant : scheduled.constants)
    report.constant_bytes += byte_size(constant.type()).value();
  std::unordered_map<size_t, size_t> last_writers;  // of the buffers
  for (const Launch* launch : launches_of(scheduled.program)) {
    Report::Kernel& kernel =
        report.kernels.emplace_back(describe(scheduled.kernels[launch->number]));
    for (const size_t buffer : launch->buffers) {
      if (last_writers.contains(buffer)) kernel.sources.push_back(last_writers[buffer]);
    }
    for (size_t i = 0; i < launch->results; ++i) last_writers[launch->buffers[i]] = launch->number;
  }
  return report;
}

}  // namespace

Assembled assemble(const graph::Graph& graph, const Target& target, const Options& options,
                   bool owns_large_constants, const schedule::Planner& planner) {
  schedule::Scheduled scheduled = schedule::make_schedule(graph, target, options.team, planner);
  Assembled result{.report = describe(scheduled, target)};
  result.program = std::move(scheduled.program);
  for (const Value constant : scheduled.constants) {
    const Array data = contents(constant);
    const bool is_ours = owns_large_constants && !graph::is_small(constant.type());
    result.program.constants.push_back(is_ours ? data : data.clone());
  }
  std::unordered_map<std::string, size_t> numbers;
  for (Launch* launch : launches_of(result.program)) {
    loops::Kernel& kernel = scheduled.kernels[launch->number].kernel;
    const auto [number, is_new] = numbers.try_emplace(loops::identity(kernel), numbers.size());
    launch->kernel = number->second;
    if (is_new) result.kernels.push_back(std::move(kernel));
  }
  result.report.distinct_kernels = result.kernels.size();
  if (options.dump) {
    for (const loops::Kernel& kernel : result.kernels) {
      options.dump("loops", loops::print(kernel));
      options.dump("assembly", codegen::assembly(kernel, target));
    }
  }
  return result;
}

void add_code(Assembled& assembled, const Target& target, const Options& options) {
  assembled.program.kernels = cached_machine_code(assembled.kernels, target, options);
  for (const MachineCode& code : assembled.program.kernels)
    assembled.report.code_bytes += std::ssize(code.bytes);
}

Assembled generate_program(const graph::Graph& graph, const Target& target, const Options& options,
                           bool owns_large_constants, const schedule::Planner& planner) {
  Assembled result = assemble(graph, target, options, owns_large_constants, planner);
  add_code(result, target, options);
  return result;
}

}  // namespace afterglow::compiler

#include <algorithm>
#include <cstring>

#include "codegen/codegen.h"
#include "compiler/cost.h"
#include "loops/builder.h"
#include "runtime/runner.h"

namespace afterglow::compiler {
namespace {

using loops::Builder;
using loops::Value;

/// The operands of a multiply-add or, if they are narrower than the sums, of a dot product.
struct Instruction {
  DType sums;
  DType left;
  DType right;
};

Instruction instruction_for(Arithmetic arithmetic, const Target& target) {
  const DotInstruction& fastest = target.dot_for_bytes(1);
  const DType byte = is_byte(fastest.left) ? fastest.left : DType::U8;
  switch (arithmetic) {
    case Arithmetic::Float32: return {DType::F32, DType::F32, DType::F32};
    case Arithmetic::Float64: return {DType::F64, DType::F64, DType::F64};
    case Arithmetic::BFloat16: return {DType::F32, DType::BF16, DType::BF16};
    case Arithmetic::Int16: return {DType::I32, DType::I16, DType::I16};
    case Arithmetic::Int8: return {DType::I32, byte, DType::I8};
    case Arithmetic::Int4: return {fastest.sums, byte, DType::I8};
  }
  unreachable("every arithmetic has an instruction");
}

/// As many independent sums as fit in registers, to hide the latency of an instruction.
int64_t chains_for(const Target& target) { return target.vector_registers - 4; }

/// Each sum is its own factor, so that no product can be moved out of the loop.
loops::Kernel multiply_add_loop(const Target& target, Instruction types, int64_t tasks,
                                int64_t steps) {
  Builder b(target, {});
  const auto lanes = static_cast<int>(target.vector_bytes / size_of(types.sums));
  const int64_t chains = chains_for(target);
  const loops::Pointer sink = b.scratch(types.sums, chains * lanes);
  b.tasks(tasks, [&](const Expr& task) {
    const auto number = [&](const Expr& n, DType dtype, int64_t count) {
      return b.splat(b.convert(b.index(n), dtype), static_cast<int>(count));
    };
    std::vector<loops::Variable> sums;
    for (int64_t i = 0; i < chains; ++i)
      sums.push_back(b.variable(number(task + i, types.sums, lanes)));
    const bool is_dot = types.left != types.sums;
    const Value term = number(task + 1, types.left, is_dot ? 4 / size_of(types.left) : lanes);
    b.loop(steps, [&](const Expr&) {
      for (const loops::Variable& sum : sums) {
        const Value x = b.read(sum);
        b.assign(sum, is_dot ? b.dot(x, term, b.bits(x, types.right)) : mul_add(x, 0.5, term));
      }
    });
    const Expr lane = b.lane(lanes, lanes);
    for (int64_t i = 0; i < chains; ++i) b.store(sink, lane + i * lanes, b.read(sums[i]));
  });
  return std::move(b).finish();
}

/// Each task walks several runs at once, since one alone does not keep the memory busy.
loops::Kernel reading_loop(const Target& target, int64_t tasks, int64_t words) {
  constexpr int64_t kRuns = 4;
  Builder b(target, {});
  const int lanes = target.lanes();
  const int64_t run = words / tasks / kRuns;
  const loops::Pointer sink = b.parameter(DType::I32, tasks * lanes, false);
  const loops::Pointer data = b.parameter(DType::I32, words, true);
  b.tasks(tasks, [&](const Expr& task) {
    const Expr lane = b.lane(lanes, lanes);
    const loops::Variable sum = b.variable(b.splat(b.literal(DType::I32, 0), lanes));
    b.loop(run / lanes, [&](const Expr& step) {
      for (int64_t i = 0; i < kRuns; ++i)
        b.assign(sum, b.read(sum) + b.load(data, (task * kRuns + i) * run + step * lanes + lane));
    });
    b.store(sink, task * lanes + lane, b.read(sum));
  });
  return std::move(b).finish();
}

/// Repeats the program's one launch within a single call, so that waking the team is not timed. On
/// a busy machine, some of many short tries fall between its interruptions.
double quickest_seconds(runtime::Program program, runtime::Team team, size_t tries) {
  runtime::Launch launch = std::get<runtime::Launch>(program.instructions[0]);
  while (++launch.number < tries) program.instructions.emplace_back(launch);
  std::vector<double> seconds(tries);
  Sizes none;
  runtime::load(std::move(program))->run({.team = team, .launch_seconds = seconds}, none);
  return std::ranges::min(seconds);
}

}  // namespace

double measure_peak(const std::string& target_name, runtime::Team team, Arithmetic arithmetic) {
  constexpr size_t kTries = 50;
  constexpr int64_t kInstructionsPerTask = 100'000;
  const Target& target = host_target(target_name);
  const Instruction types = instruction_for(arithmetic, target);
  const int64_t tasks = int64_t{32} * team.size;
  const int64_t steps = kInstructionsPerTask / chains_for(target);
  const loops::Kernel kernel = multiply_add_loop(target, types, tasks, steps);
  const double seconds = quickest_seconds({.kernels = {codegen::generate(kernel, target)},
                                           .arenas = {{.scratch_bytes = kernel.scratch_bytes}},
                                           .buffers = {{runtime::Location::Space::Arena}},
                                           .instructions = {runtime::Launch{0, 0, {0}, tasks}}},
                                          team, kTries);
  const int64_t products = target.vector_bytes / size_of(types.right);
  return static_cast<double>(tasks * steps * chains_for(target) * products) / seconds;
}

double measure_bandwidth(const std::string& target_name, runtime::Team team) {
  using Space = runtime::Location::Space;
  constexpr size_t kTries = 8;
  constexpr int64_t kBytes = int64_t{128} << 20;  // more than most caches hold
  constexpr int64_t kTasks = 250;  // no power of two, or all runs would share their cache sets
  const Target& target = host_target(target_name);
  const int64_t words = round_up(kBytes / 4, kTasks * 1024).value();
  const Array data(DType::I32, {words});
  std::memset(data.view().data, 1, words * 4);  // pages that were never written are all one page
  const loops::Kernel kernel = reading_loop(target, kTasks, words);
  const double seconds = quickest_seconds(
      {.kernels = {codegen::generate(kernel, target)},
       .constants = {data},
       .arenas = {{.bytes = kTasks * target.vector_bytes, .scratch_bytes = kernel.scratch_bytes}},
       .buffers = {{Space::Arena}, {Space::Constant}},
       .instructions = {runtime::Launch{0, 0, {0, 1}, kTasks}}},
      team, kTries);
  return static_cast<double>(words * 4) / seconds;
}

}  // namespace afterglow::compiler

#include <algorithm>
#include <chrono>

#include "codegen/codegen.h"
#include "compiler/compiler.h"
#include "loops/builder.h"
#include "runtime/runner.h"

namespace afterglow::compiler {
namespace {

/// Enough independent sums to hide the latency of a multiply-add.
constexpr int64_t kChains = 12;
constexpr int64_t kSteps = 50'000;

loops::Kernel multiply_add_loop(const Target& target, int64_t tasks) {
  loops::Builder b(target, {});
  const int lanes = target.lanes();
  const loops::Pointer sink = b.scratch(DType::F32, kChains * lanes);
  b.tasks(tasks, [&](const Expr& task) {
    const auto number = [&](const Expr& n) {
      return b.splat(b.convert(b.index(n), DType::F32), lanes);
    };
    std::vector<loops::Variable> sums;
    for (int64_t i = 0; i < kChains; ++i) sums.push_back(b.variable(number(task + i)));
    const loops::Value term = number(task + 1);
    b.loop(kSteps, [&](const Expr&) {
      for (const loops::Variable& sum : sums) b.assign(sum, mul_add(b.read(sum), 0.5, term));
    });
    const Expr lane = b.lane(lanes, lanes);
    for (int64_t i = 0; i < kChains; ++i) b.store(sink, lane + i * lanes, b.read(sums[i]));
  });
  return std::move(b).finish();
}

}  // namespace

double measure_peak(const std::string& target_name, runtime::Team team) {
  using Clock = std::chrono::steady_clock;
  constexpr int kTries = 5;
  const Target& target = host_target(target_name);
  const int64_t tasks = int64_t{32} * team.size;
  const loops::Kernel kernel = multiply_add_loop(target, tasks);
  const auto executable = runtime::load({.kernels = {codegen::generate(kernel, target)},
                                         .arenas = {{.scratch_bytes = kernel.scratch_bytes}},
                                         .buffers = {{runtime::Location::Space::Arena}},
                                         .instructions = {runtime::Launch{0, 0, {0}, tasks}}});
  Sizes none;
  std::chrono::duration<double> best = std::chrono::hours(1);
  for (int i = 0; i < kTries; ++i) {
    const Clock::time_point start = Clock::now();
    executable->run({.team = team}, none);
    best = std::min<std::chrono::duration<double>>(best, Clock::now() - start);
  }
  return static_cast<double>(tasks * kSteps * kChains * target.lanes()) / best.count();
}

}  // namespace afterglow::compiler

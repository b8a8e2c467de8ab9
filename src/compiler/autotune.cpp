// Each candidate is a whole program, so that a kernel finds the caches as it would in a call.
#include "compiler/autotune.h"

#include <algorithm>
#include <array>
#include <map>
#include <unordered_map>

#include "base/format.h"
#include "base/hash.h"
#include "compiler/backends.h"
#include "compiler/code_cache.h"
#include "loops/identity.h"
#include "runtime/rehearsal.h"
#include "target/tuning.h"

namespace afterglow::compiler {
namespace {

using graph::Value;
using kernels::Plan;

/// Loops are in their first iteration, and a count from the data is one that can occur.
Sizes typical_sizes(const graph::Graph& graph) {
  Sizes sizes{graph.sizes()};
  for (const Expr& size : graph.sizes()) sizes.values.push_back(estimate(size));
  for (const Value node : graph.nodes()) {
    if (node.is(graph::Op::Loop))
      sizes.values[sizes.position_of(*node->attributes.symbol.as_symbol())] = 0;
  }
  for (size_t i = 0; i < sizes.values.size(); ++i) {
    if (const std::optional<Expr>& extent = graph.sizes()[i].as_symbol()->extent)
      sizes.values[i] = std::min(sizes.values[i], std::max<int64_t>(sizes(*extent) - 1, 0));
  }
  return sizes;
}

/// For each candidate, the least time of each launch.
std::vector<std::vector<double>> time_candidates(const graph::Graph& graph, const Target& target,
                                                 Options options, const Sizes& sizes,
                                                 const std::vector<size_t>& launches) {
  options.cache_folder.clear();
  options.dump = nullptr;
  std::vector<runtime::Program> programs;
  for (int number = 0; number < kCandidates; ++number) {
    const auto planner = [=](Value, const Plan& usual) { return candidate(usual, number); };
    programs.push_back(generate_program(graph, target, options, true, planner).program);
  }
  return runtime::rehearse(programs, sizes, launches, options.team, tuning::kTuningRounds);
}

}  // namespace

Plan candidate(Plan usual, int number) {
  const auto halve = [](int64_t& choice) { choice -= choice / 2; };
  switch (number) {
    case 1: usual.block_rows *= 2; break;
    case 2: halve(usual.block_rows); break;
    case 3: usual.block_columns *= 2; break;
    case 4: halve(usual.block_columns); break;
    case 5: usual.fewest_tiles *= 4; break;
    case 6: halve(usual.fewest_tiles); break;
    case 7: usual.tile_rows -= usual.tile_rows > 2 ? 1 : 0; break;
    default: break;
  }
  return usual;
}

schedule::Planner autotune(const graph::Graph& graph, const Target& target,
                           const Options& options) {
  const Sizes sizes = typical_sizes(graph);
  if (!sizes.meet(all_conditions(graph, graph::Scopes(graph)))) return {};

  const schedule::Scheduled usual = schedule::make_schedule(graph, target, options.team);
  std::vector<size_t> launches;
  std::vector<std::string> identities;
  for (size_t i = 0; i < usual.kernels.size(); ++i) {
    if (usual.kernels[i].plan == Plan() || sizes(usual.kernels[i].runs) <= 0) continue;
    launches.push_back(i);
    identities.push_back(digest(loops::identity(usual.kernels[i].kernel)));
  }
  if (launches.empty()) return {};

  const std::string subject = fmt::format("plans {} {} {} {} {}", target.name, target.l2_bytes,
                                          target.threads, sizes.values, identities);
  const std::string winners = cached(subject, options, [&] {  // a byte for each launch
    const auto seconds = time_candidates(graph, target, options, sizes, launches);
    // Layers with the same code choose together, so that they keep sharing it.
    std::map<std::string, std::array<double, kCandidates>> totals;
    for (size_t i = 0; i < launches.size(); ++i) {
      for (int number = 0; number < kCandidates; ++number)
        totals[identities[i]].at(number) +=
            seconds[number][i] * (number == 0 ? 1 : tuning::kLeastTunedGain);
    }
    std::string bytes;
    for (const std::string& identity : identities)
      bytes +=
          static_cast<char>(std::ranges::min_element(totals[identity]) - totals[identity].begin());
    return bytes;
  });

  std::unordered_map<Value, int> numbers;
  for (size_t i = 0; i < launches.size(); ++i) {
    for (const Value member : usual.kernels[launches[i]].members)
      numbers[member] = static_cast<uint8_t>(winners.at(i));
  }
  return [numbers = std::move(numbers)](Value root, const Plan& plan) {
    return numbers.contains(root) ? candidate(plan, numbers.at(root)) : plan;
  };
}

}  // namespace afterglow::compiler

#include "schedule/schedule.h"

#include <unordered_map>

#include "schedule/fusion.h"

namespace afterglow::schedule {

std::vector<Step> make_steps(const graph::Graph& graph, const Target& target) {
  std::vector<Step> steps;
  std::unordered_map<graph::Value, size_t> producer;
  for (const kernels::Group& group : fuse(graph)) {
    producer.emplace(group.root, steps.size());
    steps.push_back({generate(group, target)});
  }
  for (size_t position = 0; position < graph.outputs().size(); ++position) {
    const graph::Value output = graph.outputs()[position];
    if (numel(output.shape()) == 0) continue;
    if (const auto claimed = producer.extract(output)) {
      steps[claimed.mapped()].output = position;
    } else {
      steps.push_back({kernels::generate({.root = output}, target), position});
    }
  }
  return steps;
}

}  // namespace afterglow::schedule

#include "kernels/frame.h"

#include <algorithm>

namespace afterglow::kernels {

Frame::Frame(std::vector<graph::Value> results, const Target& target)
    : builder_(target, results.at(0).graph().sizes()), generated_{.results = std::move(results)} {
  for (const graph::Value result : generated_.results)
    destinations_.emplace(result, builder_.parameter(result.dtype(), numel(result.shape()), false));
}

loops::Pointer Frame::source(graph::Value value) {
  const auto [entry, is_new] = sources_.try_emplace(value);
  if (is_new) {
    entry->second = builder_.parameter(value.dtype(), numel(value.shape()), true);
    generated_.reads.push_back(value);
  }
  return entry->second;
}

void Frame::keep(graph::Value value, const loops::Pointer& memory) {
  sources_[value] = destinations_[value] = memory;
}

int Frame::number_of(Fault fault) {
  auto known = std::ranges::find(generated_.faults, fault.message, &Fault::message);
  if (known == generated_.faults.end()) known = generated_.faults.insert(known, std::move(fault));
  return static_cast<int>(known - generated_.faults.begin()) + 1;
}

Generated Frame::finish() && {
  generated_.kernel = std::move(builder_).finish();
  return std::move(generated_);
}

}  // namespace afterglow::kernels

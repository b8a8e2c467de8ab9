#include "runtime/streaming.h"

#include <algorithm>
#include <map>

#include "platform/executable_memory.h"
#include "runtime/region.h"

namespace afterglow::runtime {

bool run_streaming(const Program& program, const std::function<Array(size_t)>& fetch,
                   std::span<std::byte* const> outputs, Team team) {
  std::vector<const Step*> last_reader(program.signature.inputs.size());
  for (const Step& step : program.steps) {
    for (const auto& [space, position] : step.buffers) {
      if (space == Location::Space::Input) last_reader[position.value()] = &step;
    }
  }

  const platform::LoadedCode code(program.kernels);
  const int64_t scratch_bytes = aligned(program.scratch_bytes.value());
  const Buffer scratch = allocate(scratch_bytes * team.size);
  const Buffer arena = allocate(program.arena_bytes.value());
  std::map<int64_t, Array> inputs;
  const auto address = [&](const Location& location) -> void* {
    const int64_t position = location.position.value();
    switch (location.space) {
      case Location::Space::Output: return outputs[position];
      case Location::Space::Constant: return program.constants[position].view().data;
      case Location::Space::Arena: return arena.get() + position;
      case Location::Space::Input: break;
    }
    if (!inputs.contains(position)) {
      const Array input = fetch(position);
      inputs.emplace(position, input.view().is_contiguous() ? input : input.clone());
    }
    return inputs.at(position).view().data;
  };

  Region region;
  for (const Step& step : program.steps) {
    std::vector<void*> buffers(step.buffers.size());
    std::ranges::transform(step.buffers, buffers.begin(), address);
    const Launch launch{code[step.kernel], buffers.data(),
                        std::max<int64_t>(step.tasks.value(), 1)};
    const Region::Job job{.launches = {&launch, 1},
                          .scratch = scratch.get(),
                          .scratch_bytes = scratch_bytes,
                          .team = launch.tasks > 1 ? team : Team{}};
    if (region.run(job)) return false;
    std::erase_if(inputs, [&](const auto& entry) { return last_reader[entry.first] == &step; });
  }
  return true;
}

}  // namespace afterglow::runtime

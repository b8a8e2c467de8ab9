#include "runtime/streaming.h"

#include <algorithm>
#include <map>

#include "platform/executable_memory.h"
#include "runtime/region.h"

namespace afterglow::runtime {
namespace {

class OneKernel final : public Region {
 public:
  explicit OneKernel(const kernel_call& call) : call_(call) {}

 private:
  bool next(kernel_call& call) override {
    call = call_;
    return !std::exchange(is_done_, true);
  }

  kernel_call call_;
  bool is_done_ = false;
};

}  // namespace

bool run_streaming(const Program& program, const std::function<Array(size_t)>& fetch,
                   std::span<std::byte* const> outputs, Team team) {
  std::vector<size_t> last_launch(program.buffers.size());
  for (const Instruction& instruction : program.instructions) {
    const auto& launch = std::get<Launch>(instruction);
    for (const size_t buffer : launch.buffers) last_launch[buffer] = launch.number;
  }

  const platform::LoadedCode code(program.kernels);
  const int64_t scratch_bytes = aligned(program.arenas[0].scratch_bytes.value());
  const Buffer scratch = allocate(scratch_bytes * team.size);
  const Buffer arena = allocate(program.arenas[0].bytes.value());
  std::map<size_t, Array> inputs;  // by buffer
  const auto address = [&](size_t buffer) -> void* {
    const Location& location = program.buffers[buffer];
    switch (location.space) {
      case Location::Space::Output: return outputs[location.index];
      case Location::Space::Constant: return program.constants[location.index].view().data;
      case Location::Space::Arena: return arena.get() + location.offset.value();
      case Location::Space::Input: break;
    }
    if (!inputs.contains(buffer)) {
      const Array input = fetch(location.index);
      inputs.emplace(buffer, input.view().is_contiguous() ? input : input.clone());
    }
    return inputs.at(buffer).view().data;
  };

  for (const Instruction& instruction : program.instructions) {
    const auto& launch = std::get<Launch>(instruction);
    std::vector<void*> buffers(launch.buffers.size());
    std::ranges::transform(launch.buffers, buffers.begin(), address);
    OneKernel region({.kernel = code[launch.kernel],
                      .buffers = buffers.data(),
                      .tasks = std::max<int64_t>(launch.tasks.value(), 1),
                      .scratch = reinterpret_cast<char*>(scratch.get()),
                      .scratch_bytes = scratch_bytes});
    if (region.run(team) != 0) return false;
    std::erase_if(inputs,
                  [&](const auto& entry) { return last_launch[entry.first] == launch.number; });
  }
  return true;
}

}  // namespace afterglow::runtime

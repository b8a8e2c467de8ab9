#include "fences.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <map>

namespace afterglow::test {
namespace {

using runtime::Location;

compiler::Scheduled generate(graph::Graph& graph, const compiler::Options& options) {
  const Target& target = host_target(options.target);
  compiler::optimize(graph, options);
  compiler::specialize(graph, target, options);
  return compiler::generate_program(graph, target, options, false);
}

Array fenced_copy(const Array& original, Fence fence) {
  const Array result = fenced(original.dtype(), original.shape(), fence);
  copy(original.view(), result.view());
  return result;
}

/// One task at a time, as threads may take them, and at least one as in the runtime.
void launch(KernelFunction kernel, const runtime::Step& step, const std::vector<void*>& buffers,
            const Sizes& sizes, const Array& scratch) {
  std::fill_n(scratch.view().data, sizeof(ScratchHeader), std::byte{0});
  for (int64_t task = 0; task < std::max<int64_t>(sizes(step.tasks), 1); ++task) {
    const int32_t check =
        kernel(buffers.data(), sizes.values.data(), task, task + 1, scratch.view().data);
    if (check == 0) continue;
    const Fault& fault = step.faults.at(check - 1);
    if (fault.is_index_error) throw IndexError(fault.message);
    throw Error(fault.message);
  }
}

}  // namespace

Array fenced(DType dtype, const Ints& shape, Fence fence) {
  constexpr int64_t kFenceBytes = int64_t{1} << 20;  // a stray access may skip whole rows
  const int64_t bytes = byte_size({dtype, to_shape(shape)}).value();
  const int64_t usable = round_up(bytes, sysconf(_SC_PAGESIZE)).value();
  const size_t mapped = usable + (2 * kFenceBytes);
  void* block = mmap(nullptr, mapped, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (block == MAP_FAILED) throw std::bad_alloc();
  std::byte* start = static_cast<std::byte*>(block) + kFenceBytes;
  mprotect(start, usable, PROT_READ | PROT_WRITE);
  std::fill_n(start, usable, std::byte{0xFF});
  return {{dtype, fence == Fence::After ? start + usable - bytes : start, shape,
           contiguous_strides(shape)},
          std::shared_ptr<void>(block, [mapped](void* pages) { munmap(pages, mapped); })};
}

FencedProgram::FencedProgram(graph::Graph graph, const compiler::Options& options)
    : graph_(std::move(graph)),
      scheduled_(generate(graph_, options)),
      code_(scheduled_.program.kernels) {}

std::vector<Array> FencedProgram::run(const std::vector<Array>& inputs, Fence fence) const {
  const runtime::Program& program = scheduled_.program;
  std::vector<TensorView> views(inputs.size());
  std::ranges::transform(inputs, views.begin(), &Array::view);
  const Sizes sizes = signature().bind(views);

  std::map<std::pair<Location::Space, int64_t>, Array> memory;
  for (int64_t i = 0; i < std::ssize(inputs); ++i)
    memory[{Location::Space::Input, i}] = fenced_copy(inputs[i], fence);
  for (int64_t i = 0; i < std::ssize(program.constants); ++i)
    memory[{Location::Space::Constant, i}] = fenced_copy(program.constants[i], fence);
  std::vector<Array> outputs;
  for (const TensorType& type : signature().outputs) {
    const int64_t position = std::ssize(outputs);
    memory[{Location::Space::Output, position}] =
        outputs.emplace_back(fenced(type.dtype, sizes(type.shape), fence));
  }

  // By value, because empty ones share their offsets with others.
  std::unordered_map<graph::Value, Array> arena;
  for (size_t number = 0; number < program.steps.size(); ++number) {
    const runtime::Step& step = program.steps[number];
    const schedule::Step& planned = scheduled_.steps[number];
    std::vector<void*> buffers;
    for (const graph::Value value : joined({planned.result}, planned.reads)) {
      const auto& [space, position] = step.buffers[buffers.size()];
      if (space == Location::Space::Arena && buffers.empty()) {
        const int64_t end = sizes(position + byte_size(value.type()));
        ensure(sizes(position) >= 0 && end <= sizes(program.arena_bytes), "it lies in the arena");
        arena.emplace(value, fenced(value.dtype(), sizes(value.shape()), fence));
      }
      const Array& buffer =
          space == Location::Space::Arena ? arena.at(value) : memory.at({space, position.value()});
      buffers.push_back(buffer.view().data);
    }
    const int64_t scratch_bytes = sizes(planned.kernel.scratch_bytes);
    ensure(scratch_bytes <= sizes(program.scratch_bytes), "there is scratch for every kernel");
    launch(code_[step.kernel], step, buffers, sizes, fenced(DType::U8, {scratch_bytes}, fence));
  }
  return outputs;
}

}  // namespace afterglow::test

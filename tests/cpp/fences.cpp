#include "fences.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>

#include "runtime/cursor.h"

namespace afterglow::test {
namespace {

using runtime::Location;

compiler::Assembled generate(graph::Graph& graph, const compiler::Options& options,
                             const Target& target, const schedule::Planner& planner) {
  compiler::optimize(graph, options);
  compiler::specialize(graph, target, options);
  return compiler::generate_program(graph, target, options, false, planner);
}

Array fenced_copy(const Array& original, Fence fence) {
  const Array result = fenced(original.dtype(), original.shape(), fence);
  copy(original.view(), result.view());
  return result;
}

/// One task at a time, as threads may take them, and at least one as in the runtime.
void launch(KernelFunction kernel, const runtime::Launch& step, const std::vector<void*>& buffers,
            const Sizes& sizes, const Array& scratch) {
  std::fill_n(scratch.view().data, sizeof(ScratchHeader), std::byte{0});
  for (int64_t task = 0; task < std::max<int64_t>(sizes(step.tasks), 1); ++task) {
    const int32_t check =
        kernel(buffers.data(), sizes.values.data(), task, task + 1, scratch.view().data);
    if (check != 0) raise_fault(step, check);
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
    : FencedProgram(std::move(graph), options, host_target(options.target), {}) {}

FencedProgram::FencedProgram(graph::Graph graph, const compiler::Options& options,
                             const Target& target, const schedule::Planner& planner)
    : graph_(std::move(graph)),
      assembled_(generate(graph_, options, target, planner)),
      code_(assembled_.program.kernels) {}

std::vector<Array> written_of(const runtime::Signature& signature,
                              const std::vector<Array>& inputs) {
  std::vector<Array> written;
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (signature.inputs[i].is_written) written.push_back(inputs[i]);
  }
  return written;
}

std::vector<Array> FencedProgram::run(const std::vector<Array>& inputs, Fence fence,
                                      int64_t most_steps) const {
  const runtime::Program& program = assembled_.program;
  std::vector<TensorView> views(inputs.size());
  std::ranges::transform(inputs, views.begin(), &Array::view);
  Sizes sizes = signature().bind(views);

  std::vector<Array> copies;
  for (const Array& input : inputs) copies.push_back(fenced_copy(input, fence));
  std::vector<Array> memory(program.buffers.size());
  std::vector<std::byte*> addresses(memory.size());
  // A buffer whose size comes from the data is made again when that has changed.
  const auto provide = [&](size_t buffer) {
    const Location& at = program.buffers[buffer];
    const Ints bytes{sizes(at.bytes)};
    if (at.space == Location::Space::Input) {
      memory[buffer] = copies[at.index];
    } else if (at.space == Location::Space::Constant) {
      memory[buffer] = fenced_copy(program.constants[at.index], fence);
    } else if (memory[buffer].shape() != bytes) {
      ensure(at.space != Location::Space::Arena || bytes[0] == 0 ||
                 (sizes(at.offset) >= 0 &&
                  sizes(at.offset + at.bytes) <= sizes(program.arenas[at.index].bytes)),
             "it lies in its arena");
      memory[buffer] = fenced(DType::U8, bytes, fence);
    }
    return addresses[buffer] = memory[buffer].view().data;
  };
  for (size_t buffer = 0; buffer < memory.size(); ++buffer) {
    if (program.buffers[buffer].space != Location::Space::Arena) provide(buffer);
  }

  runtime::Cursor cursor(program, sizes);
  while (const runtime::Instruction* instruction = cursor.step(addresses)) {
    require(--most_steps >= 0, "the program takes too long");
    const auto* step = std::get_if<runtime::Launch>(instruction);
    if (step == nullptr) continue;
    std::vector<void*> buffers(step->buffers.size());
    std::ranges::transform(step->buffers, buffers.begin(), provide);
    const int64_t scratch_bytes = sizes(assembled_.kernels[step->kernel].scratch_bytes);
    ensure(scratch_bytes <= sizes(program.arenas[step->scratch_arena].scratch_bytes),
           "there is scratch for every kernel");
    launch(code_[step->kernel], *step, buffers, sizes, fenced(DType::U8, {scratch_bytes}, fence));
  }

  std::vector<Array> results = written_of(signature(), copies);
  for (size_t i = 0; i < program.outputs.size(); ++i) {
    const TensorType& type = signature().outputs[i].type;
    const Ints shape = sizes(type.shape);
    results.push_back(
        Array({type.dtype, provide(program.outputs[i]), shape, contiguous_strides(shape)}, nullptr)
            .clone());
  }
  return results;
}

}  // namespace afterglow::test

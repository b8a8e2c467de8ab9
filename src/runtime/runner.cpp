#include "runtime/runner.h"

#include <algorithm>
#include <mutex>
#include <new>
#include <optional>
#include <utility>

#include "platform/executable_memory.h"
#include "platform/fork.h"
#include "runtime/call_memory.h"
#include "runtime/region.h"

namespace afterglow::runtime {
namespace {

/// All that one call writes to, apart from its outputs. Later calls reuse it.
struct Workspace {
  explicit Workspace(const void* program) : memory(program) {}

  Region region;
  CallMemory memory;
  std::vector<std::byte*> inputs;
  std::optional<Ints> sizes;  // for which the rest was worked out
  Ints positions;
  int64_t most_tasks = 0;
  int64_t arena_bytes = 0;
  int64_t scratch_bytes = 0;  // for each thread
  std::vector<void*> buffers;
  std::vector<Launch> launches;
};

struct IdleWorkspaces {
  std::mutex mutex;
  std::vector<std::unique_ptr<Workspace>> stack;
};

/// The room for `bytes` in a block. What no address space holds is refused before sums overflow.
int64_t room_for(int64_t bytes) {
  constexpr int64_t kMostBytes = int64_t{1} << 47;
  if (bytes < 0 || bytes > kMostBytes) throw std::bad_alloc();
  return aligned(bytes);
}

class Runner final : public Executable {
 public:
  Runner(Program program, bool keeps_workspaces)
      : program_(std::move(program)),
        keeps_workspaces_(keeps_workspaces),
        code_(program_.kernels),
        is_read_(program_.signature.inputs.size()) {
    for (const Step& step : program_.steps) {
      for (const Location& location : step.buffers) {
        if (location.space == Location::Space::Input) is_read_[location.position.value()] = true;
        locations_.push_back(location);
      }
    }
  }

  ~Runner() override { release_blocks_of(this); }

  const Signature& signature() const override { return program_.signature; }

  void run(const Call& call) const override {
    const Sizes sizes = program_.signature.bind(call.inputs, call.given_sizes);
    ensure(call.outputs.size() == program_.signature.outputs.size(), "every output has room");
    std::unique_ptr<Workspace> workspace = borrow_workspace();
    if (workspace->sizes != sizes.values) lay_out(sizes, *workspace);
    // A smaller team would make OpenMP drop threads that PyTorch then has to start again.
    const Team team = workspace->most_tasks > 1 && call.team.size > 1 ? call.team : Team{};

    // One block holds the threads' scratch, then copies of inputs, and then the arena.
    const int64_t copies_start = room_for(workspace->scratch_bytes * team.size);
    int64_t arena_start = copies_start;
    for (size_t i = 0; i < call.inputs.size(); ++i) arena_start += copy_bytes(call, i);
    std::byte* block = workspace->memory.borrow(arena_start + workspace->arena_bytes);
    gather_inputs(call, block + copies_start, *workspace);
    find_buffers(call, block + arena_start, *workspace);

    const auto failure = workspace->region.run({
        .launches = workspace->launches,
        .sizes = sizes.values.data(),
        .scratch = block,
        .scratch_bytes = workspace->scratch_bytes,
        .team = team,
        .step_seconds = call.step_seconds,
    });
    workspace->memory.give_back();
    if (keeps_workspaces_) {
      return_workspace(std::move(workspace));
    } else {
      release_blocks_of(this);
    }
    if (!failure) return;
    const Fault& fault = program_.steps[failure->step].faults.at(failure->check - 1);
    if (fault.is_index_error) throw IndexError(fault.message);
    throw Error(fault.message);
  }

 private:
  /// Kernels read row-major memory, so any other input is copied.
  int64_t copy_bytes(const Call& call, size_t position) const {
    const TensorView& input = call.inputs[position];
    if (!is_read_[position] || input.is_contiguous()) return 0;
    return room_for(input.numel()) * size_of(input.dtype);
  }

  void gather_inputs(const Call& call, std::byte* room, Workspace& workspace) const {
    workspace.inputs.clear();
    for (size_t i = 0; i < call.inputs.size(); ++i) {
      const TensorView& input = call.inputs[i];
      std::byte* data = input.data;
      if (const int64_t bytes = copy_bytes(call, i); bytes > 0) {
        data = std::exchange(room, room + bytes);
        copy(input, {input.dtype, data, input.shape, contiguous_strides(input.shape)});
      }
      workspace.inputs.push_back(data);
    }
  }

  /// Works out all that depends only on the sizes.
  void lay_out(const Sizes& sizes, Workspace& workspace) const {
    workspace.arena_bytes = room_for(sizes(program_.arena_bytes));
    workspace.scratch_bytes = room_for(sizes(program_.scratch_bytes));
    workspace.positions.resize(locations_.size());
    std::ranges::transform(locations_, workspace.positions.begin(), sizes, &Location::position);
    workspace.buffers.resize(locations_.size());
    workspace.launches.clear();
    workspace.most_tasks = 0;
    void** buffers = workspace.buffers.data();
    for (const Step& step : program_.steps) {
      // A kernel ignores task numbers that it does not have, so an empty step can still be ended.
      const int64_t tasks = std::max<int64_t>(sizes(step.tasks), 1);
      workspace.launches.push_back({code_[step.kernel], buffers, tasks});
      workspace.most_tasks = std::max(workspace.most_tasks, tasks);
      buffers += step.buffers.size();
    }
    workspace.sizes = sizes.values;
  }

  void find_buffers(const Call& call, std::byte* arena, Workspace& workspace) const {
    const auto address = [&](const Location& location, int64_t position) {
      switch (location.space) {
        case Location::Space::Input: return workspace.inputs[position];
        case Location::Space::Output: return call.outputs[position];
        case Location::Space::Constant: return program_.constants[position].view().data;
        case Location::Space::Arena: return arena + position;
      }
      unreachable();
    };
    std::ranges::transform(locations_, workspace.positions, workspace.buffers.begin(), address);
  }

  std::unique_ptr<Workspace> borrow_workspace() const {
    auto& [mutex, stack] = idle_.get();
    const std::scoped_lock lock(mutex);
    if (stack.empty()) return std::make_unique<Workspace>(this);
    std::unique_ptr<Workspace> workspace = std::move(stack.back());
    stack.pop_back();
    return workspace;
  }

  void return_workspace(std::unique_ptr<Workspace> workspace) const {
    auto& [mutex, stack] = idle_.get();
    const std::scoped_lock lock(mutex);
    stack.push_back(std::move(workspace));
  }

  Program program_;
  bool keeps_workspaces_;
  platform::LoadedCode code_;
  std::vector<bool> is_read_;        // for each input
  std::vector<Location> locations_;  // of all steps' buffers
  mutable platform::PerProcess<IdleWorkspaces> idle_;
};

}  // namespace

std::shared_ptr<const Executable> load(Program program, bool keeps_workspaces) {
  return std::make_shared<const Runner>(std::move(program), keeps_workspaces);
}

}  // namespace afterglow::runtime

#include "runtime/runner.h"

#include <algorithm>
#include <mutex>

#include "runtime/code.h"
#include "runtime/region.h"

namespace afterglow::runtime {
namespace {

/// Memory that only grows.
class Reserve {
 public:
  std::byte* get(int64_t bytes) {
    if (!buffer_ || bytes > capacity_) {
      buffer_ = nullptr;  // first, so that old and new are never both held
      buffer_ = allocate(bytes);
      capacity_ = bytes;
    }
    return buffer_.get();
  }

 private:
  Buffer buffer_;
  int64_t capacity_ = 0;
};

/// All that one call writes to, apart from its outputs. Later calls reuse it.
struct Workspace {
  Region region;
  Reserve arena;
  Reserve scratch;
  std::vector<Reserve> input_copies;
  std::vector<std::byte*> inputs;
  std::vector<void*> buffers;
  std::vector<Launch> launches;
};

class Runner final : public Executable {
 public:
  explicit Runner(Program program) : program_(std::move(program)), code_(program_.kernels) {
    for (const Step& step : program_.steps) buffer_count_ += step.buffers.size();
  }

  const Signature& signature() const override { return program_.signature; }

  void run(const Call& call) const override {
    const Sizes sizes = program_.signature.bind(call.inputs);
    ensure(call.outputs.size() == program_.signature.outputs.size(), "every output has room");
    std::unique_ptr<Workspace> workspace = borrow_workspace();
    gather_inputs(call, *workspace);
    const int64_t most_tasks = prepare_launches(call, sizes, *workspace);

    // A smaller team would make OpenMP drop threads that PyTorch then has to start again.
    const Team team = most_tasks > 1 && call.team.size > 1 ? call.team : Team{};
    const int64_t scratch_bytes = aligned(sizes(program_.scratch_bytes));
    const auto failure = workspace->region.run({
        .launches = workspace->launches,
        .sizes = sizes.values.data(),
        .scratch = workspace->scratch.get(scratch_bytes * team.size),
        .scratch_bytes = scratch_bytes,
        .team = team,
        .step_seconds = call.step_seconds,
    });
    return_workspace(std::move(workspace));
    if (!failure) return;
    const Fault& fault = program_.steps[failure->step].faults.at(failure->check - 1);
    if (fault.is_index_error) throw IndexError(fault.message);
    throw Error(fault.message);
  }

 private:
  /// Kernels read row-major memory, so any other input is copied.
  static void gather_inputs(const Call& call, Workspace& workspace) {
    workspace.input_copies.resize(call.inputs.size());
    workspace.inputs.clear();
    for (size_t i = 0; i < call.inputs.size(); ++i) {
      const TensorView& input = call.inputs[i];
      std::byte* data = input.data;
      if (!input.is_contiguous()) {
        data = workspace.input_copies[i].get(input.numel() * size_of(input.dtype));
        copy(input, {input.dtype, data, input.shape, contiguous_strides(input.shape)});
      }
      workspace.inputs.push_back(data);
    }
  }

  /// Returns the largest number of tasks in a step.
  int64_t prepare_launches(const Call& call, const Sizes& sizes, Workspace& workspace) const {
    std::byte* arena = workspace.arena.get(sizes(program_.arena_bytes));
    const auto address = [&](const Location& location) {
      const int64_t position = sizes(location.position);
      switch (location.space) {
        case Location::Space::Input: return workspace.inputs[position];
        case Location::Space::Output: return call.outputs[position];
        case Location::Space::Constant: return program_.constants.get() + position;
        case Location::Space::Arena: return arena + position;
      }
      unreachable();
    };
    workspace.buffers.resize(buffer_count_);
    workspace.launches.clear();
    void** next = workspace.buffers.data();
    int64_t most_tasks = 0;
    for (const Step& step : program_.steps) {
      // A kernel ignores task numbers that it does not have, so an empty step can still be ended.
      const int64_t tasks = std::max<int64_t>(sizes(step.tasks), 1);
      workspace.launches.push_back({code_[step.kernel], next, tasks});
      next = std::ranges::transform(step.buffers, next, address).out;
      most_tasks = std::max(most_tasks, tasks);
    }
    return most_tasks;
  }

  std::unique_ptr<Workspace> borrow_workspace() const {
    const std::scoped_lock lock(mutex_);
    if (idle_.empty()) return std::make_unique<Workspace>();
    std::unique_ptr<Workspace> workspace = std::move(idle_.back());
    idle_.pop_back();
    return workspace;
  }

  void return_workspace(std::unique_ptr<Workspace> workspace) const {
    const std::scoped_lock lock(mutex_);
    idle_.push_back(std::move(workspace));
  }

  Program program_;
  LoadedCode code_;
  size_t buffer_count_ = 0;
  mutable std::mutex mutex_;
  mutable std::vector<std::unique_ptr<Workspace>> idle_;
};

}  // namespace

std::shared_ptr<const Executable> load(Program program) {
  return std::make_shared<const Runner>(std::move(program));
}

}  // namespace afterglow::runtime

#include "runtime/runner.h"

#include <algorithm>
#include <mutex>
#include <optional>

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
  std::optional<Ints> sizes;  // for which the rest was worked out
  Ints positions;
  int64_t most_tasks = 0;
  std::byte* arena_start = nullptr;
  std::vector<void*> buffers;
  std::vector<Launch> launches;
};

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

  const Signature& signature() const override { return program_.signature; }

  void run(const Call& call) const override {
    const Sizes sizes = program_.signature.bind(call.inputs, call.given_sizes);
    ensure(call.outputs.size() == program_.signature.outputs.size(), "every output has room");
    std::unique_ptr<Workspace> workspace = borrow_workspace();
    gather_inputs(call, *workspace);
    if (workspace->sizes != sizes.values) lay_out(sizes, *workspace);
    find_buffers(call, *workspace);

    // A smaller team would make OpenMP drop threads that PyTorch then has to start again.
    const Team team = workspace->most_tasks > 1 && call.team.size > 1 ? call.team : Team{};
    const int64_t scratch_bytes = aligned(sizes(program_.scratch_bytes));
    const auto failure = workspace->region.run({
        .launches = workspace->launches,
        .sizes = sizes.values.data(),
        .scratch = workspace->scratch.get(scratch_bytes * team.size),
        .scratch_bytes = scratch_bytes,
        .team = team,
        .step_seconds = call.step_seconds,
    });
    if (keeps_workspaces_) return_workspace(std::move(workspace));
    if (!failure) return;
    const Fault& fault = program_.steps[failure->step].faults.at(failure->check - 1);
    if (fault.is_index_error) throw IndexError(fault.message);
    throw Error(fault.message);
  }

 private:
  /// Kernels read row-major memory, so any other input is copied.
  void gather_inputs(const Call& call, Workspace& workspace) const {
    workspace.input_copies.resize(call.inputs.size());
    workspace.inputs.clear();
    for (size_t i = 0; i < call.inputs.size(); ++i) {
      const TensorView& input = call.inputs[i];
      std::byte* data = input.data;
      if (is_read_[i] && !input.is_contiguous()) {
        data = workspace.input_copies[i].get(input.numel() * size_of(input.dtype));
        copy(input, {input.dtype, data, input.shape, contiguous_strides(input.shape)});
      }
      workspace.inputs.push_back(data);
    }
  }

  /// Works out all that depends only on the sizes.
  void lay_out(const Sizes& sizes, Workspace& workspace) const {
    workspace.arena_start = workspace.arena.get(sizes(program_.arena_bytes));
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

  void find_buffers(const Call& call, Workspace& workspace) const {
    const auto address = [&](const Location& location, int64_t position) {
      switch (location.space) {
        case Location::Space::Input: return workspace.inputs[position];
        case Location::Space::Output: return call.outputs[position];
        case Location::Space::Constant: return program_.constants[position].view().data;
        case Location::Space::Arena: return workspace.arena_start + position;
      }
      unreachable();
    };
    std::ranges::transform(locations_, workspace.positions, workspace.buffers.begin(), address);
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
  bool keeps_workspaces_;
  LoadedCode code_;
  std::vector<bool> is_read_;        // for each input
  std::vector<Location> locations_;  // of all steps' buffers
  mutable std::mutex mutex_;
  mutable std::vector<std::unique_ptr<Workspace>> idle_;
};

}  // namespace

std::shared_ptr<const Executable> load(Program program, bool keeps_workspaces) {
  return std::make_shared<const Runner>(std::move(program), keeps_workspaces);
}

}  // namespace afterglow::runtime

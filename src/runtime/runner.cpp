#include "runtime/runner.h"

#include <algorithm>
#include <chrono>
#include <cstring>
#include <mutex>
#include <new>
#include <optional>
#include <utility>

#include "platform/fork.h"
#include "runtime/call_memory.h"
#include "runtime/cursor.h"
#include "runtime/journal.h"
#include "runtime/region.h"

namespace afterglow::runtime {
namespace {

using Space = Location::Space;

/// The room for `bytes` in a block. What no address space holds is refused before sums overflow.
int64_t room_for(int64_t bytes) {
  constexpr int64_t kMostBytes = int64_t{1} << 47;
  if (bytes < 0 || bytes > kMostBytes) throw std::bad_alloc();
  return aligned(bytes);
}

/// A kernel ignores task numbers that it does not have, so an empty one can still make its checks.
int64_t tasks_of(const Launch& launch, const Sizes& sizes) {
  return std::max<int64_t>(sizes(launch.tasks), 1);
}

/// A program with its code, and what every call needs to know of it.
struct Loaded {
  Loaded(Program given, platform::LoadedCode code)
      : program(std::move(given)),
        code(std::move(code)),
        in_arena(program.arenas.size()),
        is_used(program.signature.inputs.size()),
        is_needed(program.outputs.size()) {
    for (size_t i = 0; i < program.buffers.size(); ++i) {
      if (program.buffers[i].space == Space::Arena) in_arena[program.buffers[i].index].push_back(i);
    }
    for (const Instruction& instruction : program.instructions) {
      if (const auto* launch = std::get_if<Launch>(&instruction)) {
        launches.push_back(launch);
        for (size_t i = 0; i < launch->buffers.size(); ++i)
          note_use(launch->buffers[i], i > 0 || launch->results > 1 || !launch->faults.empty());
      }
      if (const auto* bind = std::get_if<Bind>(&instruction)) note_use(bind->buffer, true);
      if (const auto* backup = std::get_if<Backup>(&instruction)) {
        ++backups;
        backups_in_loops += backup->whole ? 1 : 0;
      }
    }
  }

  void note_use(size_t buffer, bool matters) {
    const Location& location = program.buffers[buffer];
    if (location.space == Space::Input) is_used[location.index] = true;
    if (location.space == Space::Output && matters) is_needed[location.index] = true;
  }

  Program program;
  platform::LoadedCode code;
  std::vector<const Launch*> launches;
  std::vector<std::vector<size_t>> in_arena;  // the buffers of each
  std::vector<bool> is_used;                  // for each input
  std::vector<bool> is_needed;  // for each output: even if the caller does not want it
  size_t backups = 0;
  size_t backups_in_loops = 0;
};

/// All that one call writes to, apart from the caller's tensors. Later calls reuse it.
struct Workspace {
  struct ArenaMemory {
    CallMemory memory;
    int64_t bytes = 0;
    int64_t scratch_bytes = 0;  // for each thread
    std::byte* scratch = nullptr;
  };

  explicit Workspace(const Loaded& loaded)
      : arenas(loaded.program.arenas.size(), {CallMemory(&loaded)}),
        offsets(loaded.program.buffers.size()),
        addresses(offsets.size()) {}

  std::vector<ArenaMemory> arenas;
  Ints offsets;                       // of each buffer in its arena
  std::vector<std::byte*> addresses;  // of each buffer
  std::vector<std::byte*> inputs;
  std::vector<std::byte*> outputs;
  std::vector<void*> arguments;  // of the kernel at hand
  Journal journal;

  std::optional<Ints> sizes;  // for which the first arena and the rest were worked out
  Ints tasks;                 // of each launch, or 0 if that shows only in the call
  bool is_parallel = false;
};

/// One call.
class Execution final : public Region {
 public:
  Execution(const Loaded& loaded, const CallFrame& call, Sizes& sizes, Workspace& workspace)
      : loaded_(loaded),
        program_(loaded.program),
        call_(call),
        sizes_(sizes),
        w_(workspace),
        journal_(call.journal != nullptr ? *call.journal : workspace.journal),
        cursor_(program_, sizes) {}

  void carry_out() {
    if (w_.sizes != sizes_.values) lay_out();
    // A smaller team would make OpenMP drop threads that PyTorch then has to start again.
    if (w_.is_parallel) team_ = call_.team;
    journal_.expect(loaded_.backups, loaded_.backups_in_loops);
    find_buffers();
    try {
      if (const int32_t check = run(team_)) raise_fault(*launch_, check);
      deliver();
    } catch (...) {
      journal_.undo();
      journal_.commit();
      journal_.release();
      give_back();
      throw;
    }
    w_.journal.commit();
    give_back();
  }

 private:
  using Clock = std::chrono::steady_clock;

  /// Works out all that depends only on the inputs' sizes.
  void lay_out() {
    w_.sizes.reset();
    measure(0);
    w_.tasks.clear();
    for (const Launch* launch : loaded_.launches)
      w_.tasks.push_back(program_.signature.is_inner(launch->tasks) ? 0
                                                                    : tasks_of(*launch, sizes_));
    w_.is_parallel = std::ranges::any_of(w_.tasks, [](int64_t tasks) { return tasks != 1; });
    w_.sizes = sizes_.values;
  }

  void measure(size_t arena) {
    w_.arenas[arena].bytes = room_for(sizes_(program_.arenas[arena].bytes));
    w_.arenas[arena].scratch_bytes = room_for(sizes_(program_.arenas[arena].scratch_bytes));
    for (const size_t buffer : loaded_.in_arena[arena])
      w_.offsets[buffer] = sizes_(program_.buffers[buffer].offset);
  }

  /// One block holds the threads' scratch, then the arena, and then `extra` bytes, which it
  /// returns.
  std::byte* reserve(size_t number, int64_t extra) {
    Workspace::ArenaMemory& arena = w_.arenas[number];
    const int64_t start = room_for(arena.scratch_bytes * team_.size);
    if (std::exchange(arena.scratch, nullptr) != nullptr) arena.memory.give_back();
    arena.scratch = arena.memory.borrow(start + arena.bytes + extra);
    for (const size_t buffer : loaded_.in_arena[number])
      w_.addresses[buffer] = arena.scratch + start + w_.offsets[buffer];
    return arena.scratch + start + arena.bytes;
  }

  /// Kernels take dense memory, so any other input is copied.
  int64_t room_for_input(size_t position) const {
    const TensorView& input = call_.inputs[position];
    if (!loaded_.is_used[position] || program_.signature.inputs[position].is_dense(input)) return 0;
    return room_for(input.numel()) * size_of(input.dtype);
  }

  int64_t room_for_output(size_t position) const {
    if (call_.outputs[position] != nullptr || !loaded_.is_needed[position]) return 0;
    return room_for(sizes_(program_.buffers[program_.outputs[position]].bytes) + 1);
  }

  void copy_input(size_t position, bool is_back) const {
    const TensorView& own = call_.inputs[position];
    const Ints strides = program_.signature.inputs[position].strides_for(own.shape);
    const TensorView dense{own.dtype, w_.inputs[position], own.shape, strides};
    is_back ? copy(dense, own) : copy(own, dense);
  }

  void find_buffers() {
    ensure(call_.outputs.size() == program_.outputs.size(), "every output has a place");
    int64_t extra = 0;
    for (size_t i = 0; i < call_.inputs.size(); ++i) extra += room_for_input(i);
    for (size_t i = 0; i < call_.outputs.size(); ++i) extra += room_for_output(i);
    std::byte* room = reserve(0, extra);

    w_.inputs.clear();
    for (size_t i = 0; i < call_.inputs.size(); ++i) {
      const int64_t bytes = extra == 0 ? 0 : room_for_input(i);
      w_.inputs.push_back(bytes == 0 ? call_.inputs[i].data : std::exchange(room, room + bytes));
      if (bytes > 0) copy_input(i, false);
    }
    w_.outputs.clear();
    for (size_t i = 0; i < call_.outputs.size(); ++i) {
      const int64_t bytes = room_for_output(i);
      w_.outputs.push_back(bytes == 0 ? call_.outputs[i] : std::exchange(room, room + bytes));
    }
    for (size_t i = 0; i < program_.buffers.size(); ++i) {
      const Location& at = program_.buffers[i];
      if (at.space == Space::Input) w_.addresses[i] = w_.inputs[at.index];
      if (at.space == Space::Output) w_.addresses[i] = w_.outputs[at.index];
      if (at.space == Space::Constant) w_.addresses[i] = program_.constants[at.index].view().data;
    }
  }

  bool next(kernel_call& call) override {
    while (prepare_next(call)) {
      if (call_.task_seconds == nullptr) return true;
      time_tasks(call, call_.task_seconds->emplace_back());
    }
    return false;
  }

  /// Each share starts with fresh scratch, as on a thread of its own.
  void time_tasks(const kernel_call& call, std::vector<double>& seconds) const {
    for (int64_t task = 0; task < call.tasks; ++task) {
      if (task * team_.size % call.tasks < team_.size) new (call.scratch) ScratchHeader();
      const Clock::time_point start = Clock::now();
      const int32_t check = call.kernel(call.buffers, call.sizes, task, task + 1, call.scratch);
      seconds.push_back(std::chrono::duration<double>(Clock::now() - start).count());
      if (check != 0) raise_fault(*launch_, check);
    }
  }

  bool prepare_next(kernel_call& call) {
    const bool is_timed = !call_.launch_seconds.empty();
    if (is_timed && launch_ != nullptr) {
      call_.launch_seconds[launch_->number] +=
          std::chrono::duration<double>(Clock::now() - launched_at_).count();
    }
    if (is_timed) launched_at_ = Clock::now();
    launch_ = next_launch();
    if (launch_ == nullptr) return false;
    w_.arguments.clear();
    for (const size_t buffer : launch_->buffers) w_.arguments.push_back(w_.addresses[buffer]);
    const int64_t tasks = w_.tasks[launch_->number];
    const Workspace::ArenaMemory& arena = w_.arenas[launch_->scratch_arena];
    call = {.kernel = loaded_.code[launch_->kernel],
            .buffers = w_.arguments.data(),
            .sizes = sizes_.values.data(),
            .tasks = tasks > 0 ? tasks : tasks_of(*launch_, sizes_),
            .scratch = reinterpret_cast<char*>(arena.scratch),
            .scratch_bytes = arena.scratch_bytes};
    return true;
  }

  const Launch* next_launch() {
    while (const Instruction* instruction = cursor_.step(w_.addresses)) {
      if (const auto* launch = std::get_if<Launch>(instruction)) {
        const Location& result = program_.buffers[launch->buffers[0]];
        if (result.space != Space::Output || w_.outputs[result.index] != nullptr) return launch;
      } else if (const auto* memory = std::get_if<Reserve>(instruction)) {
        measure(memory->arena);
        reserve(memory->arena, 0);
      } else if (const auto* backup = std::get_if<Backup>(instruction)) {
        if (call_.keeps_inputs) journal_.record(*backup, sizes_, w_.addresses);
      } else if (std::holds_alternative<EndLoop>(*instruction) && is_interrupted()) {
        break;
      }
    }
    return nullptr;
  }

  /// Hands over what could not be written where the caller has it.
  void deliver() const {
    for (size_t i = 0; i < program_.outputs.size(); ++i) {
      const size_t buffer = program_.outputs[i];
      if (program_.buffers[buffer].space != Space::Arena) continue;
      const TensorType& type = program_.signature.outputs[i].type;
      if (std::byte* room = call_.allocate(i, sizes_(type.shape)))
        std::memcpy(room, w_.addresses[buffer], sizes_(byte_size(type)));
    }
    for (size_t i = 0; i < call_.inputs.size(); ++i) {
      if (program_.signature.inputs[i].is_written && w_.inputs[i] != call_.inputs[i].data)
        copy_input(i, true);
    }
  }

  void give_back() {
    if (loaded_.backups > 0) w_.journal.release();
    for (Workspace::ArenaMemory& arena : w_.arenas) {
      if (std::exchange(arena.scratch, nullptr) != nullptr) arena.memory.give_back();
    }
  }

  const Loaded& loaded_;
  const Program& program_;
  const CallFrame& call_;
  Sizes& sizes_;
  Workspace& w_;
  Journal& journal_;
  Cursor cursor_;
  Team team_;
  const Launch* launch_ = nullptr;  // the latest
  Clock::time_point launched_at_;
};

class Runner final : public Executable {
 public:
  Runner(Program program, platform::LoadedCode code, bool keeps_workspaces)
      : loaded_(std::move(program), std::move(code)), keeps_workspaces_(keeps_workspaces) {}
  ~Runner() override { release_blocks_of(&loaded_); }

  const Signature& signature() const override { return loaded_.program.signature; }

  void run(const CallFrame& call, Sizes& sizes) const override {
    std::unique_ptr<Workspace> workspace = borrow_workspace();
    Execution(loaded_, call, sizes, *workspace).carry_out();
    if (keeps_workspaces_) {
      return_workspace(std::move(workspace));
    } else {
      release_blocks_of(&loaded_);
    }
  }

 private:
  struct IdleWorkspaces {
    std::mutex mutex;
    std::vector<std::unique_ptr<Workspace>> stack;
  };

  std::unique_ptr<Workspace> borrow_workspace() const {
    auto& [mutex, stack] = idle_.get();
    const std::scoped_lock lock(mutex);
    if (stack.empty()) return std::make_unique<Workspace>(loaded_);
    std::unique_ptr<Workspace> workspace = std::move(stack.back());
    stack.pop_back();
    return workspace;
  }

  void return_workspace(std::unique_ptr<Workspace> workspace) const {
    auto& [mutex, stack] = idle_.get();
    const std::scoped_lock lock(mutex);
    stack.push_back(std::move(workspace));
  }

  Loaded loaded_;
  bool keeps_workspaces_;
  mutable platform::PerProcess<IdleWorkspaces> idle_;
};

}  // namespace

std::shared_ptr<const Executable> load(Program program, bool keeps_workspaces) {
  platform::LoadedCode code(program.kernels);
  return std::make_shared<const Runner>(std::move(program), std::move(code), keeps_workspaces);
}

std::shared_ptr<const Executable> load(Program program, platform::LoadedCode code) {
  return std::make_shared<const Runner>(std::move(program), std::move(code), true);
}

}  // namespace afterglow::runtime

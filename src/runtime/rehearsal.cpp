#include "runtime/rehearsal.h"

#include <algorithm>
#include <chrono>
#include <cmath>
#include <cstring>
#include <deque>
#include <map>
#include <optional>

#include "platform/executable_memory.h"
#include "runtime/region.h"

namespace afterglow::runtime {
namespace {

Buffer zeros(int64_t bytes) {
  Buffer memory = allocate(std::max<int64_t>(bytes, 1));
  std::memset(memory.get(), 0, std::max<int64_t>(bytes, 0));
  return memory;
}

/// The memory of the inputs, outputs and arenas, which all the programs share.
class Stage {
 public:
  Stage(std::span<const Program> programs, const Sizes& sizes) : sizes_(sizes) {
    std::map<Block, int64_t> ends;
    for (const Program& program : programs) {
      for (const Location& at : program.buffers) {
        int64_t& end = ends[{at.space, at.index}];
        if (at.space != Location::Space::Constant) end = std::max(end, sizes(at.offset + at.bytes));
      }
    }
    for (const auto& [block, end] : ends) blocks_.emplace(block, zeros(end));
  }

  void* address(const Program& program, size_t buffer) const {
    const Location& at = program.buffers[buffer];
    if (at.space == Location::Space::Constant) return program.constants[at.index].view().data;
    return blocks_.at({at.space, at.index}).get() + sizes_(at.offset);
  }

 private:
  using Block = std::pair<Location::Space, size_t>;

  const Sizes& sizes_;
  std::map<Block, Buffer> blocks_;
};

class Rehearsal final : public Region {
 public:
  Rehearsal(const Program& program, const Stage& stage, const Sizes& sizes,
            std::span<const size_t> numbers, Team team)
      : code_(program.kernels),
        program_(program),
        stage_(stage),
        sizes_(sizes),
        team_(team),
        seconds_(numbers.size(), INFINITY) {
    for (const Instruction& instruction : program.instructions) {
      const auto* launch = std::get_if<Launch>(&instruction);
      if (launch != nullptr && std::ranges::binary_search(numbers, launch->number))
        launches_.push_back(launch);
    }
    for (const Arena& arena : program.arenas)
      scratch_bytes_ = std::max(scratch_bytes_, aligned(sizes(arena.scratch_bytes)));
    scratch_ = zeros(scratch_bytes_ * team.size);
  }

  const std::vector<double>& seconds() const { return seconds_; }

  /// A failed check ends a region, and the next goes on from there. That launch gets no time.
  void run_once() {
    started_ = 0;
    do start_.reset();
    while (run(team_) != 0);
  }

 private:
  using Clock = std::chrono::steady_clock;

  bool next(kernel_call& call) override {
    if (start_) {
      double& least = seconds_[started_ - 1];
      least = std::min(least, std::chrono::duration<double>(Clock::now() - *start_).count());
    }
    if (started_ == launches_.size()) return false;
    const Launch& launch = *launches_[started_++];
    arguments_.clear();
    for (const size_t buffer : launch.buffers)
      arguments_.push_back(stage_.address(program_, buffer));
    call = {.kernel = code_[launch.kernel],
            .buffers = arguments_.data(),
            .sizes = sizes_.values.data(),
            .tasks = std::max<int64_t>(sizes_(launch.tasks), 1),
            .scratch = reinterpret_cast<char*>(scratch_.get()),
            .scratch_bytes = scratch_bytes_};
    start_ = Clock::now();
    return true;
  }

  platform::LoadedCode code_;
  const Program& program_;
  const Stage& stage_;
  const Sizes& sizes_;
  Team team_;
  std::vector<const Launch*> launches_;
  std::vector<double> seconds_;
  int64_t scratch_bytes_ = 0;
  Buffer scratch_;

  size_t started_ = 0;
  std::optional<Clock::time_point> start_;
  std::vector<void*> arguments_;
};

}  // namespace

std::vector<std::vector<double>> rehearse(std::span<const Program> programs, const Sizes& sizes,
                                          std::span<const size_t> launches, Team team, int rounds) {
  const Stage stage(programs, sizes);
  std::deque<Rehearsal> rehearsals;
  for (const Program& program : programs)
    rehearsals.emplace_back(program, stage, sizes, launches, team);
  for (int round = 0; round < rounds; ++round) {
    for (Rehearsal& rehearsal : rehearsals) rehearsal.run_once();
  }
  std::vector<std::vector<double>> seconds;
  for (const Rehearsal& rehearsal : rehearsals) seconds.push_back(rehearsal.seconds());
  return seconds;
}

}  // namespace afterglow::runtime

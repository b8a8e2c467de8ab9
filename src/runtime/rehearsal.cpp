#include "runtime/rehearsal.h"

#include <algorithm>
#include <chrono>
#include <cmath>
#include <cstring>
#include <deque>

#include "platform/executable_memory.h"
#include "runtime/region.h"

namespace afterglow::runtime {
namespace {

Buffer zeros(int64_t bytes) {
  Buffer memory = allocate(std::max<int64_t>(bytes, 1));
  std::memset(memory.get(), 0, std::max<int64_t>(bytes, 0));
  return memory;
}

/// A program's buffers.
class Stage {
 public:
  Stage(const Program& program, const Sizes& sizes) {
    for (const Arena& arena : program.arenas) owned_.push_back(zeros(sizes(arena.bytes)));
    for (const Location& at : program.buffers) {
      if (at.space == Location::Space::Constant) {
        addresses_.push_back(program.constants[at.index].view().data);
      } else if (at.space == Location::Space::Arena) {
        addresses_.push_back(owned_[at.index].get() + sizes(at.offset));
      } else {
        addresses_.push_back(owned_.emplace_back(zeros(sizes(at.bytes))).get());
      }
    }
  }

  void* address(size_t buffer) const { return addresses_[buffer]; }

 private:
  std::vector<Buffer> owned_;
  std::vector<void*> addresses_;
};

class Rehearsal final : public Region {
 public:
  Rehearsal(const Program& program, const Sizes& sizes, std::span<const size_t> numbers, Team team)
      : code_(program.kernels),
        stage_(program, sizes),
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

  /// A failed check ends a region, and the next goes on from there.
  void run_once() {
    for (started_ = 0; run(team_) != 0;) continue;
  }

 private:
  using Clock = std::chrono::steady_clock;

  bool next(kernel_call& call) override {
    if (started_ > 0) {
      double& least = seconds_[started_ - 1];
      least = std::min(least, std::chrono::duration<double>(Clock::now() - start_).count());
    }
    if (started_ == launches_.size()) return false;
    const Launch& launch = *launches_[started_++];
    arguments_.clear();
    for (const size_t buffer : launch.buffers) arguments_.push_back(stage_.address(buffer));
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
  Stage stage_;
  const Sizes& sizes_;
  Team team_;
  std::vector<const Launch*> launches_;
  std::vector<double> seconds_;
  int64_t scratch_bytes_ = 0;
  Buffer scratch_;

  size_t started_ = 0;
  Clock::time_point start_;
  std::vector<void*> arguments_;
};

}  // namespace

std::vector<std::vector<double>> rehearse(std::span<const Program> programs, const Sizes& sizes,
                                          std::span<const size_t> launches, Team team, int rounds) {
  std::deque<Rehearsal> rehearsals;
  for (const Program& program : programs) rehearsals.emplace_back(program, sizes, launches, team);
  for (int round = 0; round < rounds; ++round) {
    for (Rehearsal& rehearsal : rehearsals) rehearsal.run_once();
  }
  std::vector<std::vector<double>> seconds;
  for (const Rehearsal& rehearsal : rehearsals) seconds.push_back(rehearsal.seconds());
  return seconds;
}

}  // namespace afterglow::runtime

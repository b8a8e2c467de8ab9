// Afterglow's own threads.
#pragma once

#include <array>
#include <atomic>
#include <mutex>

#include "base/buffer.h"
#include "runtime/threads.h"

namespace afterglow::runtime {

/// Each caller offers tickets, and any free worker takes one. Callers that overlap get more workers
/// until there is one for each CPU. Beyond that, a worker joins the next call when its own is over.
/// Workers never end, so a pool must never be destroyed.
class Pool {
 public:
  /// As Threads::run.
  void run(int count, Threads::Work work, void* context);

 private:
  struct alignas(kAlignment) Offer {
    std::atomic<bool> is_claimed = false;
    Threads::Work work = nullptr;
    void* context = nullptr;
    std::atomic<int> tickets = 0;
    std::atomic<int> finished = 0;
  };

  Offer* claim_offer();
  void staff(int count);
  [[noreturn]] void serve(int rank);
  bool take_ticket();

  std::array<Offer, 64> offers_;
  alignas(kAlignment) std::atomic<uint32_t> offers_made_ = 0;
  /// Workers of this rank and above sleep through offers, so as not to spin on a busy core.
  std::atomic<int> on_duty_ = 0;
  alignas(kAlignment) std::atomic<int> demand_ = 0;  // the helpers that running calls would like
  std::mutex staffing_;
  int workers_ = 0;
  int cpus_ = available_cpus();
};

}  // namespace afterglow::runtime

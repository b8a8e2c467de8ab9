#include "runtime/pool.h"

#include <algorithm>
#include <thread>

#include "platform/spin.h"

namespace afterglow::runtime {

void Pool::run(int count, Threads::Work work, void* context) {
  Offer* offer = claim_offer();
  if (offer == nullptr) {
    work(context);
    return;
  }
  const int helpers = count - 1;
  demand_ += helpers;
  staff(count);
  offer->work = work;
  offer->context = context;
  offer->finished = 0;
  offer->tickets = helpers;
  ++offers_made_;
  offers_made_.notify_all();
  work(context);
  const int taken = helpers - offer->tickets.exchange(0);  // whoever has not started need not
  while (!platform::spin_until([&] { return offer->finished == taken; })) std::this_thread::yield();
  demand_ -= helpers;
  offer->is_claimed = false;
}

Pool::Offer* Pool::claim_offer() {
  for (Offer& offer : offers_) {
    if (!offer.is_claimed && !offer.is_claimed.exchange(true)) return &offer;
  }
  return nullptr;
}

void Pool::staff(int count) try {
  const std::scoped_lock lock(staffing_);
  const int wanted = std::min<int>(demand_, std::max(cpus_, count));
  if (wanted != on_duty_) {
    on_duty_ = wanted;
    on_duty_.notify_all();
  }
  for (; workers_ < wanted; ++workers_) std::thread(&Pool::serve, this, workers_).detach();
} catch (const std::exception&) {
  return;  // the system allows no more threads, and fewer will do
}

void Pool::serve(int rank) {
  while (true) {
    const uint32_t seen = offers_made_;
    if (const int on_duty = on_duty_; rank >= on_duty) {
      on_duty_.wait(on_duty);
    } else if (!take_ticket() && !platform::spin_until([&] { return offers_made_ != seen; })) {
      offers_made_.wait(seen);
    }
  }
}

bool Pool::take_ticket() {
  for (Offer& offer : offers_) {
    for (int left = offer.tickets; left > 0;) {
      if (!offer.tickets.compare_exchange_weak(left, left - 1)) continue;
      offer.work(offer.context);
      ++offer.finished;
      return true;
    }
  }
  return false;
}

}  // namespace afterglow::runtime

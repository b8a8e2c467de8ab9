#include "runtime/scheduler.h"

#include <limits.h>
#include <linux/futex.h>
#include <stdatomic.h>
#include <stddef.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#include "platform/relax.h"

/* The floating-point mode says how to round, and whether to flush denormals. */
#ifdef __aarch64__

static uint64_t float_mode(void) {
  uint64_t mode;
  __asm__ volatile("mrs %0, fpcr" : "=r"(mode));
  return mode;
}

static void set_float_mode(uint64_t mode) {
  __asm__ volatile("msr fpcr, %0" : : "r"(mode) : "memory");
}

#else

/* MXCSR without its six flags. */
static uint64_t float_mode(void) { return __builtin_ia32_stmxcsr() & ~0x3FU; }

static void set_float_mode(uint64_t mode) { __builtin_ia32_ldmxcsr((uint32_t)mode); }

#endif

enum { LINE = 64, MOST_THREADS = 1024, MICROSECOND = 1000, MILLISECOND = 1000 * MICROSECOND };

struct counter {
  _Alignas(LINE) _Atomic int64_t value;
};

/* A thread may still be looking at one kernel when the next is published. So it reads `call` only
   once it has taken a task, which keeps that kernel from ending. */
struct shared {
  const struct region* region;
  int threads;
  uint64_t float_mode;
  struct counter* shares; /* how many tasks of each are still to be taken, if that is positive */
  _Atomic int arrivals;
  _Atomic int32_t failed_check;
  _Atomic int is_stopped;

  _Alignas(LINE) _Atomic uint32_t publications;
  _Atomic int is_over;
  _Atomic int64_t latest_tasks;

  _Alignas(LINE) struct kernel_call call;
  struct counter unfinished;
  struct counter sleepers;
};

static int64_t now(clockid_t clock) {
  struct timespec time;
  clock_gettime(clock, &time);
  return (time.tv_sec * 1000 * MILLISECOND) + time.tv_nsec;
}

static int64_t least(int64_t a, int64_t b) { return a < b ? a : b; }

static void poll_for_stop(struct shared* shared) {
  const struct region* region = shared->region;
  if (region->should_stop != NULL && region->should_stop(region->context)) shared->is_stopped = 1;
}

/* How many tasks a thread takes at a time. Nothing is known of what a task costs, so in a call that
   can be stopped, pieces start at one and grow for as long as they are quick. */
struct pieces {
  int64_t size;
  int64_t most;
  int64_t start_time;
};

static struct pieces first_pieces(const struct shared* shared, int64_t tasks) {
  enum { PIECES_PER_SHARE = 16, LEAST_ALONE = 64 }; /* a lone thread has no load to balance */
  const int64_t least_size = shared->threads == 1 ? least(tasks, LEAST_ALONE) : 1;
  const int64_t balanced = tasks / shared->threads / PIECES_PER_SHARE;
  const int64_t most = balanced > least_size ? balanced : least_size;
  if (shared->region->should_stop == NULL || most == 1) return (struct pieces){most, most, 0};
  return (struct pieces){1, most, now(CLOCK_MONOTONIC_COARSE)};
}

static void grow_if_quick(struct pieces* pieces) {
  enum { QUICK = 10 * MILLISECOND, GROWTH = 8 };
  if (pieces->size == pieces->most) return;
  const int64_t time = now(CLOCK_MONOTONIC_COARSE);
  if (time - pieces->start_time <= QUICK) pieces->size = least(pieces->size * GROWTH, pieces->most);
  pieces->start_time = time;
}

static void* fresh_scratch(const struct shared* shared, int thread) {
  void* scratch = shared->call.scratch + (thread * shared->call.scratch_bytes);
  *(struct scratch_header*)scratch =
      (struct scratch_header){0, shared->region->should_stop, shared->region->context};
  return scratch;
}

static void run_tasks(struct shared* shared, int64_t begin, int64_t end, void* scratch) {
  const struct kernel_call* call = &shared->call;
  const int32_t check = call->kernel(call->buffers, call->sizes, begin, end, scratch);
  if (check != 0) shared->failed_check = check;
  poll_for_stop(shared);
}

static void run_alone(struct shared* shared, int thread) {
  const int64_t tasks = shared->call.tasks;
  void* scratch = fresh_scratch(shared, thread);
  struct pieces pieces = first_pieces(shared, tasks);
  for (int64_t begin = 0; begin < tasks && !shared->is_stopped; grow_if_quick(&pieces)) {
    const int64_t end = least(begin + pieces.size, tasks);
    run_tasks(shared, begin, end, scratch);
    begin = end;
  }
}

static int64_t share_start(int64_t tasks, int threads, int owner) {
  return ((tasks * owner) + threads - 1) / threads;
}

static void announce(struct shared* shared) {
  ++shared->publications;
  if (shared->sleepers.value > 0)
    syscall(SYS_futex, &shared->publications, FUTEX_WAKE_PRIVATE, INT_MAX, NULL, NULL, 0);
}

/* Others may finish the kernel and publish the next before this returns, so an empty share is left
   as it is: storing its 0 could erase their tasks. */
static void publish(struct shared* shared) {
  const int64_t tasks = shared->call.tasks;
  const int threads = shared->threads;
  atomic_store_explicit(&shared->latest_tasks, tasks, memory_order_relaxed);
  atomic_store_explicit(&shared->unfinished.value, tasks, memory_order_relaxed);
  for (int owner = 0; owner < threads; ++owner) {
    const int64_t size =
        share_start(tasks, threads, owner + 1) - share_start(tasks, threads, owner);
    if (size > 0) atomic_store_explicit(&shared->shares[owner].value, size, memory_order_release);
  }
  announce(shared);
}

/* Goes on to the next kernel that is worth sharing, or to the end. */
static void advance(struct shared* shared, int thread) {
  const struct region* region = shared->region;
  while (shared->failed_check == 0 && !shared->is_stopped &&
         region->next(region->context, &shared->call)) {
    if (shared->threads > 1 && shared->call.tasks > 1) {
      publish(shared);
      return;
    }
    run_alone(shared, thread);
  }
  shared->is_over = 1;
  announce(shared);
}

static void help(struct shared* shared, int thread) {
  const int threads = shared->threads;
  struct pieces pieces = first_pieces(shared, shared->latest_tasks);
  void* scratch = NULL;
  int64_t done = 0;
  for (int turn = 0; turn < threads; ++turn) {
    const int owner = (thread + turn) % threads;
    _Atomic int64_t* share = &shared->shares[owner].value;
    for (int64_t left; (left = atomic_load_explicit(share, memory_order_relaxed)) > 0;) {
      /* After a stop the tasks are still taken, but not run, so the kernel ends as usual. */
      const int skips = shared->is_stopped;
      const int64_t wanted = skips ? left : pieces.size;
      left = atomic_fetch_sub_explicit(share, wanted, memory_order_acquire);
      if (left <= 0) break;
      const int64_t begin = share_start(shared->call.tasks, threads, owner + 1) - left;
      const int64_t taken = least(wanted, left);
      done += taken;
      if (skips) continue;
      if (scratch == NULL) scratch = fresh_scratch(shared, thread);
      run_tasks(shared, begin, begin + taken, scratch);
      grow_if_quick(&pieces);
    }
  }
  if (done == 0) {
    poll_for_stop(shared); /* others may get every task */
  } else if (atomic_fetch_sub(&shared->unfinished.value, done) == done) {
    advance(shared, thread);
  }
}

/* Spinning saves the tens of microseconds that waking up takes, but for much longer than that it
   only takes the core from others. */
static void wait_for_news(struct shared* shared, uint32_t seen) {
  enum { PATIENCE = 200 * MICROSECOND, TRIES_PER_CLOCK_READING = 64 };
  for (int64_t deadline = 0; deadline == 0 || now(CLOCK_MONOTONIC) < deadline;) {
    for (int i = 0; i < TRIES_PER_CLOCK_READING; ++i) {
      if (shared->publications != seen) return;
      relax();
    }
    if (deadline == 0) deadline = now(CLOCK_MONOTONIC) + PATIENCE;
  }
  const struct timespec between_polls = {0, 20 * MILLISECOND};
  ++shared->sleepers.value;
  while (shared->publications == seen) {
    syscall(SYS_futex, &shared->publications, FUTEX_WAIT_PRIVATE, seen, &between_polls, NULL, 0);
    poll_for_stop(shared);
  }
  --shared->sleepers.value;
}

static void work(void* context) {
  struct shared* shared = context;
  const int arrival = shared->arrivals++;
  const int thread = arrival % shared->threads;
  const uint64_t own_mode = float_mode();
  if (own_mode != shared->float_mode) set_float_mode(shared->float_mode);
  if (arrival == 0 && shared->region->stays_in_team) advance(shared, thread);
  for (uint32_t seen = shared->publications; !shared->is_over; seen = shared->publications) {
    help(shared, thread);
    wait_for_news(shared, seen);
  }
  if (own_mode != shared->float_mode) set_float_mode(own_mode);
}

AFTERGLOW_EMBEDDED int32_t run_region(const struct region* region) {
  const int threads = (int)least(region->threads, MOST_THREADS);
  struct counter shares[threads];
  for (int i = 0; i < threads; ++i) atomic_init(&shares[i].value, 0);
  struct shared shared = {
      .region = region, .threads = threads, .float_mode = float_mode(), .shares = shares};
  if (!region->stays_in_team) advance(&shared, 0);
  if (!shared.is_over) region->run_team(region->pool, threads, work, &shared);
  return shared.failed_check;
}

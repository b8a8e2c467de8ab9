/* The runtime inside a bundle, which may use nothing but libc and pthreads. It shares out tasks as
   src/runtime/region.h describes. */
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <string.h>

#include "bundle/types.h"
#include "platform/cpu_features.h"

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

enum { LINE = 64, PIECES_PER_SHARE = 16, SPINS_BEFORE_YIELDING = 4096 };

typedef int32_t kernel_function(void* const* buffers, const int64_t* sizes, int64_t begin,
                                int64_t end, void* scratch);

struct location {
  enum { TENSOR, WEIGHTS, ARENA } space;
  int64_t position;
};

struct step {
  kernel_function* kernel;
  int64_t tasks;
  int first_location;
  int locations;
};

struct program {
  const char* target;
  const struct step* steps;
  int64_t step_count;
  const struct location* locations;
  int64_t arena_bytes;
  int64_t scratch_bytes; /* for each thread */
};

struct counter {
  _Alignas(LINE) _Atomic int64_t value;
};

struct call {
  const struct program* program;
  void* const* tensors;
  char* weights;
  int threads;
  uint64_t float_mode; /* the caller's, which every thread takes */
  char* arena;
  char* scratch;
  /* For each step, the tasks that are done, and then those taken from each thread's share. */
  struct counter* counters;
  _Atomic int arrivals;
  _Atomic int has_failed;
  struct counter steps_done;
};

static void* address_of(const struct call* call, struct location location) {
  if (location.space == TENSOR) return call->tensors[location.position];
  return (location.space == WEIGHTS ? call->weights : call->arena) + location.position;
}

static void help_with(struct call* call, int64_t number, int thread) {
  const struct program* program = call->program;
  const struct step* step = &program->steps[number];
  const int threads = call->threads;
  struct counter* counters = call->counters + (number * (threads + 1));
  void* buffers[step->locations];
  for (int i = 0; i < step->locations; ++i)
    buffers[i] = address_of(call, program->locations[step->first_location + i]);
  char* scratch = call->scratch + (thread * program->scratch_bytes);
  memset(scratch, 0, LINE); /* the kernel's header, with no hook for interruption */

  int64_t piece = threads == 1 ? step->tasks : step->tasks / threads / PIECES_PER_SHARE;
  if (piece == 0) piece = 1;
  int64_t done = 0;
  for (int turn = 0; turn < threads; ++turn) {
    const int owner = (thread + turn) % threads;
    const int64_t start = ((step->tasks * owner) + threads - 1) / threads;
    const int64_t end = ((step->tasks * (owner + 1)) + threads - 1) / threads;
    for (int64_t first;
         (first = start + atomic_fetch_add(&counters[1 + owner].value, piece)) < end;) {
      const int64_t last = first + piece < end ? first + piece : end;
      if (step->kernel(buffers, NULL, first, last, scratch) != 0) call->has_failed = 1;
      done += last - first;
    }
  }
  if (done > 0 && atomic_fetch_add(&counters[0].value, done) + done == step->tasks) {
    call->steps_done.value = call->has_failed ? program->step_count : number + 1;
  }
}

static void work(void* context) {
  struct call* call = context;
  const int thread = call->arrivals++ % call->threads;
  const uint64_t own_mode = float_mode();
  if (own_mode != call->float_mode) set_float_mode(call->float_mode);
  for (int64_t step; (step = call->steps_done.value) < call->program->step_count;) {
    help_with(call, step, thread);
    for (int64_t spins = 0; call->steps_done.value == step; ++spins) {
      if (spins >= SPINS_BEFORE_YIELDING) sched_yield();
    }
  }
  if (own_mode != call->float_mode) set_float_mode(own_mode);
}

static void* work_in_pthread(void* call) {
  work(call);
  return NULL;
}

static void work_with_pthreads(struct call* call) {
  pthread_t helpers[call->threads];
  int started = 0;
  while (started + 1 < call->threads &&
         pthread_create(&helpers[started], NULL, work_in_pthread, call) == 0)
    ++started;
  work(call);
  while (started > 0) pthread_join(helpers[--started], NULL);
}

/* The workspace holds the arena, the scratch and the counters, from its first whole line. */
static int run(const struct program* program, const void* weights, void* workspace,
               const struct afterglow_threads* team, void* const* tensors) {
  struct call call = {
      .program = program, .tensors = tensors, .weights = (char*)weights, .threads = team->count};
  call.float_mode = float_mode();
  call.arena = (char*)workspace + (-(uintptr_t)workspace % LINE);
  call.scratch = call.arena + program->arena_bytes;
  call.counters = (struct counter*)(call.scratch + (call.threads * program->scratch_bytes));
  memset(call.counters, 0, program->step_count * (call.threads + 1) * sizeof(struct counter));
  if (team->run != NULL && call.threads > 1) {
    team->run(team->pool, call.threads, work, &call);
  } else {
    work_with_pthreads(&call);
  }
  return call.has_failed ? AFTERGLOW_BUNDLE_BAD_DATA : AFTERGLOW_BUNDLE_OK;
}

/* What a bundle's programs need to run. It may use nothing but libc and pthreads. */
#include <pthread.h>
#include <string.h>

#include "bundle/types.h"
#include "platform/cpu_features.h"
#include "runtime/scheduler.h"

struct location {
  enum { TENSOR, WEIGHTS, ARENA } space;
  int64_t position;
};

struct call;

struct program {
  const char* target;
  /* The instructions, as a function that returns at each kernel and goes on from `resume_at`. */
  int (*next)(struct call* call, struct kernel_call* launch);
  /* The buffers of all its kernels, one after the other. */
  const struct location* locations;
  int64_t arena_bytes;
  int64_t scratch_bytes; /* for each thread */
};

struct call {
  const struct program* program;
  void* const* tensors;
  char* weights;
  char* arena;
  int64_t* sizes;
  void** buffers; /* of the kernel at hand */
  int resume_at;
  int has_bad_data;
};

static void* address_of(const struct call* call, struct location location) {
  if (location.space == TENSOR) return call->tensors[location.position];
  return (location.space == WEIGHTS ? call->weights : call->arena) + location.position;
}

AFTERGLOW_EMBEDDED int launch_kernel(struct call* call, struct kernel_call* launch,
                                     kernel_function* kernel, int64_t tasks, int first_location,
                                     int locations) {
  const struct program* program = call->program;
  for (int i = 0; i < locations; ++i)
    call->buffers[i] = address_of(call, program->locations[first_location + i]);
  *launch = (struct kernel_call){kernel,
                                 call->buffers,
                                 call->sizes,
                                 tasks,
                                 call->arena + program->arena_bytes,
                                 program->scratch_bytes};
  return 1;
}

AFTERGLOW_EMBEDDED int64_t integer_at(const struct call* call, struct location location) {
  return *(const int64_t*)address_of(call, location);
}

AFTERGLOW_EMBEDDED int bad_data(struct call* call) {
  call->has_bad_data = 1;
  return 0;
}

AFTERGLOW_EMBEDDED int64_t size_min(int64_t a, int64_t b) { return a < b ? a : b; }
AFTERGLOW_EMBEDDED int64_t size_max(int64_t a, int64_t b) { return a < b ? b : a; }
AFTERGLOW_EMBEDDED int64_t size_div(int64_t a, int64_t b) {
  b = size_max(b, 1);
  return (a / b) - (a % b < 0);
}

static int next_kernel(void* context, struct kernel_call* launch) {
  struct call* call = context;
  return call->program->next(call, launch);
}

struct job {
  void (*work)(void*);
  void* shared;
};

static void* work_in_pthread(void* context) {
  const struct job* job = context;
  job->work(job->shared);
  return NULL;
}

static void work_with_pthreads(void* pool, int count, void (*work)(void*), void* shared) {
  struct job job = {work, shared};
  pthread_t helpers[count];
  int started = 0;
  (void)pool;
  while (started + 1 < count && pthread_create(&helpers[started], NULL, work_in_pthread, &job) == 0)
    ++started;
  work(shared);
  while (started > 0) pthread_join(helpers[--started], NULL);
}

/* The workspace holds the arena and then the scratch, from its first whole cache line. */
static int run(struct call* call, void* workspace, const struct afterglow_threads* team) {
  enum { CACHE_LINE = 64 };
  call->arena = (char*)workspace + (-(uintptr_t)workspace % CACHE_LINE);
  const struct region region = {.next = next_kernel,
                                .context = call,
                                .threads = team->count,
                                .run_team = team->run != NULL ? team->run : work_with_pthreads,
                                .pool = team->pool,
                                .stays_in_team = team->run != NULL && team->count > 1};
  return run_region(&region) != 0 || call->has_bad_data ? AFTERGLOW_BUNDLE_BAD_DATA
                                                        : AFTERGLOW_BUNDLE_OK;
}

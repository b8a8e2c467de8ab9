/* Shares out the tasks of a call's kernels in one parallel region.

   There are no barriers. A kernel is over when its tasks are, whoever ran them, so a thread that is
   late or has lost its core holds up only the tasks that it has already taken. Each thread starts
   on its own contiguous share, which keeps rows on the same core from kernel to kernel, and then
   takes what is left of the others'. The thread that finishes one kernel asks for the next, and
   runs it by itself if it has only one task. */
#ifndef AFTERGLOW_RUNTIME_SCHEDULER_H
#define AFTERGLOW_RUNTIME_SCHEDULER_H

/* NOLINTBEGIN(modernize-*, readability-identifier-naming): this is C */

#include <stdint.h>

#include "platform/embedded.h"

/* As KernelFunction in base/machine_code.h. */
typedef int32_t kernel_function(void* const* buffers, const int64_t* sizes, int64_t begin,
                                int64_t end, void* scratch);

/* As ScratchHeader there. */
struct scratch_header {
  int64_t memo;
  int32_t (*should_stop)(void* context);
  void* context;
};

struct kernel_call {
  kernel_function* kernel;
  void* const* buffers;
  const int64_t* sizes;
  int64_t tasks; /* at least 1 */
  char* scratch;
  int64_t scratch_bytes; /* for each thread */
};

struct region {
  /* Fills in the next kernel, or returns 0 if there is none. Any thread may call it, but only while
     no kernel runs. */
  int (*next)(void* context, struct kernel_call* call);
  /* May be null. Each thread calls it every few milliseconds. Once it has returned anything but 0
     it must keep doing so, and no further task starts. */
  int32_t (*should_stop)(void* context);
  void* context;

  int threads;
  /* Calls work(shared) on this thread and on up to count - 1 others, and returns when all have. */
  void (*run_team)(void* pool, int count, void (*work)(void* shared), void* shared);
  void* pool;
  /* Otherwise the team is called only at the first kernel that is worth sharing. */
  int stays_in_team;
};

/* Stops after the first kernel in which a check fails, and returns its number, or else 0. All
   threads compute in the caller's floating-point mode. */
AFTERGLOW_EMBEDDED int32_t run_region(const struct region* region);

/* NOLINTEND(modernize-*, readability-identifier-naming) */

#endif

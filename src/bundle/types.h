/* What all bundles share. */
#ifndef AFTERGLOW_BUNDLE_TYPES
#define AFTERGLOW_BUNDLE_TYPES

#include <stddef.h>
#include <stdint.h>

enum {
  AFTERGLOW_BUNDLE_OK = 0,
  AFTERGLOW_BUNDLE_UNSUPPORTED_CPU = 1, /* it runs none of the bundle's targets */
  AFTERGLOW_BUNDLE_WRONG_WEIGHTS = 2,   /* they are truncated, or were made for another bundle */
  AFTERGLOW_BUNDLE_BAD_ARGUMENT = 3,    /* a pointer is null, or the workspace is too small */
  AFTERGLOW_BUNDLE_BAD_DATA = 4         /* an index is out of range, or a divisor is zero */
};

struct afterglow_threads {
  int count;
  /* Calls work(context) on the calling thread and on up to count - 1 others, and returns when all
     have. The others may start late or never. If it is null, each call starts its own pthreads. */
  void (*run)(void* pool, int count, void (*work)(void*), void* context);
  void* pool;
};

#endif

/* Makes the calls of `expected` in test_runtime.py. Usage: stateful FILE */
#include <stdio.h>
#include <stdlib.h>

#ifdef BUNDLE
#include "model.h"
#else
#include <afterglow/afterglow.h>
#define model_load afterglow_load_compiled
#endif

static void check(afterglow_status status) {
  if (status == AFTERGLOW_OK) return;
  printf("error %d: %s\n", status, afterglow_last_error());
  exit(0);
}

static float result[8];
static int64_t length;

static void* allocate(void* context, size_t position, const afterglow_tensor_info* output) {
  (void)context, (void)position;
  length = output->shape[0];
  return result;
}

static void call(const afterglow_model* function, afterglow_tensor input) {
  check(afterglow_call(function, NULL, &input, 1, allocate, NULL));
  for (int64_t i = 0; i < length; ++i) printf("%.9g ", result[i]);
}

int main(int count, char** arguments) {
  afterglow_model* model = NULL;
  check(model_load(arguments[count - 1], &(afterglow_thread_pool){.count = 3}, &model));
  static float x[40 * 8];
  const int64_t counts[] = {1, 3, 2, 40};
  for (int turn = 0; turn < 4; ++turn) {
    const int64_t shape[] = {counts[turn], 8};
    for (int i = 0; i < shape[0] * 8; ++i) x[i] = (float)((i % 5) - (shape[0] % 4)) / 4;
    call(model, (afterglow_tensor){AFTERGLOW_FLOAT32, 2, shape, x});
    float limit = 1;
    call(afterglow_function(model, "above"),
         (afterglow_tensor){AFTERGLOW_FLOAT32, 0, NULL, &limit});
  }
  /* An exception has to find its way inside the library, however that was linked. */
  const int is_refused = afterglow_call(model, NULL, NULL, 0, allocate, NULL) != AFTERGLOW_OK;
  afterglow_free(model);
  return is_refused ? 0 : 1;
}

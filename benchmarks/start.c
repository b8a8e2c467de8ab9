/* Times a compiled file from loading to its first result, in a process of its own. It then waits
   for its input to end, so that its memory can be looked at. Usage: start model|generator FILE
   THREADS */
#include <afterglow/afterglow.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum { PROMPT_TOKENS = 32 };

static void check(afterglow_status status) {
  if (status == AFTERGLOW_OK) return;
  fprintf(stderr, "%s\n", afterglow_last_error());
  exit(1);
}

static double milliseconds(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return (time.tv_sec * 1e3) + (time.tv_nsec / 1e6);
}

static void* zeros_for(void* context, size_t position, const afterglow_tensor_info* tensor) {
  (void)context, (void)position;
  size_t count = 1;
  for (size_t axis = 0; axis < tensor->rank; ++axis) count *= tensor->shape[axis];
  return calloc(count, afterglow_dtype_size(tensor->dtype));
}

static int stop(void* context, int64_t token) {
  (void)context, (void)token;
  return 0;
}

int main(int count, char** arguments) {
  if (count != 4) return 2;
  const afterglow_thread_pool pool = {.count = atoi(arguments[3])};
  const double start = milliseconds();
  double ready = 0;
  if (strcmp(arguments[1], "model") == 0) {
    afterglow_model* model = NULL;
    check(afterglow_load_compiled(arguments[2], &pool, &model));
    ready = milliseconds();
    const afterglow_tensor_info* info = afterglow_input(model, 0);
    const afterglow_tensor input = {info->dtype, info->rank, info->shape, zeros_for(NULL, 0, info)};
    check(afterglow_call(model, NULL, &input, 1, zeros_for, NULL));
  } else {
    afterglow_generator* generator = NULL;
    check(afterglow_generator_load_compiled(arguments[2], &pool, &generator));
    ready = milliseconds();
    int64_t prompt[PROMPT_TOKENS];
    for (int i = 0; i < PROMPT_TOKENS; ++i) prompt[i] = 1000 + i;
    check(afterglow_generate(generator, NULL, prompt, PROMPT_TOKENS, "{\"max_new_tokens\": 1}",
                             stop, NULL));
  }
  printf("%f %f\n", ready - start, milliseconds() - start);
  fflush(stdout);
  return getchar() == EOF ? 0 : 1;
}

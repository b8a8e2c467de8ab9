#include <stdio.h>

#include "negate.h"
#include "rows.h"

static void run_alone(void* calls, int count, void (*work)(void*), void* context) {
  *(int*)calls += count > 1;
  work(context);
}

static int read_file(const char* path, void* into, size_t size) {
  FILE* file = fopen(path, "rb");
  return file != NULL && fread(into, size, 1, file) == 1 && fclose(file) == 0;
}

int main(void) {
  static char rows_weights[ROWS_WEIGHT_BYTES];
  static char negate_weights[NEGATE_WEIGHT_BYTES];
  static char room[ROWS_WORKSPACE_BYTES(4) + NEGATE_WORKSPACE_BYTES(4)];
  if (!read_file("rows.weights", rows_weights, sizeof rows_weights) ||
      !read_file("negate.weights", negate_weights, sizeof negate_weights))
    return 1;

  int calls = 0;
  const struct afterglow_threads threads = {4, run_alone, &calls};
  int64_t index = 2;
  float row[3];
  float y[3];
  printf("%d ",
         rows_run(rows_weights, sizeof rows_weights, room, sizeof room, &threads, &index, row));
  printf("%d ",
         negate_run(negate_weights, sizeof negate_weights, room, sizeof room, &threads, row, y));
  printf("%g %g %g hooked %d, errors ", y[0], y[1], y[2], calls);
  index = 4;
  printf("%d ", rows_run(rows_weights, sizeof rows_weights, room, sizeof room, NULL, &index, row));
  printf("%d\n", rows_run(rows_weights, sizeof rows_weights, room, 1, NULL, &index, row));
  return 0;
}

/* Runs a bundle called "model" with one float32 input and output, from standard input to standard
   output:  cc -I out main.c out/libmodel.a -lm -pthread && ./a.out out/model.weights <x.bin >y.bin
 */
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "model.h"

enum { THREADS = 2 };

static float input[MODEL_INPUT0_ELEMENTS];
static float output[MODEL_OUTPUT0_ELEMENTS];
static char workspace[MODEL_WORKSPACE_BYTES(THREADS)];

int main(int argc, char** argv) {
  struct stat status;
  const int file = argc == 2 ? open(argv[1], O_RDONLY) : -1;
  if (file < 0 || fstat(file, &status) != 0 || fread(input, sizeof input, 1, stdin) != 1) {
    fprintf(stderr, "usage: %s model.weights <input >output\n", argv[0]);
    return EXIT_FAILURE;
  }
  const void* weights = mmap(NULL, status.st_size, PROT_READ, MAP_PRIVATE | MAP_POPULATE, file, 0);
  if (weights == MAP_FAILED) {
    perror(argv[1]);
    return EXIT_FAILURE;
  }

  const struct afterglow_threads threads = {.count = THREADS};
  const int error =
      model_run(weights, status.st_size, workspace, sizeof workspace, &threads, input, output);
  if (error != AFTERGLOW_BUNDLE_OK) {
    fprintf(stderr, "error %d\n", error);
    return EXIT_FAILURE;
  }
  fprintf(stderr, "%s\n", model_target());
  return fwrite(output, sizeof output, 1, stdout) == 1 ? EXIT_SUCCESS : EXIT_FAILURE;
}

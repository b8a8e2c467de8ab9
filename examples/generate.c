/* Continues a prompt of token ids twice: by afterglow_generate, and by a loop of its own.
   Usage: generate model.afterglow ID...
   For an .agx file, compile it with -DLOAD=afterglow_generator_load_compiled. */
#include <afterglow/afterglow.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#ifndef LOAD
#define LOAD afterglow_generator_load_with_pool
#endif

static void check(afterglow_status status) {
  if (status == AFTERGLOW_OK) return;
  fprintf(stderr, "%s\n", afterglow_last_error());
  exit(1);
}

static int print_token(void* stream, int64_t token) {
  return fprintf(stream, "%" PRId64 " ", token) > 0;
}

int main(int count, char** arguments) {
  if (count < 3) return 2;
  const size_t length = count - 2;
  int64_t prompt[length];
  for (size_t i = 0; i < length; ++i) prompt[i] = strtoll(arguments[i + 2], NULL, 10);
  afterglow_generator* generator = NULL;
  check(LOAD(arguments[1], NULL, &generator));

  const char* settings = "{\"max_new_tokens\": 16, \"eos_token_id\": null}";
  check(afterglow_generate(generator, NULL, prompt, length, settings, print_token, stdout));
  puts("");

  afterglow_cache* cache = NULL;
  check(afterglow_cache_create(generator, &cache));
  const int64_t vocabulary = (int64_t)afterglow_vocabulary_size(generator);
  float* logits = malloc(vocabulary * sizeof(float));
  check(afterglow_feed(generator, cache, prompt, length, logits));
  for (int step = 0; step < 16; ++step) {
    int64_t best = 0;
    for (int64_t token = 1; token < vocabulary; ++token)
      best = logits[token] > logits[best] ? token : best;
    print_token(stdout, best);
    check(afterglow_feed(generator, cache, &best, 1, logits));
  }
  puts("");

  free(logits);
  afterglow_cache_free(cache);
  afterglow_generator_free(generator);
  return 0;
}

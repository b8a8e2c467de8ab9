/* Loads and runs models from C, without Python or PyTorch. libafterglow has all of this.
   libafterglow_runtime has no compiler, and so loads only compiled files. */
#ifndef AFTERGLOW_AFTERGLOW_H
#define AFTERGLOW_AFTERGLOW_H

/* NOLINTBEGIN(modernize-*, performance-enum-size, readability-identifier-naming): this is C */

#include <stddef.h>
#include <stdint.h>

#define AFTERGLOW_VERSION "0.1.0"

#ifdef __cplusplus
extern "C" {
#endif

typedef enum afterglow_status {
  AFTERGLOW_OK = 0,
  AFTERGLOW_FILE_ERROR = 1,     /* the file cannot be opened or read */
  AFTERGLOW_FORMAT_ERROR = 2,   /* it is damaged, too new, or not a model */
  AFTERGLOW_ARGUMENT_ERROR = 3, /* a tensor does not fit the model, or a pointer is null */
  AFTERGLOW_INDEX_ERROR = 4,    /* an index in the data is out of range */
  AFTERGLOW_MEMORY_ERROR = 5,
  AFTERGLOW_OTHER_ERROR = 6, /* such as an integer division by zero */
  AFTERGLOW_INTERNAL_ERROR = 7,
  AFTERGLOW_CPU_ERROR = 8 /* this CPU runs none of a compiled model's targets */
} afterglow_status;

typedef enum afterglow_dtype {
  AFTERGLOW_BOOL = 0, /* a byte that is 0 or 1 */
  AFTERGLOW_UINT8 = 1,
  AFTERGLOW_INT8 = 2,
  AFTERGLOW_INT16 = 3,
  AFTERGLOW_INT32 = 4,
  AFTERGLOW_INT64 = 5,
  AFTERGLOW_FLOAT16 = 6,
  AFTERGLOW_BFLOAT16 = 7,
  AFTERGLOW_FLOAT32 = 8,
  AFTERGLOW_FLOAT64 = 9,
  AFTERGLOW_UINT16 = 10,
  AFTERGLOW_UINT32 = 11
} afterglow_dtype;

/* The caller's memory, in row-major order. */
typedef struct afterglow_tensor {
  afterglow_dtype dtype;
  size_t rank;
  const int64_t* shape;
  void* data;
} afterglow_tensor;

/* Valid for as long as the model is. A size that varies is -1. */
typedef struct afterglow_tensor_info {
  const char* name;
  afterglow_dtype dtype;
  size_t rank;
  const int64_t* shape;
} afterglow_tensor_info;

/* The threads that load a model and work in its calls. Where a pointer to one is null, it is as if
   all its members were 0. */
typedef struct afterglow_thread_pool {
  /* How many a call uses, or for 0 as many as OMP_NUM_THREADS or else the process's share of the
     machine allows. */
  int count;
  /* Calls work(job) on the calling thread and on up to count - 1 others, and returns when all have.
     The others may start late or never. Calls that overlap each call it. If it is null, Afterglow
     starts threads of its own. */
  void (*run)(void* context, int count, void (*work)(void* job), void* job);
  /* It must last as long as the model. */
  void* context;
} afterglow_thread_pool;

typedef struct afterglow_model afterglow_model;
/* The buffers that a model keeps from call to call. */
typedef struct afterglow_state afterglow_state;

/* The AFTERGLOW_VERSION of the library that is running. */
const char* afterglow_version(void);

/* Why this thread's last failed call did. Valid until its next call. */
const char* afterglow_last_error(void);

size_t afterglow_dtype_size(afterglow_dtype dtype);

/* Compiles a saved model or an ONNX file for this CPU. `threads` is a pool's count. */
afterglow_status afterglow_load(const char* path, int threads, afterglow_model** model);
/* The bytes are not needed afterwards. */
afterglow_status afterglow_load_memory(const void* bytes, size_t size, int threads,
                                       afterglow_model** model);
/* The same two, on the caller's threads. */
afterglow_status afterglow_load_with_pool(const char* path, const afterglow_thread_pool* pool,
                                          afterglow_model** model);
afterglow_status afterglow_load_memory_with_pool(const void* bytes, size_t size,
                                                 const afterglow_thread_pool* pool,
                                                 afterglow_model** model);
/* Maps an .agx file. That holds machine code, so trust it as you would a program. It may be
   replaced or removed while the model lives, but not written to. */
afterglow_status afterglow_load_compiled(const char* path, const afterglow_thread_pool* pool,
                                         afterglow_model** model);
/* Accepts null. */
void afterglow_free(afterglow_model* model);

/* A model may have several functions, which share its weights and its state. As it is loaded, it
   stands for the first. */
size_t afterglow_function_count(const afterglow_model* model);
/* Null if there is no such function. */
const char* afterglow_function_name(const afterglow_model* model, size_t position);
/* The same model, but standing for this function, or null. Valid for as long as the model is. */
const afterglow_model* afterglow_function(const afterglow_model* model, const char* name);

/* Nested arguments and results count tensor by tensor, in order. */
size_t afterglow_input_count(const afterglow_model* model);
size_t afterglow_output_count(const afterglow_model* model);
/* Null if there is no such tensor. */
const afterglow_tensor_info* afterglow_input(const afterglow_model* model, size_t position);
const afterglow_tensor_info* afterglow_output(const afterglow_model* model, size_t position);

/* Writes the sizes that an output has for these inputs. `shape` has room for its rank. It is an
   error if they come from the data: afterglow_call serves for that. */
afterglow_status afterglow_output_shape(const afterglow_model* model,
                                        const afterglow_tensor* inputs, size_t input_count,
                                        size_t position, int64_t* shape);

/* Fills the outputs, which must overlap nothing else. It writes to an input only if the model does.
   Any number of threads may run one model at once, but they take turns at its state. A call that
   fails changes neither that nor the inputs. */
afterglow_status afterglow_run(const afterglow_model* model, const afterglow_tensor* inputs,
                               size_t input_count, const afterglow_tensor* outputs,
                               size_t output_count);

/* Returns row-major room for the output at `position`, whose description has this call's sizes and
   lasts only meanwhile. Null ends the call with AFTERGLOW_MEMORY_ERROR, unless the output is empty.
 */
typedef void* (*afterglow_allocator)(void* context, size_t position,
                                     const afterglow_tensor_info* output);

/* Like afterglow_run, but on any state, and also for outputs whose sizes come from the data. It
   calls `allocate` once for each output, in no fixed order and on this thread. A null `state` is
   the model's. */
afterglow_status afterglow_call(const afterglow_model* model, afterglow_state* state,
                                const afterglow_tensor* inputs, size_t input_count,
                                afterglow_allocator allocate, void* context);

/* A state as it was saved. Calls on different states do not wait for each other. */
afterglow_status afterglow_state_create(const afterglow_model* model, afterglow_state** state);
afterglow_status afterglow_state_copy(const afterglow_state* original, afterglow_state** state);
/* Back to as it was saved. */
afterglow_status afterglow_state_reset(afterglow_state* state);
/* Accepts null. A state may outlive its model. */
void afterglow_state_free(afterglow_state* state);

/* A model that `compile_generator` has made. Any number of threads may use one at once. */
typedef struct afterglow_generator afterglow_generator;
/* The keys and values of one conversation's tokens, for a model without an encoder. */
typedef struct afterglow_cache afterglow_cache;

/* As for a model. */
afterglow_status afterglow_generator_load(const char* path, int threads,
                                          afterglow_generator** generator);
afterglow_status afterglow_generator_load_with_pool(const char* path,
                                                    const afterglow_thread_pool* pool,
                                                    afterglow_generator** generator);
afterglow_status afterglow_generator_load_compiled(const char* path,
                                                   const afterglow_thread_pool* pool,
                                                   afterglow_generator** generator);
/* Accepts null. */
void afterglow_generator_free(afterglow_generator* generator);

/* How many tokens there are, and how many a sequence may have. */
size_t afterglow_vocabulary_size(const afterglow_generator* generator);
size_t afterglow_context_length(const afterglow_generator* generator);
/* A text that was saved with the model, or null: "tokenizer", which is a tokenizer.json, or
   "chat_template". Valid for as long as the generator is. */
const char* afterglow_generator_text(const afterglow_generator* generator, const char* name);

afterglow_status afterglow_cache_create(const afterglow_generator* generator,
                                        afterglow_cache** cache);
/* Accepts null. A cache may outlive its generator. */
void afterglow_cache_free(afterglow_cache* cache);

/* Takes a new token on the calling thread, and returns 0 to stop there. */
typedef int (*afterglow_token_handler)(void* context, int64_t token);

/* Continues a prompt, or with an encoder answers it, and hands over each new token at once, or with
   beams at the end. `settings` is null or a JSON object of transformers' arguments, such as
   {"max_new_tokens": 64, "do_sample": true, "seed": 1}. As far as the prompt begins like the
   cache's tokens, it is not computed again. A null `cache` is the generator's own. */
afterglow_status afterglow_generate(const afterglow_generator* generator, afterglow_cache* cache,
                                    const int64_t* prompt, size_t length, const char* settings,
                                    afterglow_token_handler handle, void* context);

/* For a caller that chooses tokens itself. Appends some to the cache, and writes the logits of the
   next, one for each of the vocabulary. A call that fails leaves the cache's tokens as they were.
 */
afterglow_status afterglow_feed(const afterglow_generator* generator, afterglow_cache* cache,
                                const int64_t* tokens, size_t length, float* logits);

/* Takes a stretch of speech, from `start` to `end` in seconds, and returns 0 to stop there. */
typedef int (*afterglow_segment_handler)(void* context, double start, double end,
                                         const int64_t* tokens, size_t length);

/* For a Whisper model that was compiled with its feature extractor. It takes one channel of any
   length, at 16 kHz. */
afterglow_status afterglow_transcribe(const afterglow_generator* generator, const float* samples,
                                      size_t length, const char* settings,
                                      afterglow_segment_handler handle, void* context);

/* The rest is for the C that `bundle` generates: call a bundle's own NAME_load instead. */

typedef struct afterglow_bundle {
  uint32_t format_version;
  const void* steps;
  size_t step_bytes;
  void (*const* kernels)(void);
  size_t kernel_count;
} afterglow_bundle;

afterglow_status afterglow_load_bundle(const afterglow_bundle* bundle, const char* weights,
                                       const afterglow_thread_pool* pool, afterglow_model** model);
afterglow_status afterglow_generator_load_bundle(const afterglow_bundle* bundle,
                                                 const char* weights,
                                                 const afterglow_thread_pool* pool,
                                                 afterglow_generator** generator);

#ifdef __cplusplus
}
#endif

/* NOLINTEND(modernize-*, performance-enum-size, readability-identifier-naming) */

#endif

#include "generate/generator.h"

#include "c_api/loading.h"
#include "c_api/support.h"

using namespace afterglow;
using c_api::guarded;
using c_api::make;
using c_api::require_pointer;

// NOLINTBEGIN(readability-identifier-naming): C's

struct afterglow_generator {
  afterglow_generator(const c_api::Loader& load, const afterglow_thread_pool* threads)
      : pool(threads), generator(load(pool.team())) {}

  c_api::Pool pool;
  generate::Generator generator;
};

struct afterglow_cache {
  std::unique_ptr<generate::Conversation> conversation;
};

// NOLINTEND(readability-identifier-naming)

static Array borrowed(DType dtype, const void* data, const Ints& shape) {
  // NOLINTNEXTLINE(cppcoreguidelines-pro-type-const-cast): it is only read
  return {
      {dtype, static_cast<std::byte*>(const_cast<void*>(data)), shape, contiguous_strides(shape)},
      nullptr};
}

// NOLINTBEGIN(bugprone-unhandled-exception-at-new): `make` is guarded

afterglow_status afterglow_generator_load(const char* path, int threads,
                                          afterglow_generator** generator) {
  const afterglow_thread_pool own{.count = threads};
  return afterglow_generator_load_with_pool(path, &own, generator);
}

afterglow_status afterglow_generator_load_with_pool(const char* path,
                                                    const afterglow_thread_pool* pool,
                                                    afterglow_generator** generator) {
  return make(generator,
              [&] { return new afterglow_generator(c_api::from_source_file(path), pool); });
}

afterglow_status afterglow_generator_load_compiled(const char* path,
                                                   const afterglow_thread_pool* pool,
                                                   afterglow_generator** generator) {
  return make(generator,
              [&] { return new afterglow_generator(c_api::from_compiled_file(path), pool); });
}

afterglow_status afterglow_generator_load_bundle(const afterglow_bundle* bundle,
                                                 const char* weights,
                                                 const afterglow_thread_pool* pool,
                                                 afterglow_generator** generator) {
  return make(generator,
              [&] { return new afterglow_generator(c_api::from_bundle(bundle, weights), pool); });
}

afterglow_status afterglow_cache_create(const afterglow_generator* generator,
                                        afterglow_cache** cache) {
  return make(cache, [&] {
    require_pointer(generator, "the generator");
    return new afterglow_cache{generator->generator.new_conversation()};
  });
}

// NOLINTEND(bugprone-unhandled-exception-at-new)

void afterglow_generator_free(afterglow_generator* generator) { delete generator; }

void afterglow_cache_free(afterglow_cache* cache) { delete cache; }

size_t afterglow_vocabulary_size(const afterglow_generator* generator) {
  return generator == nullptr ? 0 : generator->generator.network().vocabulary();
}

size_t afterglow_context_length(const afterglow_generator* generator) {
  return generator == nullptr ? 0 : generator->generator.network().context();
}

const char* afterglow_generator_text(const afterglow_generator* generator, const char* name) {
  if (generator == nullptr || name == nullptr) return nullptr;
  const Attachments& texts = generator->generator.module().attachments;
  const auto found = texts.find(name);
  return found == texts.end() ? nullptr : found->second.c_str();
}

afterglow_status afterglow_generate(const afterglow_generator* generator, afterglow_cache* cache,
                                    const int64_t* prompt, size_t length, const char* settings,
                                    afterglow_token_handler handle, void* context) {
  return guarded([&] {
    require_pointer(generator, "the generator");
    require_pointer(prompt, "the prompt", length);
    require<InputError>(handle != nullptr, "the handler is null");
    generate::Request request{
        .inputs = borrowed(DType::I64, prompt, {1, static_cast<int64_t>(length)}),
        .settings = settings == nullptr ? "" : settings,
        .conversation = cache == nullptr ? nullptr : cache->conversation.get(),
        .team = generator->pool.team()};
    request.attention_mask =
        Array::scalar(DType::I64, 1).reshaped({1, 1}).broadcast_to(request.inputs.shape());
    const generate::Settings chosen = generator->generator.settings_for(request.settings);
    require<InputError>(!chosen.speech, "the model takes speech: use afterglow_transcribe");
    require<InputError>(chosen.num_return_sequences == 1, "num_return_sequences: expected 1");
    if (chosen.num_beams == 1) {
      request.hooks.on_tokens = [&](const Array& tokens) {
        return tokens.shape().size() == 2 || handle(context, tokens.item().to_int()) != 0;
      };
    }
    const generate::Found found = generator->generator.generate(request).found;
    if (found.beam_indices.empty()) return;
    for (const int64_t token : std::span(found.sequences[0]).last(found.beam_indices[0].size())) {
      if (handle(context, token) == 0) return;
    }
  });
}

afterglow_status afterglow_feed(const afterglow_generator* generator, afterglow_cache* cache,
                                const int64_t* tokens, size_t length, float* logits) {
  return guarded([&] {
    require_pointer(generator, "the generator");
    require_pointer(cache, "the cache");
    require_pointer(tokens, "the array of tokens", length);
    require_pointer(logits, "the place for the logits");
    generator->generator.feed(*cache->conversation, {tokens, length},
                              {logits, afterglow_vocabulary_size(generator)},
                              generator->pool.team());
  });
}

afterglow_status afterglow_transcribe(const afterglow_generator* generator, const float* samples,
                                      size_t length, const char* settings,
                                      afterglow_segment_handler handle, void* context) {
  return guarded([&] {
    require_pointer(generator, "the generator");
    require_pointer(samples, "the array of samples", length);
    require<InputError>(handle != nullptr, "the handler is null");
    generator->generator.transcribe(borrowed(DType::F32, samples, {static_cast<int64_t>(length)}),
                                    settings == nullptr ? "" : settings, generator->pool.team(),
                                    [&](const generate::Segment& segment) {
                                      return handle(context, segment.start, segment.end,
                                                    segment.tokens.data(),
                                                    segment.tokens.size()) != 0;
                                    });
  });
}

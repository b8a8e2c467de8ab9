#include "generate/generator.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <cmath>

#include "generate/layout.h"
#include "generate/prompts.h"
#include "platform/heap.h"
#include "target/tuning.h"

namespace afterglow::generate {
namespace {

/// As transformers does, where the padding token cannot be a real one.
std::vector<Ints> masks_from_padding(std::vector<Ints> ids, const Settings& s) {
  const bool is_clear = s.pad_token_id && std::ranges::count(s.eos_token_id, *s.pad_token_id) == 0;
  for (Ints& row : ids) {
    for (int64_t& token : row) token = is_clear && token == s.pad_token_id ? 0 : 1;
  }
  return ids;
}

std::vector<Prompt> causal_prompts(const Request& request, const Settings& settings,
                                   const Network& network) {
  require<InputError>(!request.decoder_input_ids,
                      "decoder_input_ids are for a model with an encoder");
  std::vector<Ints> ids = rows_of(request.inputs, "input_ids");
  const std::vector<Ints> masks = request.attention_mask ? masks_for(ids, request.attention_mask)
                                                         : masks_from_padding(ids, settings);
  std::vector<Prompt> prompts;
  for (const Ints& mask : masks) {
    prompts.push_back(prompt_of(std::move(ids[prompts.size()]), mask, network, "input_ids"));
    require<InputError>(mask.back() != 0,
                        "input_ids: row {} ends in padding, but generation needs it on the left: "
                        "set the tokenizer's padding_side to 'left'{}",
                        prompts.size() - 1,
                        request.attention_mask ? "" : ", or pass an attention_mask");
  }
  return prompts;
}

std::vector<Ints> decoder_ids(const Array& given, size_t rows) {
  std::vector<Ints> ids = rows_of(given, "decoder_input_ids");
  require<InputError>(ids.size() == rows, "decoder_input_ids: expected {} rows, got {}", rows,
                      ids.size());
  return ids;
}

std::vector<Prompt> decoder_prompts(const Request& request, const Settings& settings,
                                    const Network& network, size_t rows) {
  if (!settings.decoder_start_token_id)
    fail<InputError>("a model with an encoder needs decoder_start_token_id");
  const int64_t start = *settings.decoder_start_token_id;
  std::vector<Ints> ids = request.decoder_input_ids ? decoder_ids(*request.decoder_input_ids, rows)
                                                    : std::vector<Ints>(rows, {start});
  const bool has_start = std::ranges::any_of(ids, [&](const Ints& row) { return row[0] == start; });
  std::vector<Prompt> prompts;
  for (Ints& row : ids) {
    if (!has_start) row.insert(row.begin(), start);
    prompts.push_back(prompt_of(row, Ints(row.size(), 1), network, "decoder_input_ids"));
    prompts.back().row.source = prompts.size() - 1;
  }
  return prompts;
}

/// `length` elements of the last axis from `first`, and zeros from `end` on.
Array window_of(const Array& x, int64_t first, int64_t end, int64_t length) {
  const auto last = std::ssize(x.shape()) - 1;
  const Array window(x.dtype(), replaced(x.shape(), last, length));
  std::ranges::fill(window.view().extent(), std::byte{});
  const Ints origin(x.shape().size());
  const Ints steps(origin.size(), 1);
  const Ints shape = replaced(x.shape(), last, std::min(length, end - first));
  copy(x.sliced(replaced(origin, last, first), steps, shape).view(),
       window.sliced(origin, steps, shape).view());
  return window;
}

}  // namespace

Generator::Description::Description(const serving::Module& module) try {
  const auto found = module.attachments.find(kDescription);
  require<FormatError>(found != module.attachments.end(),
                       "the model is no generator: it was not made by compile_generator");
  const auto fields = nlohmann::json::parse(found->second);
  context = fields.at("context");
  counts_padding = fields.at("counts_padding");
  config = fields.at("config");
  languages = fields.at("languages");
  require<FormatError>(0 < context && context <= INT32_MAX,
                       "the generator's context is out of range");
} catch (const nlohmann::json::exception& error) {
  fail<FormatError>("the generator's description is not valid: {}", error.what());
}

Generator::Generator(serving::Module module)
    : module_(std::make_shared<const serving::Module>(std::move(module))),
      description_(*module_),
      network_(*module_, description_.context) {
  platform::trim_heap();
}

std::unique_ptr<Conversation> Generator::new_conversation() const {
  return std::make_unique<Conversation>(module_, network_.new_cache());
}

Settings Generator::settings_for(std::string_view arguments) const {
  Settings settings = read_settings(description_.config, arguments, network_.vocabulary());
  const runtime::Parameter* input = network_.encoder_input();
  require<FormatError>(!settings.speech || (input != nullptr && input->type.shape.size() == 3 &&
                                            always_lt(0, input->type.shape[2])),
                       "the model has settings for speech, but no encoder for it");
  return settings;
}

void Generator::check(const Conversation& conversation) const {
  require<InputError>(conversation.module == module_, "the cache belongs to another generator");
  require<InputError>(network_.encoder_input() == nullptr,
                      "a cache is kept only for a model without an encoder");
}

Found Generator::continue_conversation(Conversation& conversation, Prompt prompt,
                                       const Request& request, const Settings& settings) const {
  const std::scoped_lock turn(conversation.turns);
  Sequence& kept = conversation.sequence;
  // The last token is fed again in any case, for its logits.
  const auto common =
      std::ranges::mismatch(kept.tokens, std::span(prompt.fed).first(prompt.fed.size() - 1)).in1 -
      kept.tokens.begin();
  kept.tokens.resize(common);
  kept.slots.resize(common);
  conversation.cache.keep_only(kept);
  prompt.row.sequence = kept;
  Found found = search({network_, conversation.cache, nullptr, request.team}, {&prompt, 1},
                       settings, request.hooks);
  kept = std::move(prompt.row.sequence);
  conversation.reused = common;
  conversation.cache.keep_only(kept);
  conversation.cache.shrink();
  return found;
}

Response Generator::generate(const Request& request) const {
  Settings settings = settings_for(request.settings);
  if (request.conversation != nullptr) check(*request.conversation);
  if (settings.speech) return transcribe_features(request, std::move(settings));
  Cache cache = network_.new_cache();
  if (network_.encoder_input() != nullptr) {
    std::vector<Ints> ids;
    const Sources sources =
        encode_all(network_, request.inputs, request.attention_mask, request.team, ids);
    std::vector<Prompt> prompts =
        decoder_prompts(request, settings, network_, sources.slots.size());
    for (size_t i = 0; i < ids.size(); ++i) prompts[i].history.source = &ids[i];
    return {settings,
            search({network_, cache, &sources, request.team}, prompts, settings, request.hooks)};
  }

  std::vector<Prompt> prompts = causal_prompts(request, settings, network_);
  const auto is_padded = [](const Prompt& x) { return x.fed.size() < x.history.tokens.size(); };
  require<InputError>(!description_.counts_padding || std::ranges::none_of(prompts, is_padded),
                      "input_ids: padding changes this model's results in transformers, so pass "
                      "prompts of one length, or one at a time");
  if (prompts.size() > 1) {
    require<InputError>(request.conversation == nullptr,
                        "a cache holds one sequence, but input_ids has {}", prompts.size());
    return {settings,
            search({network_, cache, nullptr, request.team}, prompts, settings, request.hooks)};
  }
  if (request.conversation != nullptr)
    return {settings,
            continue_conversation(*request.conversation, std::move(prompts[0]), request, settings)};
  // Threads do not wait for each other's: whoever comes second starts afresh.
  const auto swap_idle = [&](std::unique_ptr<Conversation> other) {
    const std::scoped_lock lock(idle_.get().mutex);
    return std::exchange(idle_.get().conversation, std::move(other));
  };
  std::unique_ptr<Conversation> own = swap_idle(nullptr);
  if (!own) own = new_conversation();
  Response response{settings,
                    continue_conversation(*own, std::move(prompts[0]), request, settings)};
  swap_idle(std::move(own));
  return response;
}

Array Generator::score(const Request& request) const {
  std::vector<Ints> ids;
  std::optional<Sources> sources;
  if (network_.encoder_input() != nullptr) {
    if (!request.decoder_input_ids)
      fail<InputError>("a model with an encoder needs decoder_input_ids");
    sources = encode_all(network_, request.inputs, request.attention_mask, request.team, ids);
    ids = decoder_ids(*request.decoder_input_ids, sources->slots.size());
  } else {
    require<InputError>(!request.decoder_input_ids,
                        "decoder_input_ids are for a model with an encoder");
    ids = rows_of(request.inputs, "input_ids");
  }
  const std::vector<Ints> masks = masks_for(ids, sources ? std::nullopt : request.attention_mask);
  std::vector<Prompt> prompts;
  for (const Ints& mask : masks)
    prompts.push_back(prompt_of(ids[prompts.size()], mask, network_,
                                sources ? "decoder_input_ids" : "input_ids"));

  const Array result(DType::F32, {std::ssize(ids), std::ssize(ids[0]), network_.vocabulary()});
  Logits logits{static_cast<size_t>(network_.vocabulary())};
  const std::span all(reinterpret_cast<float*>(result.view().data), result.numel());
  for (size_t i = 0; i < prompts.size(); ++i) {
    std::vector<std::span<float>> places;  // of the tokens that are fed
    for (size_t position = 0; position < masks[i].size(); ++position) {
      const auto place =
          all.subspan(((i * masks[i].size()) + position) * logits.width, logits.width);
      if (masks[i][position] != 0) {
        places.push_back(place);
      } else {
        std::ranges::fill(place, 0.0F);
      }
    }
    Cache cache = network_.new_cache();
    const Decoder decoder(network_, cache, sources ? &*sources : nullptr, request.team);
    Row row{.source = i};
    for (size_t done = 0; done < places.size(); done += tuning::kTokensPerPrefill) {
      const size_t count = std::min<size_t>(places.size() - done, tuning::kTokensPerPrefill);
      logits.resize(count);
      decoder.prefill(row, std::span(prompts[i].fed).subspan(done, count),
                      static_cast<int64_t>(count), logits, 0);
      for (size_t j = 0; j < count; ++j) std::ranges::copy(logits.of(j), places[done + j].begin());
    }
  }
  return result;
}

void Generator::feed(Conversation& conversation, std::span<const int64_t> tokens,
                     std::span<float> logits, runtime::Team team) const {
  check(conversation);
  const std::scoped_lock turn(conversation.turns);
  check_tokens(tokens, network_, "the input");
  require<InputError>(
      std::ssize(conversation.sequence.tokens) + std::ssize(tokens) <= network_.context(),
      "the model's context of {} tokens is full", network_.context());
  const Decoder decoder(network_, conversation.cache, nullptr, team);
  Logits next{static_cast<size_t>(network_.vocabulary())};
  next.resize(1);
  Row row{conversation.sequence};
  if (tokens.size() == 1) {
    decoder.decode(std::array{&row}, tokens, 1, next);
  } else {
    decoder.prefill(row, tokens, 1, next, 0);
  }
  conversation.sequence = std::move(row.sequence);
  std::ranges::copy(next.values, logits.begin());
}

Response Generator::transcribe_features(const Request& request, Settings settings) const {
  const Shape& window = network_.encoder_input()->type.shape;
  const Array all = as_float32(request.inputs, "input_features");
  const Ints& shape = all.shape();
  require<InputError>(shape.size() == 3 && window[1] == shape[1] && all.numel() > 0,
                      "input_features: expected the shape [batch, {}, frames], got {}", window[1],
                      shape);
  const int64_t length = window[2].value();
  std::vector<Ints> masks;
  if (shape[0] > 1 && shape[2] > length) {
    require<InputError>(request.attention_mask.has_value(),
                        "a batch of recordings longer than one window needs an attention_mask");
    masks = masks_for({static_cast<size_t>(shape[0]), Ints(shape[2])}, request.attention_mask);
  }
  // By the padded length, as in transformers, and here so that the response says it.
  if (settings.speech) settings.speech->return_timestamps |= shape[2] > length;
  std::vector<Recording> recordings;
  for (int64_t row = 0; row < shape[0]; ++row) {
    const int64_t frames = masks.empty() ? shape[2] : std::ranges::count(masks[row], 1);
    const Array own = all.sliced({row, 0, 0}, {1, 1, 1}, replaced(shape, 0, 1));
    recordings.push_back(
        {frames, [=](int64_t first) { return window_of(own, first, frames, length); }});
  }
  std::vector<Ints> prompts;
  if (request.decoder_input_ids)
    prompts = decoder_ids(*request.decoder_input_ids, recordings.size());
  for (const Ints& prompt : prompts) check_tokens(prompt, network_, "decoder_input_ids");
  Transcripts heard =
      generate::transcribe({&network_, request.team, &description_.languages, request.hooks},
                           recordings, settings, std::move(prompts));
  return {std::move(settings), std::move(heard.last), std::move(heard.segments)};
}

std::vector<Segment> Generator::transcribe(
    const Array& samples, std::string_view settings, runtime::Team team,
    const std::function<bool(const Segment&)>& on_segment) const {
  Settings own = settings_for(settings);
  require<InputError>(own.speech.has_value(), "the model is not one that transcribes speech");
  require<InputError>(
      network_.features_input() != nullptr,
      "the model was compiled without its feature extractor, so it cannot take samples");
  require<InputError>(samples.shape().size() == 1,
                      "expected one channel of samples, got the shape {}", samples.shape());
  require<InputError>(!own.max_new_tokens && !own.max_time,
                      "max_new_tokens and max_time would drop the rest of each window's speech");
  const Array all = as_float32(samples, "the samples");
  const int64_t length = numel(network_.features_input()->type.shape).value();
  const int64_t hop = length / network_.encoder_input()->type.shape[2].value();
  require<FormatError>(hop > 0, "the model's features do not fit its encoder");
  const auto features_from = [&](int64_t first) {
    const Array window = window_of(all, first * hop, all.numel(), length);
    constexpr double kLoudest =
        100;  // far beyond clipping, and below integers that were not scaled
    require<InputError>(std::ranges::all_of(window.values<double>(),
                                            [](double x) { return std::abs(x) <= kLoudest; }),
                        "the samples: expected finite numbers from about -1 to 1");
    return network_.features(window, team);
  };
  const Recording recording{ceil_div(all.numel(), hop).value(), features_from};
  return generate::transcribe({&network_, team, &description_.languages, {}, on_segment},
                              {&recording, 1}, std::move(own))
      .segments.at(0);
}

}  // namespace afterglow::generate

#include "generate/settings.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <set>

#include "base/error.h"

namespace afterglow::generate {
namespace {

using nlohmann::json;

/// They say how transformers computes, and not what.
constexpr auto kWithoutEffect = std::to_array<std::string_view>(
    {"use_cache", "cache_implementation", "max_cache_len", "prefill_chunk_size", "compile_config",
     "disable_compile", "synced_gpus", "num_assistant_tokens", "num_assistant_tokens_schedule",
     "assistant_confidence_threshold", "assistant_lookbehind", "target_lookbehind",
     "bos_token_id"});

/// Not supported, unless they have the value that turns them off.
const json& neutral_values() {
  static const json kValues = {{"typical_p", 1},
                               {"epsilon_cutoff", 0},
                               {"eta_cutoff", 0},
                               {"encoder_repetition_penalty", 1},
                               {"num_beam_groups", 1},
                               {"diversity_penalty", 0},
                               {"guidance_scale", 1},
                               {"penalty_alpha", 0},
                               {"output_attentions", false},
                               {"output_hidden_states", false},
                               {"remove_invalid_values", false},
                               {"token_healing", false},
                               {"low_memory", false},
                               {"is_assistant", false},
                               {"trust_remote_code", false},
                               {"return_token_timestamps", false},
                               {"condition_on_prev_tokens", false}};
  return kValues;
}

json parse_object(std::string_view text) {
  constexpr int kMostNesting = 4;
  const auto limit = [](int depth, json::parse_event_t /*unused*/, json& /*unused*/) {
    require<InputError>(depth <= kMostNesting, "the settings are nested too deeply");
    return true;
  };
  json parsed = text.empty() ? json::object() : json::parse(text, limit, false);
  require<InputError>(parsed.is_object(), "the settings must be a JSON object");
  return parsed;
}

/// Notes which settings are read, so that none is overlooked.
class Reader {
 public:
  Reader(json config, const json& arguments, int64_t vocabulary)
      : all_(std::move(config)), arguments_(arguments), vocabulary_(vocabulary) {
    all_.update(arguments);
  }

  bool is_given(const char* name) const {
    return arguments_.contains(name) && !arguments_[name].is_null();
  }
  bool is_mentioned(const char* name) const { return all_.contains(name); }

  /// Null if it is absent.
  const json& take(const char* name) {
    taken_.insert(name);
    name_ = name;
    return all_[name];
  }

  void expect(bool holds, std::string_view what) const {
    if (!holds)
      fail<InputError>("{}: expected {}, got {}", name_, what, all_[name_].dump().substr(0, 80));
  }

  bool flag(const char* name, bool otherwise = false) {
    const json& value = take(name);
    expect(value.is_null() || value.is_boolean(), "true or false");
    return value.is_null() ? otherwise : value.get<bool>();
  }

  std::optional<int64_t> count(const char* name, int64_t least = 0, int64_t most = INT32_MAX) {
    const json& value = take(name);
    if (value.is_null()) return std::nullopt;
    expect(value.is_number_integer() && value >= least && value <= most,
           fmt::format("a whole number from {} to {}", least, most));
    return value.get<int64_t>();
  }

  std::optional<double> number(const char* name, double least = -kHuge, double most = kHuge) {
    const json& value = take(name);
    if (value.is_null()) return std::nullopt;
    expect(value.is_number(), "a number");
    expect(value >= least && value <= most, most < kHuge
                                                ? fmt::format("a number from {} to {}", least, most)
                                                : fmt::format("at least {}", least));
    return value.get<double>();
  }

  int64_t token(const json& value) const {
    expect(value.is_number_integer() && value >= 0 && value < vocabulary_,
           fmt::format("token ids below {}", vocabulary_));
    return value.get<int64_t>();
  }

  std::optional<int64_t> one_token(const char* name) {
    const json& value = take(name);
    return value.is_null() ? std::nullopt : std::optional(token(value));
  }

  Ints tokens(const json& value) const {
    Ints found;
    for (const json& item : value) found.push_back(token(item));  // a number is its own only item
    return found;
  }

  /// These may be outside the vocabulary, as in many a config, and are then never generated.
  Ints any_tokens(const char* name) {
    Ints found;
    for (const json& item : take(name)) {
      expect(item.is_number_integer(), "token ids");
      found.push_back(item.get<int64_t>());
    }
    return found;
  }

  std::map<std::string, int64_t> tokens_by_name(const char* name) {
    const json& value = take(name);
    expect(value.is_null() || value.is_object(), "names with their token ids");
    std::map<std::string, int64_t> found;
    for (const auto& item : value.items()) found.emplace(item.key(), token(item.value()));
    return found;
  }

  void refuse_the_rest() const {
    for (const auto& item : all_.items()) {
      const auto& [name, value] =
          std::pair<const std::string&, const json&>(item.key(), item.value());
      if (taken_.contains(name) || value.is_null() ||
          (value == false && !arguments_.contains(name)) ||
          std::ranges::count(kWithoutEffect, name) > 0 ||
          neutral_values().value(name, json()) == value)
        continue;
      require<InputError>(!arguments_.contains(name), "generate does not support the argument '{}'",
                          name);
      fail<InputError>(
          "generate does not support '{0}', which the model's generation config sets: pass "
          "{0}=None to do without",
          name);
    }
  }

 private:
  static constexpr double kHuge = 1e30;

  json all_;
  const json& arguments_;
  int64_t vocabulary_;
  std::set<std::string> taken_;
  std::string name_;  // of the latest
};

void read_sampling(Reader& r, Settings& s) {
  constexpr int64_t kUsualTopK = 50;
  s.do_sample = r.flag("do_sample");
  s.temperature = r.number("temperature", 0).value_or(1);
  if (s.speech) s.do_sample = r.is_given("temperature") && s.temperature > 0;
  r.expect(!s.do_sample || s.temperature > 0, "a number above 0, or else do_sample=False");
  const bool has_top_k = r.is_mentioned("top_k");
  s.top_k = r.count("top_k").value_or(has_top_k ? 0 : kUsualTopK);
  s.top_p = r.number("top_p", 0, 1).value_or(1);
  s.min_p = r.number("min_p", 0, 1).value_or(0);
  s.seed = r.count("seed", 0, INT64_MAX);
}

void read_constraints(Reader& r, Settings& s) {
  s.repetition_penalty = r.number("repetition_penalty", 0).value_or(1);
  r.expect(s.repetition_penalty > 0, "a number above 0");
  s.no_repeat_ngram_size = r.count("no_repeat_ngram_size").value_or(0);
  s.encoder_no_repeat_ngram_size = r.count("encoder_no_repeat_ngram_size").value_or(0);
  for (const json& word : r.take("bad_words_ids")) {
    r.expect(word.is_array() && !word.empty(), "lists of token ids");
    s.bad_words_ids.push_back(r.tokens(word));
  }
  s.forced_bos_token_id = r.one_token("forced_bos_token_id");
  s.forced_eos_token_id = r.tokens(r.take("forced_eos_token_id"));
  s.suppress_tokens = r.any_tokens("suppress_tokens");
  s.begin_suppress_tokens = r.any_tokens("begin_suppress_tokens");
  s.renormalize_logits = r.flag("renormalize_logits");
}

void read_beams(Reader& r, Settings& s) {
  constexpr int64_t kMostSequences = 4096;
  s.num_beams = r.count("num_beams", 1, kMostSequences).value_or(1);
  if (s.speech && s.do_sample) s.num_beams = 1;
  s.length_penalty = r.number("length_penalty").value_or(1);
  if (r.take("early_stopping") == "never") {
    s.early_stopping = EarlyStopping::Never;
  } else if (r.flag("early_stopping")) {
    s.early_stopping = EarlyStopping::WhenFull;
  }
  s.num_return_sequences = r.count("num_return_sequences", 1, kMostSequences).value_or(1);
  r.expect((s.num_beams == 1 && s.do_sample) || s.num_return_sequences <= s.num_beams,
           "at most num_beams, or do_sample=True without beams");
  r.expect(!s.speech || s.num_return_sequences == 1, "1 for speech");
}

SpeechSettings read_speech(Reader& r) {
  SpeechSettings s;
  for (const json& language : r.take("language")) {
    r.expect(language.is_string(), "a name or a list of names");
    s.language.push_back(language);
  }
  if (const json& task = r.take("task"); !task.is_null()) {
    r.expect(task.is_string(), "a name");
    s.task = task;
  }
  s.return_timestamps = r.flag("return_timestamps");
  s.return_segments = r.flag("return_segments");
  s.prompt_ids = r.tokens(r.take("prompt_ids"));
  s.is_multilingual = r.flag("is_multilingual", true);
  s.lang_to_id = r.tokens_by_name("lang_to_id");
  s.task_to_id = r.tokens_by_name("task_to_id");
  for (const json& pair : r.take("forced_decoder_ids")) {
    r.expect(pair.is_array() && pair.size() == 2 && pair[0] == s.forced_decoder_ids.size() + 1,
             "a token for each position from 1 on");
    s.forced_decoder_ids.push_back(pair[1].is_null() ? -1 : r.token(pair[1]));
  }
  s.no_timestamps_token_id = r.token(r.take("no_timestamps_token_id"));
  s.max_initial_timestamp_index = r.count("max_initial_timestamp_index");
  return s;
}

}  // namespace

Settings read_settings(std::string_view config, std::string_view arguments, int64_t vocabulary) {
  const json given = parse_object(arguments);
  json own = parse_object(config);
  const bool is_speech = own.contains("no_timestamps_token_id");
  Reader r(std::move(own), given, vocabulary);
  Settings s;
  if (is_speech) s.speech = read_speech(r);
  s.max_length = r.count("max_length", 1);
  s.max_new_tokens = r.count("max_new_tokens", 1);
  s.min_length = r.count("min_length").value_or(0);
  s.min_new_tokens = r.count("min_new_tokens");
  s.max_time = r.number("max_time", 0);
  s.eos_token_id = r.any_tokens("eos_token_id");
  s.pad_token_id = r.count("pad_token_id", INT32_MIN);
  if (!s.pad_token_id && !s.eos_token_id.empty()) s.pad_token_id = s.eos_token_id[0];
  s.decoder_start_token_id = r.count("decoder_start_token_id");
  if (!s.decoder_start_token_id) s.decoder_start_token_id = r.count("bos_token_id", INT32_MIN);
  read_sampling(r, s);
  read_constraints(r, s);
  read_beams(r, s);
  s.return_dict_in_generate = r.flag("return_dict_in_generate");
  s.output_scores = r.flag("output_scores") && s.return_dict_in_generate;
  s.output_logits = r.flag("output_logits") && s.return_dict_in_generate;
  r.refuse_the_rest();
  return s;
}

}  // namespace afterglow::generate

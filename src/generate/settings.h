// How to generate, under the names of transformers' GenerationConfig.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "base/shape.h"

namespace afterglow::generate {

enum class EarlyStopping : uint8_t { Heuristic, WhenFull, Never };

/// What Whisper adds.
struct SpeechSettings {
  /// One for all recordings, or one for each. Without any, it is detected.
  std::vector<std::string> language;
  std::string task;
  bool return_timestamps = false;
  bool return_segments = false;
  /// Goes before each window's own prompt.
  Ints prompt_ids;

  bool is_multilingual = true;
  std::map<std::string, int64_t> lang_to_id;
  std::map<std::string, int64_t> task_to_id;
  /// The older way to name a language and a task: the tokens after the first. -1 is left open.
  Ints forced_decoder_ids;
  int64_t no_timestamps_token_id = 0;
  std::optional<int64_t> max_initial_timestamp_index;
};

struct Settings {
  std::optional<int64_t> max_length;
  std::optional<int64_t> max_new_tokens;
  int64_t min_length = 0;
  std::optional<int64_t> min_new_tokens;
  std::optional<double> max_time;

  Ints eos_token_id;
  std::optional<int64_t> pad_token_id;
  std::optional<int64_t> decoder_start_token_id;

  bool do_sample = false;
  double temperature = 1;
  int64_t top_k = 0;
  double top_p = 1;
  double min_p = 0;
  std::optional<int64_t> seed;

  double repetition_penalty = 1;
  int64_t no_repeat_ngram_size = 0;
  int64_t encoder_no_repeat_ngram_size = 0;
  std::vector<Ints> bad_words_ids;
  std::optional<int64_t> forced_bos_token_id;
  Ints forced_eos_token_id;
  Ints suppress_tokens;
  Ints begin_suppress_tokens;
  bool renormalize_logits = false;

  int64_t num_beams = 1;
  double length_penalty = 1;
  EarlyStopping early_stopping = EarlyStopping::Heuristic;
  int64_t num_return_sequences = 1;

  bool return_dict_in_generate = false;
  bool output_scores = false;
  bool output_logits = false;

  std::optional<SpeechSettings> speech;
};

/// Both are JSON objects, and a call's `arguments` override the model's `config`. Throws
/// InputError, naming the setting, for one that is unknown, unsupported or out of range.
Settings read_settings(std::string_view config, std::string_view arguments, int64_t vocabulary);

}  // namespace afterglow::generate

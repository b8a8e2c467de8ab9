#include "generate/speech.h"

#include <algorithm>
#include <cctype>
#include <ranges>

namespace afterglow::generate {
namespace {

constexpr double kSecondsPerFrame = 0.01;
constexpr int64_t kFramesPerTimestamp = 2;

class Transcription {
 public:
  Transcription(const Listener& listener, std::span<const Recording> recordings, Settings settings,
                SpeechSettings speech)
      : listener_(listener),
        network_(*listener.network),
        recordings_(recordings),
        settings_(std::move(settings)),
        speech_(std::move(speech)),
        window_(network_.encoder_input()->type.shape.back().value()),
        first_time_(speech_.no_timestamps_token_id + 1),
        done_(recordings.size()),
        result_{std::vector<std::vector<Segment>>(recordings.size())} {
    const auto is_long = [&](const Recording& x) { return x.frames > window_; };
    speech_.return_timestamps |= std::ranges::any_of(recordings, is_long);
    settings_.speech = speech_;
    require<InputError>(
        speech_.is_multilingual || (speech_.language.empty() && speech_.task.empty()),
        "language and task are not for a model that knows only English");
    require<InputError>(
        speech_.language.size() <= 1 || speech_.language.size() == recordings.size(),
        "language: expected one, or one for each of the {} recordings", recordings.size());
  }

  Transcripts run(std::vector<Ints> given) && {
    std::vector<Ints> starts;
    for (bool goes_on = true; goes_on;) {
      Ints active = axis_range(0, std::ssize(recordings_));
      std::erase_if(active, [&](int64_t i) { return done_[i] >= recordings_[i].frames; });
      if (active.empty()) break;
      Sources sources = network_.new_sources();
      for (const int64_t i : active)
        network_.encode(sources, recordings_[i].window(done_[i]), {}, listener_.team);
      Cache cache = network_.new_cache();
      const Decoder decoder(network_, cache, &sources, listener_.team);
      starts.resize(recordings_.size());
      std::vector<Prompt> prompts;
      for (const int64_t i : active) {
        const size_t source = prompts.size();
        if (starts[i].empty() && given.empty())
          starts[i] = joined(speech_.prompt_ids, start_for(i, decoder, source));
        const Ints& own = given.empty() ? starts[i] : given.at(i);
        prompts.push_back({{own}, own, {.source = source}});
      }
      given.clear();
      const int64_t length = std::ssize(prompts[0].fed);
      make_room_for(length);
      result_.last = search(decoder, prompts, settings_, listener_.hooks);
      for (size_t row = 0; row < active.size(); ++row)
        goes_on = take(active[row], trimmed(result_.last.sequences[row], length, 0)) && goes_on;
    }
    return std::move(result_);
  }

 private:
  int64_t language_token(std::string name) const {
    std::ranges::transform(name, name.begin(),
                           [](unsigned char c) { return static_cast<char>(std::tolower(c)); });
    const auto code = listener_.languages->find(name);
    for (const std::string& key :
         {name, fmt::format("<|{}|>", code == listener_.languages->end() ? name : code->second)}) {
      if (speech_.lang_to_id.contains(key)) return speech_.lang_to_id.at(key);
    }
    fail<InputError>(
        "language: the model does not know '{}'; give a name such as 'french', or a code such as "
        "'fr'",
        name);
  }

  int64_t detect_language(const Decoder& decoder, size_t source, int64_t start) const {
    Row row{.source = source};
    Logits logits{static_cast<size_t>(network_.vocabulary())};
    logits.resize(1);
    decoder.prefill(row, {&start, 1}, 1, logits, 0);
    return std::ranges::max(std::views::values(speech_.lang_to_id), {},
                            [&](int64_t token) { return logits.values[token]; });
  }

  /// The tokens that tell the model the language, the task, and whether to give timestamps.
  Ints start_for(size_t recording, const Decoder& decoder, size_t source) const {
    const auto& [languages, task] = std::tie(speech_.language, speech_.task);
    Ints tokens{settings_.decoder_start_token_id.value_or(0)};
    if (languages.empty() && task.empty()) tokens = joined(tokens, speech_.forced_decoder_ids);
    if (tokens.size() == 1) tokens.push_back(-1);
    if (!languages.empty()) tokens[1] = language_token(languages[recording % languages.size()]);
    if (tokens[1] < 0 && !speech_.lang_to_id.empty())
      tokens[1] = detect_language(decoder, source, tokens[0]);
    if (!task.empty() || (!languages.empty() && !speech_.task_to_id.empty())) {
      const auto found = speech_.task_to_id.find(task.empty() ? "transcribe" : task);
      require<InputError>(found != speech_.task_to_id.end(), "task: expected one of {}, got '{}'",
                          fmt::join(std::views::keys(speech_.task_to_id), ", "), task);
      tokens.push_back(found->second);
    }
    std::erase(tokens, -1);
    if (tokens.back() == speech_.no_timestamps_token_id) tokens.pop_back();
    if (!speech_.return_timestamps) tokens.push_back(speech_.no_timestamps_token_id);
    return tokens;
  }

  /// As in transformers, max_length does not count the prompt, and grows with every window.
  void make_room_for(int64_t prompt) {
    constexpr int64_t kUsualLength = 20;
    const int64_t context = network_.context();
    require<InputError>(
        prompt + settings_.max_new_tokens.value_or(0) <= context,
        "the prompt's {} tokens and max_new_tokens are more than the model's context of {}", prompt,
        context);
    settings_.max_length = std::min(
        settings_.max_length.value_or(kUsualLength) + std::min((context / 2) - 1, prompt), context);
  }

  /// Cuts a window's tokens where two timestamps meet. What follows the last such place is left to
  /// the next window, unless a lone timestamp says that the speech has ended.
  bool take(size_t recording, Ints tokens) {
    const auto is_end = [&](int64_t token) {
      return std::ranges::count(settings_.eos_token_id, token) > 0;
    };
    tokens.erase(std::ranges::find_if(tokens, is_end), tokens.end());
    const auto is_time = [&](int64_t i) { return i >= 0 && tokens[i] >= first_time_; };
    const int64_t count = std::ssize(tokens);
    const int64_t start = done_[recording];
    const int64_t frames = std::min(recordings_[recording].frames - start, window_);
    const auto frame_of = [&](int64_t i) {
      return (tokens[i] - first_time_) * kFramesPerTimestamp;
    };
    bool goes_on = true;
    const auto add = [&](int64_t from, int64_t to, int64_t first_frame, int64_t last_frame) {
      const Segment& segment = result_.segments[recording].emplace_back(
          Segment{static_cast<double>(start + first_frame) * kSecondsPerFrame,
                  static_cast<double>(start + last_frame) * kSecondsPerFrame,
                  trimmed(tokens, from, count - to)});
      goes_on = goes_on && (!listener_.on_segment || listener_.on_segment(segment));
    };

    Ints cuts;
    for (int64_t i = 1; i < count; ++i) {
      if (is_time(i - 1) && is_time(i)) cuts.push_back(i);
    }
    done_[recording] += frames;
    if (cuts.empty()) {
      int64_t last = count - 1;
      while (last >= 0 && !is_time(last)) --last;
      add(0, count, 0,
          last >= 0 && frame_of(last) > 0 ? frame_of(last)
                                          : frames / kFramesPerTimestamp * kFramesPerTimestamp);
      return goes_on;
    }
    const bool has_ended = is_time(count - 1) && !is_time(count - 2);
    if (has_ended) cuts.push_back(count);
    for (int64_t from = 0; const int64_t cut : cuts) {
      add(from, cut == cuts.back() && !has_ended ? cut + 1 : cut, frame_of(from),
          frame_of(cut - 1));
      from = cut;
    }
    // A window that got nowhere would be heard for ever.
    if (!has_ended && frame_of(cuts.back() - 1) > 0)
      done_[recording] = start + frame_of(cuts.back() - 1);
    return goes_on;
  }

  const Listener& listener_;
  const Network& network_;
  std::span<const Recording> recordings_;
  Settings settings_;
  SpeechSettings speech_;
  int64_t window_;  // in frames
  int64_t first_time_;
  Ints done_;  // the frames of each recording
  Transcripts result_;
};

}  // namespace

Transcripts transcribe(const Listener& listener, std::span<const Recording> recordings,
                       Settings settings, std::vector<Ints> prompts) {
  if (!settings.speech) fail<InputError>("the model is not one that transcribes speech");
  SpeechSettings speech = *settings.speech;
  return Transcription(listener, recordings, std::move(settings), std::move(speech))
      .run(std::move(prompts));
}

}  // namespace afterglow::generate

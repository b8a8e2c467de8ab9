#include "generate/search.h"

#include <algorithm>

namespace afterglow::generate {

static Lengths lengths_for(int64_t prompt, const Settings& s, int64_t context) {
  constexpr int64_t kUsualNewTokens = 20;
  const int64_t usual = std::max(std::min(prompt + kUsualNewTokens, context), prompt + 1);
  const int64_t most = s.max_new_tokens ? prompt + *s.max_new_tokens : s.max_length.value_or(usual);
  require<InputError>(
      prompt < most,
      "the prompt has {} tokens, and max_length is {}: raise that, or set max_new_tokens", prompt,
      most);
  return {prompt, s.min_new_tokens ? prompt + *s.min_new_tokens : s.min_length, most};
}

Found search(const Decoder& decoder, std::span<Prompt> prompts, const Settings& settings,
             const Hooks& hooks) {
  require<InputError>(settings.num_beams == 1 || !hooks.on_tokens,
                      "a streamer cannot be used with beams: set num_beams=1");
  Search search(decoder, prompts, settings, hooks);
  return settings.num_beams == 1 ? std::move(search).one_by_one() : std::move(search).with_beams();
}

Search::Search(const Decoder& decoder, std::span<Prompt> prompts, const Settings& settings,
               const Hooks& hooks)
    : decoder_(decoder),
      prompts_(prompts),
      settings_(settings),
      hooks_(hooks),
      lengths_(lengths_for(std::ssize(prompts[0].history.tokens), settings,
                           decoder.network().context())),
      sampler_(settings.seed, hooks.noise),
      logits_{static_cast<size_t>(decoder.network().vocabulary())} {
  // The last token is never fed to the model.
  for (const Prompt& prompt : prompts)
    room_ =
        std::min(room_, lengths_.prompt - std::ssize(prompt.fed) + decoder.network().context() + 1);
  found_.padding = settings.pad_token_id.value_or(-1);
}

void Search::prefill(size_t copies) {
  logits_.resize(prompts_.size() * copies);
  for (size_t first = 0; Prompt& prompt : prompts_) {
    decoder_.prefill(prompt.row, std::span(prompt.fed).subspan(prompt.row.sequence.tokens.size()),
                     1, logits_, first);
    for (size_t row = first + 1; row < first + copies; ++row) {
      std::ranges::copy(logits_.of(first), logits_.of(row).begin());
      logits_.normalizers[row] = logits_.normalizers[first];
    }
    first += copies;
  }
}

void Search::record(std::vector<Array>& steps) const {
  const Array& copy = steps.emplace_back(
      DType::F32, Ints{std::ssize(logits_.normalizers), decoder_.network().vocabulary()});
  std::ranges::copy(std::as_bytes(std::span(logits_.values)), copy.view().data);
}

bool Search::is_end(int64_t token) const {
  return std::ranges::count(settings_.eos_token_id, token) > 0;
}

bool Search::must_stop_at(int64_t length) {
  if (length >= lengths_.most) return true;
  found_.has_filled_context = length >= room_;
  const std::chrono::duration<double> spent = std::chrono::steady_clock::now() - start_;
  return found_.has_filled_context || (settings_.max_time && spent.count() > *settings_.max_time);
}

Found Search::one_by_one() && {
  const size_t copies = settings_.num_return_sequences;
  const size_t count = prompts_.size() * copies;
  std::vector<History> histories;
  Ints tokens;
  for (size_t i = 0; i < count; ++i) {
    histories.push_back(prompts_[i / copies].history);
    tokens.insert(tokens.end(), histories[i].tokens.begin(), histories[i].tokens.end());
  }
  const auto tell = [&](Ints shape) {
    return !hooks_.on_tokens || hooks_.on_tokens(Array::from(DType::I64, std::move(shape), tokens));
  };
  bool goes_on = tell({std::ssize(histories), lengths_.prompt});
  if (goes_on) prefill(copies);
  std::vector<Row> forks;
  for (size_t i = 0; copies > 1 && i < count; ++i) forks.push_back(prompts_[i / copies].row);

  // A finished sequence leaves the batch, unless its scores are wanted: transformers pads it on.
  const bool keeps_all = settings_.output_scores || settings_.output_logits;
  Ints active = axis_range(0, std::ssize(histories));
  std::vector<bool> is_finished(count);
  for (int64_t length = lengths_.prompt + 1; goes_on; ++length) {
    if (settings_.output_logits) record(found_.logits);
    if (settings_.do_sample) sampler_.begin_step(count * logits_.width);
    tokens.assign(count, found_.padding);
    for (size_t row = 0; const int64_t i : active) {
      const std::span<float> scores = logits_.of(row++);
      adjust_scores(scores, histories[i], settings_, lengths_);
      if (!is_finished[i])
        tokens[i] = (settings_.do_sample ? sampler_.draw(scores, i * logits_.width, 1)
                                         : best_of(scores, 1))[0];
      histories[i].tokens.push_back(tokens[i]);
      is_finished[i] = is_finished[i] || is_end(tokens[i]);
    }
    if (settings_.output_scores) record(found_.scores);
    goes_on = tell({std::ssize(tokens)}) && std::ranges::count(is_finished, false) > 0 &&
              !must_stop_at(length);
    if (!goes_on) break;
    if (!keeps_all) std::erase_if(active, [&](int64_t i) { return is_finished[i]; });
    std::vector<Row*> rows;
    for (const int64_t i : active) rows.push_back(copies > 1 ? &forks[i] : &prompts_[i].row);
    decoder_.decode(rows, pick(tokens, active), 1, logits_);
  }
  for (History& history : histories) found_.sequences.push_back(std::move(history.tokens));
  return std::move(found_);
}

}  // namespace afterglow::generate

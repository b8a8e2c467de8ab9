// Beam search with transformers' results. Like it, this rules a hypothesis out by adding a huge
// penalty in float32, which shows where too few are allowed.
#include <algorithm>
#include <cmath>

#include "generate/search.h"

namespace afterglow::generate {
namespace {

constexpr float kRuledOut = -1e9F;

struct Hypothesis {
  History history;
  Ints origins;  // the row that each new token came from
  float score = kRuledOut;
  bool has_ended = false;
};

void keep_best(std::vector<Hypothesis>& hypotheses, size_t count) {
  std::ranges::stable_sort(hypotheses, std::greater(), &Hypothesis::score);
  hypotheses.resize(count);
}

/// The beams of one prompt.
class Beams {
 public:
  Beams(const Prompt& prompt, const Settings& settings, const Lengths& lengths, size_t first_row)
      : settings_(&settings),
        lengths_(lengths),
        first_row_(first_row),
        running_(settings.num_beams, {prompt.history}),
        finished_(running_),
        rows_(settings.num_beams, prompt.row) {
    running_[0].score = 0;
  }

  const std::vector<Hypothesis>& running() const { return running_; }
  const std::vector<Hypothesis>& finished() const { return finished_; }
  std::vector<Row>& rows() { return rows_; }

  bool is_full() const {
    return settings_->early_stopping == EarlyStopping::WhenFull &&
           std::ranges::all_of(finished_, &Hypothesis::has_ended);
  }
  bool may_improve() const { return may_improve_; }

  /// `picks` count through the beams' `scores`. Returns whether any goes on.
  bool extend(std::span<const float> scores, Ints picks,
              const std::function<bool(int64_t token)>& ends) {
    const size_t beams = running_.size();
    const size_t width = scores.size() / beams;
    std::ranges::stable_sort(picks, std::greater(), [&](int64_t pick) { return scores[pick]; });
    const bool is_closed = is_full() || !may_improve_;
    std::vector<Hypothesis> next;
    for (const int64_t pick : picks) {
      Hypothesis& own = next.emplace_back(running_[pick / width]);
      own.history.tokens.push_back(static_cast<int64_t>(pick % width));
      own.origins.push_back(static_cast<int64_t>(first_row_ + (pick / width)));
      own.score = scores[pick];
      own.has_ended = ends(own.history.tokens.back());
      if (own.has_ended && next.size() <= beams) {
        finished_.push_back(own);
        finished_.back().score =
            normalized(own.score, std::ssize(own.origins)) + (is_closed ? kRuledOut : 0);
      }
      if (own.has_ended) own.score += kRuledOut;
    }
    const bool goes_on = !std::ranges::all_of(next, &Hypothesis::has_ended);
    keep_best(finished_, beams);
    keep_best(next, beams);
    running_ = std::move(next);
    std::vector<Row> rows;
    for (const Hypothesis& own : running_) rows.push_back(rows_[own.origins.back() - first_row_]);
    rows_ = std::move(rows);
    may_improve_ =
        may_improve_ &&
        best_to_come() > (finished_.back().has_ended ? finished_.back().score : kRuledOut);
    return goes_on;
  }

 private:
  float normalized(float score, int64_t length) const {
    return score /
           static_cast<float>(std::pow(static_cast<double>(length), settings_->length_penalty));
  }

  float best_to_come() const {
    const bool gains_by_length =
        settings_->early_stopping == EarlyStopping::Never && settings_->length_penalty > 0;
    return normalized(running_[0].score, gains_by_length ? lengths_.most - lengths_.prompt
                                                         : std::ssize(running_[0].origins));
  }

  const Settings* settings_;
  Lengths lengths_;
  size_t first_row_;
  std::vector<Hypothesis> running_;
  std::vector<Hypothesis> finished_;
  std::vector<Row> rows_;  // of the running ones, without their last tokens
  bool may_improve_ = true;
};

/// In stretches of a fixed length, which the compiler makes vectors of.
void add_to_all(std::span<float> scores, float addend) {
  constexpr size_t kStretch = 16;
  for (; scores.size() >= kStretch; scores = scores.subspan(kStretch)) {
    for (float& score : scores.first<kStretch>()) score += addend;
  }
  for (float& score : scores) score += addend;
}

}  // namespace

Found Search::with_beams() && {
  const size_t width = settings_.num_beams;
  // Enough that as many go on even if every beam's best tokens end it.
  const size_t candidates = std::max<size_t>(2, 1 + settings_.eos_token_id.size()) * width;
  prefill(width);
  std::vector<Beams> all;
  for (const Prompt& prompt : prompts_)
    all.emplace_back(prompt, settings_, lengths_, all.size() * width);

  for (int64_t length = lengths_.prompt + 1;; ++length) {
    if (settings_.output_logits) record(found_.logits);
    for (size_t row = 0; row < all.size() * width; ++row) {
      add_to_all(logits_.of(row), -logits_.normalizers[row]);
      adjust_scores(logits_.of(row), all[row / width].running()[row % width].history, settings_,
                    lengths_);
    }
    if (settings_.output_scores) record(found_.scores);
    if (settings_.do_sample) sampler_.begin_step(logits_.values.size());

    const bool is_last = must_stop_at(length);
    bool goes_on = false;
    std::vector<Row*> rows;
    Ints tokens;
    for (Beams& beams : all) {
      const size_t offset = rows.size() * logits_.width;
      for (size_t i = 0; i < width; ++i)
        add_to_all(logits_.of(rows.size() + i), beams.running()[i].score);
      const auto scores = std::span(logits_.values).subspan(offset, width * logits_.width);
      goes_on |= beams.extend(scores,
                              settings_.do_sample ? sampler_.draw(scores, offset, candidates)
                                                  : best_of(scores, candidates),
                              [&](int64_t token) { return is_last || is_end(token); });
      for (Row& row : beams.rows()) rows.push_back(&row);
      for (const Hypothesis& own : beams.running()) tokens.push_back(own.history.tokens.back());
    }
    if (!goes_on || std::ranges::none_of(all, &Beams::may_improve) ||
        std::ranges::all_of(all, &Beams::is_full))
      break;
    decoder_.decode(rows, tokens, settings_.num_beams, logits_);
  }

  // transformers takes a padding of 0 for none.
  if (found_.padding == 0 && !settings_.eos_token_id.empty())
    found_.padding = settings_.eos_token_id[0];
  for (const Beams& beams : all) {
    for (const Hypothesis& own :
         std::span(beams.finished()).first(settings_.num_return_sequences)) {
      found_.sequences.push_back(own.history.tokens);
      found_.sequence_scores.push_back(own.score);
      found_.beam_indices.push_back(own.origins);
    }
  }
  return std::move(found_);
}

}  // namespace afterglow::generate

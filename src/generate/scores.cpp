#include "generate/scores.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <ranges>
#include <utility>

namespace afterglow::generate {
namespace {

using Scores = std::span<float>;
using Tokens = std::span<const int64_t>;

constexpr float kNever = -std::numeric_limits<float>::infinity();

void forbid(Scores scores, Tokens tokens) {
  for (const int64_t token : tokens) {
    if (0 <= token && token < std::ssize(scores)) scores[token] = kNever;
  }
}

void forbid(Scores scores) { std::ranges::fill(scores, kNever); }

void force(Scores scores, Tokens tokens) {
  forbid(scores);
  for (const int64_t token : tokens) scores[token] = 0;
}

float largest_of(std::span<const float> scores) {
  return scores.empty() ? kNever : scores[best_of(scores, 1)[0]];
}

double log_sum_exp(std::span<const float> scores) {
  const float largest = largest_of(scores);
  double sum = 0;
  for (const float score : scores) sum += score == kNever ? 0 : std::exp(score - largest);
  return largest + std::log(sum);
}

void penalize_repeats(Scores scores, Tokens seen, float penalty) {
  Ints distinct(seen.begin(), seen.end());
  std::ranges::sort(distinct);
  distinct.erase(std::ranges::unique(distinct).begin(), distinct.end());
  for (const int64_t token : distinct) {
    if (0 <= token && token < std::ssize(scores))
      scores[token] = scores[token] < 0 ? scores[token] * penalty : scores[token] / penalty;
  }
}

/// Forbids the last token of `word` if the sequence ends in the others.
void forbid_word(Scores scores, Tokens sequence, Tokens word) {
  const Tokens start = word.first(word.size() - 1);
  if (start.size() <= sequence.size() && std::ranges::equal(start, sequence.last(start.size())))
    forbid(scores, word.last(1));
}

void forbid_ngrams(Scores scores, Tokens sequence, Tokens text, size_t size) {
  for (size_t start = 0; size > 0 && start + size <= text.size(); ++start)
    forbid_word(scores, sequence, text.subspan(start, size));
}

/// Whisper's text lies between pairs of timestamps, which never go back.
void keep_timestamps_in_order(Scores scores, Tokens generated, const Settings& settings,
                              const SpeechSettings& speech) {
  const int64_t first = speech.no_timestamps_token_id + 1;
  const Scores text = scores.first(first);
  const Scores times = scores.subspan(first);
  const auto is_time = [&](int64_t token) { return token >= first; };
  text.back() = kNever;
  const bool ends_in_time = !generated.empty() && is_time(generated.back());
  const bool has_closed = ends_in_time && generated.size() > 1 && !is_time(generated.rbegin()[1]);
  if (has_closed && !settings.eos_token_id.empty())
    forbid(text.first(std::clamp<int64_t>(settings.eos_token_id[0], 0, first)));
  if (ends_in_time && !has_closed) forbid(times);
  if (const auto latest = std::ranges::find_if(generated | std::views::reverse, is_time);
      latest != generated.rend())
    forbid(times.first(*latest - first + (has_closed ? 0 : 1)));
  if (generated.empty()) {
    forbid(text);
    forbid(times.subspan(
        std::min(speech.max_initial_timestamp_index.value_or(INT32_MAX) + 1, std::ssize(times))));
  }
  if (log_sum_exp(times) > largest_of(text)) forbid(text);
}

void keep_top_k(Scores scores, size_t count) {
  if (count >= scores.size()) return;
  const float least = scores[best_of(scores, count).back()];
  for (float& score : scores) score = score < least ? kNever : score;
}

/// Drops the least likely tokens while their probabilities add up to at most `1 - share`.
void keep_top_p(Scores scores, double share, size_t fewest) {
  const double total = log_sum_exp(scores);
  // So unlikely a token goes whatever the others are, and need not be sorted.
  const double hopeless = total + std::log((1 - share) / static_cast<double>(scores.size()));
  const float kept = scores[best_of(scores, fewest).back()];
  double dropped = 0;
  Ints order;
  for (int64_t token = 0; token < std::ssize(scores); ++token) {
    if (scores[token] >= hopeless || scores[token] >= kept) {
      order.push_back(token);
    } else if (scores[token] != kNever) {
      dropped += std::exp(std::exchange(scores[token], kNever) - total);
    }
  }
  std::ranges::stable_sort(order, {}, [&](int64_t token) { return scores[token]; });
  for (size_t i = 0; i + fewest < order.size(); ++i) {
    dropped += std::exp(scores[order[i]] - total);
    if (dropped > 1 - share) break;
    scores[order[i]] = kNever;
  }
}

void keep_min_p(Scores scores, double share, size_t fewest) {
  const Ints best = best_of(scores, fewest);
  const double least = std::min<double>(scores[best[0]] + std::log(share), scores[best.back()]);
  for (float& score : scores) score = score < least ? kNever : score;
}

void warp(Scores scores, const Settings& s) {
  // A beam needs a way on besides those that end it.
  const size_t fewest = s.num_beams == 1 ? 1 : std::max<size_t>(s.eos_token_id.size(), 1) + 1;
  if (s.temperature != 1) {
    for (float& score : scores) score /= static_cast<float>(s.temperature);
  }
  if (s.top_k > 0) keep_top_k(scores, std::max<size_t>(s.top_k, fewest));
  if (s.top_p < 1) keep_top_p(scores, s.top_p, fewest);
  if (s.min_p > 0) keep_min_p(scores, s.min_p, fewest);
}

}  // namespace

void adjust_scores(Scores scores, const History& history, const Settings& s,
                   const Lengths& lengths) {
  const Tokens tokens = history.tokens;
  const int64_t length = std::ssize(tokens);
  if (s.repetition_penalty != 1)
    penalize_repeats(scores, tokens.subspan(history.padding),
                     static_cast<float>(s.repetition_penalty));
  forbid_ngrams(scores, tokens, tokens, s.no_repeat_ngram_size);
  if (history.source != nullptr)
    forbid_ngrams(scores, tokens, *history.source, s.encoder_no_repeat_ngram_size);
  for (const Ints& word : s.bad_words_ids) {
    const bool is_end = word.size() == 1 && std::ranges::count(s.eos_token_id, word[0]) > 0;
    if (!is_end && std::ssize(word) <= length) forbid_word(scores, tokens, word);
  }
  if (length < lengths.least) forbid(scores, s.eos_token_id);
  const bool forces_first = s.forced_bos_token_id && lengths.prompt == 1;
  if (s.forced_bos_token_id && length == 1) force(scores, {&*s.forced_bos_token_id, 1});
  if (!s.forced_eos_token_id.empty() && length == lengths.most - 1)
    force(scores, s.forced_eos_token_id);
  forbid(scores, s.suppress_tokens);
  if (length == lengths.prompt + (forces_first ? 1 : 0)) forbid(scores, s.begin_suppress_tokens);
  if (s.speech && s.speech->return_timestamps)
    keep_timestamps_in_order(scores, tokens.subspan(lengths.prompt), s, *s.speech);
  if (s.do_sample) warp(scores, s);
  if (!s.renormalize_logits) return;
  const auto total = static_cast<float>(log_sum_exp(scores));
  for (float& score : scores) score -= total;
}

Ints best_of(std::span<const float> scores, size_t count) {
  count = std::min(count, scores.size());
  const auto is_better = [&](int64_t a, int64_t b) {
    return scores[a] > scores[b] || (scores[a] == scores[b] && a < b);
  };
  Ints heap = axis_range(0, static_cast<int64_t>(count));  // with the worst on top
  std::ranges::make_heap(heap, is_better);
  float worst = count == 0 ? -kNever : scores[heap[0]];
  // Nearly all fall short, which a few vector instructions tell for a whole stretch.
  constexpr size_t kStretch = 32;
  for (size_t start = count; start < scores.size(); start += kStretch) {
    if (start + kStretch <= scores.size()) {
      int better = 0;
      for (size_t i = 0; i < kStretch; ++i) better |= scores[start + i] > worst ? 1 : 0;
      if (better == 0) continue;
    }
    for (size_t i = start; i < std::min(start + kStretch, scores.size()); ++i) {
      if (!(scores[i] > worst)) continue;
      std::ranges::pop_heap(heap, is_better);
      heap.back() = static_cast<int64_t>(i);
      std::ranges::push_heap(heap, is_better);
      worst = scores[heap[0]];
    }
  }
  std::ranges::sort_heap(heap, is_better);
  return heap;
}

}  // namespace afterglow::generate

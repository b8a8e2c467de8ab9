// Attention for few queries. A task is one head and one run of keys, which it reads once and where
// they lie. The lanes go along the features, and a few queries share each load.
#include <algorithm>
#include <array>
#include <bit>
#include <limits>

#include "base/format.h"
#include "kernels/attention_rules.h"
#include "kernels/generators.h"
#include "kernels/iteration.h"
#include "kernels/tile.h"
#include "loops/lanes.h"
#include "loops/math.h"

namespace afterglow::kernels {
namespace {

using loops::Value;
using loops::Variable;

/// Two keys halve the loads of the queries, and leave a register for every sum.
constexpr int64_t kKeysAtOnce = 2;
constexpr int64_t kMostUnrolledVectors = 8;

/// Some queries of one head against one run.
class QueryTile {
 public:
  QueryTile(Emitter& e, const Index& task, Expr first_query, int64_t rows)
      : e_(e),
        b_(e.builder()),
        given_(graph::Attention::of(e.anchor())),
        task_(task),
        head_(trimmed(task, 0, 1)),
        rules_(e, head_),
        query_(std::move(first_query)),
        rows_(rows),
        dtype_(e.anchor().dtype()),
        lanes_(b_.target().lanes(dtype_)),
        run_(e.anchor()->attributes.columns.value()),
        lane_(b_.lane(lanes_, lanes_)),
        products_(b_.scratch(dtype_, rows * lanes_ * lanes_)),
        scores_(b_.scratch(dtype_, round_up(run_, lanes_) * rows)) {
    const Value start = b_.index(task.back() * run_);
    const KeyRange range = rules_.range_of(query_, rows);
    const Value first = maximum(range.first, start);
    first_ = b_.bind(first, {.low = 0});
    count_ = b_.bind(maximum(minimum(range.end, start + run_) - first, 0), {0, run_});
  }

  void emit() {
    const std::vector<Variable> largest = variables(rows_, Fn::Max);
    b_.loop(ceil_div(count_, lanes_), [&](const Expr& group) {
      multiply(group);
      for (int64_t r = 0; r < rows_; ++r)
        b_.assign(largest[r], larger(b_.read(largest[r]), score(group, r)));
    });
    for (int64_t r = 0; r < rows_; ++r) exponentiate(r, fold_lanes(Fn::Max, b_.read(largest[r])));
    weigh_values();
  }

 private:
  std::vector<Variable> variables(int64_t count, Fn fn) {
    std::vector<Variable> made(count);
    for (Variable& x : made) x = b_.variable(loops::identity(b_, fn, {dtype_, lanes_}));
    return made;
  }

  Expr slot(int64_t row, const Expr& key) const { return round_up(run_, lanes_) * row + key; }

  Value read(graph::Value x, const Expr& row, const Lanes& at) {
    return blend(at.mask, e_.element(x, joined(head_, {row, at.position}), at.mask), 0);
  }

  void finish(int64_t row, const Expr& column, Value value, const Mask& mask = {}) {
    e_.finish(joined(task_, {query_ + row, column}), value, mask);
  }

  /// For a vector's worth of keys, leaves the products with the queries, their lanes not yet
  /// summed. Past the last key it repeats that one.
  void multiply(const Expr& group) {
    b_.loop(lanes_ / kKeysAtOnce, [&](const Expr& pair) {
      const std::vector<Variable> sums = variables(rows_ * kKeysAtOnce, Fn::Add);
      const auto add = [&](const Lanes& at) {
        std::array<Value, kKeysAtOnce> keys;
        for (int64_t i = 0; i < kKeysAtOnce; ++i)
          keys.at(i) = read(given_.key,
                            first_ + min(group * lanes_ + pair * kKeysAtOnce + i, count_ - 1), at);
        for (int64_t r = 0; r < rows_; ++r) {
          const Value query = read(given_.query, query_ + r, at);
          for (int64_t i = 0; i < kKeysAtOnce; ++i) {
            const Variable& sum = sums[(r * kKeysAtOnce) + i];
            b_.assign(sum, mul_add(query, keys.at(i), b_.read(sum)));
          }
        }
      };
      for_each_vectors(
          b_, given_.key.size(-1), lanes_, kMostUnrolledVectors,
          [&](std::span<const Lanes> vectors) { std::ranges::for_each(vectors, add); });
      for (int64_t i = 0; i < std::ssize(sums); ++i) {
        const Expr key = pair * kKeysAtOnce + i % kKeysAtOnce;
        b_.store(products_, (key + i / kKeysAtOnce * lanes_) * lanes_ + lane_, b_.read(sums[i]));
      }
    });
  }

  Value score(const Expr& group, int64_t row) {
    std::vector<Value> products(lanes_);
    for (int i = 0; i < lanes_; ++i)
      products[i] = b_.load(products_, lane_ + ((row * lanes_) + i) * lanes_);
    const Expr key = first_ + group * lanes_;
    const KeyRange own = rules_.range_of(query_ + row);
    const auto before = [&](Value limit) {
      return b_.first_lanes(lanes_, b_.bind(maximum(limit - b_.index(key), 0), {.low = 0}));
    };
    Mask is_seen = before(minimum(own.end, b_.index(first_ + count_)));
    if (const Mask is_early = given_.first ? before(own.first) : Mask())
      is_seen = both(is_seen, ~*is_early);
    const Value score = blend(
        is_seen, rules_.score(sum_each(std::move(products)), key + lane_, query_ + row, is_seen),
        -std::numeric_limits<double>::infinity());
    b_.store(scores_, slot(row, group * lanes_ + lane_), score);
    return score;
  }

  void exponentiate(int64_t row, Value largest) {
    const Value reference = reference_for(largest);
    const Variable total = variables(1, Fn::Add)[0];
    b_.loop(ceil_div(count_, lanes_), [&](const Expr& group) {
      const Expr at = slot(row, group * lanes_ + lane_);
      const Value weight = loops::normal_exp(b_.load(scores_, at) - reference);
      b_.store(scores_, at, weight);
      b_.assign(total, b_.read(total) + weight);
    });
    finish(row, given_.value.size(-1), fold_lanes(Fn::Add, b_.read(total)));
    finish(row, given_.value.size(-1) + 1, largest);
  }

  /// The weights stay in registers and the values pass by, which leaves more room for sums than a
  /// Tile would.
  void weigh_values() {
    const auto room = static_cast<uint64_t>(((b_.target().vector_registers - 1) / rows_) - 1);
    const int64_t most = std::min(static_cast<int64_t>(std::bit_floor(room)), kMostUnrolledVectors);
    for_each_vectors(b_, given_.value.size(-1), lanes_, most, [&](std::span<const Lanes> columns) {
      const std::vector<Variable> sums = variables(rows_ * std::ssize(columns), Fn::Add);
      b_.loop(count_, [&](const Expr& key) {
        std::vector<Value> weights(rows_);
        for (int64_t r = 0; r < rows_; ++r)
          weights[r] = b_.splat(b_.load(scores_, slot(r, key)), lanes_);
        auto sum = sums.begin();
        for (const Lanes& column : columns) {
          const Value value = read(given_.value, first_ + key, column);
          for (const Value weight : weights) {
            b_.assign(*sum, mul_add(weight, value, b_.read(*sum)));
            ++sum;
          }
        }
      });
      for (int64_t i = 0; i < std::ssize(sums); ++i)
        finish(i % rows_, columns[i / rows_].position, b_.read(sums[i]), columns[i / rows_].mask);
    });
  }

  Emitter& e_;
  loops::Builder& b_;
  graph::Attention given_;
  Index task_;
  Index head_;
  AttentionRules rules_;
  Expr query_;
  int64_t rows_;
  DType dtype_;
  int lanes_;
  int64_t run_;
  Expr lane_;
  loops::Pointer products_;  // [query, key of the group, lane]
  loops::Pointer scores_;    // [query, key]
  Expr first_;               // of the keys that any of the queries sees
  Expr count_;
};

}  // namespace

Tilings tile_partial_attention(Emitter& e) {
  constexpr int64_t kRegistersPerQuery = 5;  // its weight and four sums
  loops::Builder& b = e.builder();
  const graph::Value node = e.anchor();
  const Expr& queries = node.size(-2);
  const Expr& run = node->attributes.columns;
  const int64_t rows = even_share(std::max<int64_t>(high_estimate(queries), 1),
                                  b.target().vector_registers / kRegistersPerQuery);
  const auto emit = [=, &e, &b](const Index& task) {
    for_each_tile(b, queries, rows,
                  [&](const Expr& query, int64_t size) { QueryTile(e, task, query, size).emit(); });
  };
  e.describe("attention", fmt::format("few queries, runs of {} keys", run));
  return {{trimmed(node.shape(), 0, 2), run * node.size(-1), emit}};
}

}  // namespace afterglow::kernels

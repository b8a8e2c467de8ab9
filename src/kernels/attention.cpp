// A task is one head and one block of queries, whose scores never leave the thread's scratch.
//
// The scores are computed transposed, with the queries in the lanes. Then the keys need no
// transposing, and the softmax no sums across lanes.
//
// For bfloat16 operands a step of a tile is a dot product of pairs. Scratch then holds a pair in
// the place of each float32: two features of a query, or the weights or values of two keys.
#include <limits>

#include "base/format.h"
#include "graph/views.h"
#include "kernels/generators.h"
#include "kernels/iteration.h"
#include "kernels/sums.h"
#include "kernels/tile.h"
#include "loops/math.h"

namespace afterglow::kernels {
namespace {

using loops::Value;

constexpr double kInfinity = std::numeric_limits<double>::infinity();

/// Both as bfloat16, in the bits of one float32. Ties round away from zero, which is quickest.
Value pair_of(Value first, Value second) {
  loops::Builder& b = *first.builder;
  const auto rounded = [&](Value x) {
    return b.bits(b.convert(x, DType::F32), DType::I32) + 0x8000;
  };
  return b.bits(((rounded(first) >> 16) & 0xFFFF) | (rounded(second) & ~0xFFFF), DType::F32);
}

class AttentionKernel {
 public:
  explicit AttentionKernel(Emitter& e)
      : e_(e),
        b_(e.builder()),
        node_(e.anchor()),
        dtype_(node_.dtype()),
        given_(node_.operand(0).dtype()),
        step_(static_cast<int>(size_of(dtype_) / size_of(given_))),
        lanes_(b_.target().lanes(dtype_)),
        queries_(node_.size(-2)),
        keys_(node_.operand(1).size(-2)),
        key_steps_(ceil_div(keys_, step_)),
        depth_(node_.operand(0).size(-1)),
        width_(panel_width(b_.target(), dtype_, queries_)),
        vectors_(width_ / lanes_),
        lane_(b_.lane(lanes_, lanes_)),
        packed_(b_.scratch(dtype_, round_up(depth_ / step_, lanes_) * width_)),
        scores_(b_.scratch(dtype_, key_steps_ * step_ * width_)),
        scales_(b_.scratch(dtype_, width_)),
        value_width_(panel_width(b_.target(), dtype_, node_.size(-1))) {
    if (step_ > 1 || estimate(queries_) > tile_rows(b_.target(), value_width_ / lanes_)) {
      values_ = b_.scratch(dtype_, round_up(node_.size(-1), value_width_) * key_steps_);
    }
  }

  void emit() {
    const Shape grid = joined(trimmed(node_.shape(), 0, 2), {ceil_div(queries_, width_)});
    parallel_for_each(b_, grid, keys_ * width_ * 4, [&](const Index& task) {
      head_ = trimmed(task, 0, 1);
      first_ = task.back() * width_;
      if (values_) pack_values();
      pack_queries();
      score();
      exponentiate();
      weigh_values();
    });
    e_.describe("attention",
                fmt::format("{}blocks of {} queries", step_ == 1 ? "" : "bf16 by bf16, ", width_));
  }

 private:
  Expr slot(const Expr& row, const Expr& vector) const {
    return row * width_ + vector * lanes_ + lane_;
  }

  /// One step's worth of an operand, from scratch.
  Value factor(const loops::Pointer& scratch, const Expr& at) {
    const Value stored = b_.load(scratch, at);
    return step_ == 1 ? stored : b_.bits(stored, given_);
  }

  /// A head's values lie far apart, and often in the same cache sets. They are copied together once
  /// for all the blocks that this thread does of that head.
  void pack_values() {
    const loops::Pointer memo = b_.memo();
    const Value number = b_.index(flatten(head_, trimmed(node_.shape(), 0, 2)) + 1);
    b_.when(~equal(b_.load(memo, 0), number), [&] {
      b_.store(memo, 0, number);
      for_each_index(
          b_, {key_steps_, ceil_div(node_.size(-1), value_width_)}, [&](const Index& at) {
            const std::vector<Lanes> columns = value_columns(at[1]);
            for (int64_t v = 0; v < std::ssize(columns); ++v) {
              b_.store(*values_, value_slot(at[1], at[0], v), value_step(at[0], columns[v]));
            }
          });
    });
  }

  std::vector<Lanes> value_columns(const Expr& panel) {
    std::vector<Lanes> columns;
    for (int64_t start = 0; start < value_width_; start += lanes_) {
      columns.push_back(vector_at(b_, panel * value_width_ + start, node_.size(-1), lanes_));
    }
    return columns;
  }

  Value given_value(const Expr& key, const Lanes& column) {
    return e_.element(node_.operand(2), joined(head_, {key, column.position}), column.mask);
  }

  Value value_step(const Expr& step, const Lanes& column) {
    if (step_ == 1) return given_value(step, column);
    const Expr second = step * 2 + 1;
    const Value nearest = b_.convert(given_value(min(second, keys_ - 1), column), dtype_);
    return pair_of(given_value(step * 2, column), blend(b_.where_less(second, keys_), nearest, 0));
  }

  Expr value_slot(const Expr& panel, const Expr& step, int64_t vector) const {
    return (panel * key_steps_ + step) * value_width_ + vector * lanes_ + lane_;
  }

  /// Past the last query it repeats that one, and those results are never used.
  void pack_queries() {
    const int length = lanes_ * step_;
    b_.loop(vectors_, [&](const Expr& v) {
      b_.loop(ceil_div(depth_, length), [&](const Expr& part) {
        const Lanes features = vector_at(b_, part * length, depth_, length);
        std::vector<Value> square(lanes_);
        for (int i = 0; i < lanes_; ++i) {
          const Expr query = min(first_ + v * lanes_ + i, queries_ - 1);
          square[i] = e_.element(node_.operand(0), joined(head_, {query, features.position}),
                                 features.mask);
          if (step_ > 1) square[i] = b_.bits(b_.splat(square[i], length), dtype_);
        }
        square = transpose(std::move(square));
        for (int i = 0; i < lanes_; ++i) b_.store(packed_, slot(part * lanes_ + i, v), square[i]);
      });
    });
  }

  void score() {
    const Value scale = e_.element(node_.operand(3), {});
    std::vector<Lanes> columns(vectors_);
    for (int64_t v = 0; v < vectors_; ++v) {
      columns[v] = vector_at(b_, first_ + v * lanes_, queries_, lanes_);
    }
    const Expr feature = step_ == 1 ? 0 : b_.lane(step_, step_);
    for_each_tile(b_, keys_, tile_rows(b_.target(), vectors_), [&](const Expr& key, int64_t rows) {
      Tile tile(b_, dtype_, rows, vectors_);
      tile.accumulate(
          depth_ / step_,
          [&](int64_t r, const Expr& k) {
            const Index at = joined(head_, {key + r, k * step_ + feature});
            return b_.splat(e_.element(node_.operand(1), at), step_);
          },
          [&](int64_t v, const Expr& k) { return factor(packed_, slot(k, v)); });
      tile.for_each([&](int64_t r, int64_t v, Value sum) {
        b_.store(scores_, slot(key + r, v), with_bias(sum * scale, key + r, columns[v]));
      });
    });
    if (keys_ % step_ == 0) return;
    b_.when(b_.where_less(0, keys_ % step_), [&] {  // the last key's partner has no weight
      for (int64_t v = 0; v < vectors_; ++v)
        b_.store(scores_, slot(key_steps_ * step_ - 1, v), b_.literal(dtype_, -kInfinity));
    });
  }

  Value with_bias(Value score, const Expr& key, const Lanes& queries) {
    if (node_->operands.size() < 6) return score;
    const graph::Value bias = node_.operand(5);
    const Index at = graph::broadcast_index(joined(head_, {key, queries.position}), bias.shape());
    return score + e_.element(bias, at, queries.mask);
  }

  /// Folds `term(row, vector)` over `rows` of the scores, for each vector of queries.
  /// A long sum goes in parts, which are added up in float64.
  std::vector<Value> fold_rows(Fn fn, const Expr& rows,
                               const std::function<Value(const Expr&, int64_t)>& term) {
    using Totals = std::vector<loops::Variable>;
    const auto start = [&](DType dtype) {
      Totals totals(vectors_);
      for (auto& total : totals) total = b_.variable(loops::identity(b_, fn, {dtype, lanes_}));
      return totals;
    };
    const auto add = [&](const loops::Variable& total, Value x) {
      b_.assign(total, b_.apply(fn, {b_.read(total), b_.convert(x, total.type.element)}));
    };
    const auto add_row = [&](const Totals& totals, const Expr& row) {
      for (int64_t v = 0; v < vectors_; ++v) add(totals[v], term(row, v));
    };
    const DType wide = accumulator_type(fn, dtype_, rows, kLongestChain);
    const Totals totals = start(wide);
    if (wide == dtype_) {
      b_.loop(rows, [&](const Expr& row) { add_row(totals, row); });
    } else {
      b_.loop(ceil_div(rows, kLongestChain), [&](const Expr& number) {
        const Totals part = start(dtype_);
        for_each_in_group(b_, rows, kLongestChain, number,
                          [&](const Expr& row) { add_row(part, row); });
        for (int64_t v = 0; v < vectors_; ++v) add(totals[v], b_.read(part[v]));
      });
    }
    std::vector<Value> results(vectors_);
    for (int64_t v = 0; v < vectors_; ++v) results[v] = b_.convert(b_.read(totals[v]), dtype_);
    return results;
  }

  /// Leaves the softmax's numerators in the scores, and its inverse denominators in the scales.
  void exponentiate() {
    std::vector<Value> largest = fold_rows(
        Fn::Max, keys_, [&](const Expr& key, int64_t v) { return b_.load(scores_, slot(key, v)); });
    // A query with every key masked gets weights of 0, and so a sum of 0.
    for (Value& x : largest) x = select(equal(x, -kInfinity), 0, x);
    const std::vector<Value> sums =
        fold_rows(Fn::Add, key_steps_, [&](const Expr& step, int64_t v) {
          const auto weight = [&](int64_t i) {
            return loops::normal_exp(b_.load(scores_, slot(step * step_ + i, v)) - largest[v]);
          };
          const Value first = weight(0);
          const Value last = step_ == 1 ? first : weight(1);
          b_.store(scores_, slot(step, v), step_ == 1 ? first : pair_of(first, last));
          return step_ == 1 ? first : first + last;
        });
    // Without keys there is no weight at all, not even a NaN.
    const Value masked = blend(b_.where_less(0, keys_), e_.element(node_.operand(4), {}), 0);
    for (int64_t v = 0; v < vectors_; ++v) {
      b_.store(scales_, slot(0, v), select(equal(sums[v], 0), masked, 1 / sums[v]));
    }
  }

  void weigh_values() {
    const int64_t vectors = value_width_ / lanes_;
    const int64_t rows = even_share(width_, tile_rows(b_.target(), vectors));
    const Expr count = min(width_, queries_ - first_);
    b_.loop(ceil_div(node_.size(-1), value_width_), [&](const Expr& panel) {
      const std::vector<Lanes> columns = value_columns(panel);
      for_each_query_tile(count, rows, [&](const Expr& query, int64_t size) {
        Tile tile(b_, dtype_, size, vectors);
        tile.accumulate(
            key_steps_,
            [&](int64_t r, const Expr& step) { return factor(scores_, step * width_ + query + r); },
            [&](int64_t v, const Expr& step) {
              return values_ ? factor(*values_, value_slot(panel, step, v))
                             : given_value(step, columns[v]);
            });
        tile.for_each([&](int64_t r, int64_t v, Value sum) {
          e_.finish(joined(head_, {first_ + query + r, columns[v].position}),
                    sum * b_.load(scales_, query + r), columns[v].mask);
        });
      });
    });
  }

  /// Tiles the block's `count` queries. Only the last block can be short, so with a fixed number of
  /// queries both cases get exact tiles.
  void for_each_query_tile(const Expr& count, int64_t rows,
                           const std::function<void(const Expr&, int64_t)>& body) {
    if (count.is_constant() || !queries_.is_constant()) {
      for_each_tile(b_, count, rows, body);
      return;
    }
    b_.when(b_.where_less(width_ - 1, count), [&] { for_each_tile(b_, width_, rows, body); });
    b_.when(b_.where_less(count, width_),
            [&] { for_each_tile(b_, queries_ % width_, rows, body); });
  }

  Emitter& e_;
  loops::Builder& b_;
  graph::Value node_;
  DType dtype_;
  DType given_;  // of the queries, keys and values
  int step_;     // features or keys in one step of a tile
  int lanes_;
  Expr queries_;
  Expr keys_;
  Expr key_steps_;
  Expr depth_;
  int64_t width_;  // queries in a block
  int64_t vectors_;
  Expr lane_;
  loops::Pointer packed_;  // [feature, query]
  loops::Pointer scores_;  // [key, query]
  loops::Pointer scales_;  // [query]
  int64_t value_width_;
  std::optional<loops::Pointer> values_;  // [panel, key, feature]; none for a few queries

  // Of the task being written.
  Index head_;
  Expr first_;
};

}  // namespace

void emit_attention(Emitter& e) { AttentionKernel(e).emit(); }

}  // namespace afterglow::kernels

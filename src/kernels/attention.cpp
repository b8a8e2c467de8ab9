// Attention for many queries. A task is one head and one block of queries. It copies a block of
// keys and values into scratch, from wherever and in whatever type they lie, and takes each panel
// of its queries through those that they see. The softmax is online: a query keeps its largest
// score so far, and scales its sums down when that grows.
//
// The scores are computed transposed, with the queries in the lanes. Then the keys need no
// transposing, and the softmax no sums across lanes.
//
// For bfloat16 operands a step of a tile is a dot product of pairs. Scratch then holds a pair in
// the place of each float32: two features of a query or a key, or the weights or values of two
// keys.
#include <algorithm>
#include <limits>
#include <memory>
#include <numeric>

#include "base/format.h"
#include "kernels/attention_rules.h"
#include "kernels/generators.h"
#include "kernels/grid.h"
#include "kernels/iteration.h"
#include "kernels/kernels.h"
#include "kernels/sums.h"
#include "kernels/tile.h"
#include "loops/lanes.h"
#include "loops/math.h"
#include "target/tuning.h"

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

/// How the queries and keys lie in scratch.
struct Layout {
  Layout(graph::Value node, const Target& target)
      : step(static_cast<int>(size_of(node.dtype()) / size_of(node.operand(0).dtype()))),
        lanes(target.lanes(node.dtype())),
        width(panel_width(target, node.dtype(), node.size(-2))),
        value_width(panel_width(target, node.dtype(), node.size(-1))),
        key_rows(rows_in_registers(target, width / lanes)) {
    const auto given = graph::Attention::of(node);
    const Expr& keys = given.key.size(-2);
    is_fixed =
        !given.first && !given.end && keys.is_constant() && always_le(keys, tuning::kKeysPerBlock);
    grain = is_fixed ? step : std::lcm(key_rows, target.unrolled_steps * step);
    keys_per_block =
        round_up(min(std::max<int64_t>(keys.range().high, 1), tuning::kKeysPerBlock), grain)
            .value();
  }

  int step;  // features or keys in one step of a tile
  int lanes;
  int64_t width;  // queries in a panel
  int64_t value_width;
  int64_t key_rows;  // in a tile of scores
  /// Whether every query sees all of one block of keys, which a thread then copies once for a head.
  bool is_fixed;
  /// Keys are taken in multiples of this, so that no loop has a remainder.
  int64_t grain;
  int64_t keys_per_block;
};

class AttentionKernel {
 public:
  explicit AttentionKernel(Emitter& e)
      : e_(e),
        b_(e.builder()),
        node_(e.anchor()),
        given_(graph::Attention::of(node_)),
        dtype_(node_.dtype()),
        layout_(node_, b_.target()),
        most_panels_(std::max<int64_t>(e.plan().block_rows / layout_.width, 1)),
        queries_(node_.size(-2)),
        keys_(given_.key.size(-2)),
        blocks_(ceil_div(keys_, layout_.keys_per_block)),
        depth_(round_up(given_.query.size(-1) / layout_.step, layout_.lanes)),
        features_(round_up(node_.size(-1), layout_.value_width)),
        vectors_(layout_.width / layout_.lanes),
        lane_(b_.lane(layout_.lanes, layout_.lanes)),
        packed_queries_(b_.scratch(dtype_, depth_ * block_size())),
        packed_keys_(b_.scratch(dtype_, depth_ * layout_.keys_per_block)),
        packed_values_(b_.scratch(dtype_, features_ * layout_.keys_per_block / layout_.step)),
        scores_(b_.scratch(dtype_, layout_.keys_per_block * layout_.width)),
        shrinkage_(b_.scratch(dtype_, layout_.width)),
        largest_(b_.scratch(dtype_, block_size())),
        totals_(b_.scratch(accumulator_type(Fn::Add, dtype_, blocks_), block_size())),
        sums_(b_.scratch(totals_.element, features_ * block_size())) {}

  Shape grid() const { return joined(trimmed(node_.shape(), 0, 2), {parts()}); }
  Expr cost() const { return keys_ * block_size() * 4; }

  void emit(const Index& task) {
    const Span panels = part_of(b_, ceil_div(queries_, layout_.width), parts(), task.back());
    head_ = trimmed(task, 0, 1);
    first_ = panels.first * layout_.width;
    count_ = min(min(panels.count, most_panels_) * layout_.width, queries_ - first_);
    emit_task(AttentionRules(e_, head_));
  }

  void describe() {
    e_.describe(
        "attention",
        fmt::format("{}blocks of {} queries and {} keys{}",
                    layout_.step == 1 ? "" : "bf16 by bf16, ", block_size(), layout_.keys_per_block,
                    given_.first || given_.end ? ", skipping hidden keys" : ""));
  }

 private:
  /// Some of the block of keys, from a multiple of the grain.
  struct Keys {
    Expr first;
    Expr offset;  // in the block
    Expr count;
  };

  /// Of a head's queries.
  Expr parts() const {
    const Expr panels = ceil_div(queries_, layout_.width);
    const Expr wanted =
        ceil_div(e_.plan().fewest_tiles, max(numel(trimmed(node_.shape(), 0, 2)), 1));
    return most_panels_ == 1 ? panels : min(max(ceil_div(panels, most_panels_), wanted), panels);
  }

  int64_t block_size() const { return most_panels_ * layout_.width; }
  Expr slot(const Expr& row, const Expr& vector) const {
    return row * layout_.width + vector * layout_.lanes + lane_;
  }
  Expr value_slot(const Expr& panel, const Expr& step, int64_t vector) const {
    return (panel * (layout_.keys_per_block / layout_.step) + step) * layout_.value_width +
           vector * layout_.lanes + lane_;
  }

  /// One step's worth of an operand, from scratch.
  Value factor(const loops::Pointer& scratch, const Expr& at) {
    const Value stored = b_.load(scratch, at);
    return layout_.step == 1 ? stored : b_.bits(stored, given_.query.dtype());
  }

  void for_each_panel(const loops::Builder::Body& body) {
    b_.loop(most_panels_ == 1 ? 1 : ceil_div(count_, layout_.width), body);
  }

  void emit_task(const AttentionRules& rules) {
    for_each_panel([&](const Expr& panel) { pack_queries(panel); });
    fill(largest_, -kInfinity, block_size());
    fill(totals_, 0, block_size());
    fill(sums_, 0, round_up(count_, layout_.width) * features_);
    const auto attend_to = [&](const Expr& block) {
      pack_keys_and_values(block);
      for_each_panel([&](const Expr& panel) {
        const Keys keys = keys_for(rules, panel, block);
        b_.when(b_.where_less(0, keys.count), [&] {
          score(rules, panel, keys);
          hide(rules, panel, keys);
          exponentiate(panel, keys);
          weigh_values(panel, keys);
        });
      });
    };
    if (rules.has_limits()) {
      const KeyRange range = rules.range_of(first_, count_);
      b_.partial_loop(blocks_, b_.bind(range.first, {.low = 0}) / layout_.keys_per_block,
                      ceil_div(b_.bind(range.end, {.low = 0}), layout_.keys_per_block), attend_to);
    } else {
      b_.loop(blocks_, attend_to);
    }
    finish();
  }

  void fill(const loops::Pointer& scratch, double number, const Expr& count) {
    b_.loop(count / layout_.lanes, [&](const Expr& i) {
      b_.store(scratch, i * layout_.lanes + lane_, b_.literal(scratch.element, number));
    });
  }

  /// A vector's worth of steps along the features of a query or a key.
  Value steps_of(graph::Value x, const Expr& row, const Expr& part) {
    const int length = layout_.lanes * layout_.step;
    const Lanes features = vector_at(b_, part * length, x.size(-1), length);
    const Value read = e_.element(x, joined(head_, {row, features.position}), features.mask);
    return layout_.step == 1 ? read : b_.bits(b_.splat(read, length), dtype_);
  }

  /// Past the last query it repeats that one, and those results are never used.
  void pack_queries(const Expr& panel) {
    for_each_index(b_, {vectors_, depth_ / layout_.lanes}, [&](const Index& at) {
      std::vector<Value> square(layout_.lanes);
      for (int i = 0; i < layout_.lanes; ++i) {
        const Expr query = first_ + panel * layout_.width + at[0] * layout_.lanes + i;
        square[i] = steps_of(given_.query, min(query, queries_ - 1), at[1]);
      }
      square = transpose(std::move(square));
      for (int i = 0; i < layout_.lanes; ++i)
        b_.store(packed_queries_, slot(panel * depth_ + at[1] * layout_.lanes + i, at[0]),
                 square[i]);
    });
  }

  std::vector<Lanes> value_columns(const Expr& panel) {
    std::vector<Lanes> columns;
    for (int64_t start = 0; start < layout_.value_width; start += layout_.lanes)
      columns.push_back(
          vector_at(b_, panel * layout_.value_width + start, node_.size(-1), layout_.lanes));
    return columns;
  }

  /// Past the last key it is 0.
  Value value_step(const Expr& key, const Lanes& column) {
    const auto of = [&](const Expr& own) {
      const Index at = joined(head_, {min(own, keys_ - 1), column.position});
      return blend(b_.where_less(own, keys_),
                   b_.convert(e_.element(given_.value, at, column.mask), dtype_), 0);
    };
    return layout_.step == 1 ? of(key) : pair_of(of(key), of(key + 1));
  }

  /// A head's rows lie far apart, and often in the same cache sets. The memo tells whether this
  /// thread's last task has left the same block.
  void pack_keys_and_values(const Expr& block) {
    const loops::Pointer memo = b_.memo();
    const Value number =
        b_.index(flatten(head_, trimmed(node_.shape(), 0, 2)) * blocks_ + block + 1);
    b_.when(~equal(b_.load(memo, 0), number), [&] {
      b_.store(memo, 0, number);
      const Expr start = block * layout_.keys_per_block;
      const Expr count = min(layout_.keys_per_block, round_up(keys_ - start, layout_.grain));
      for_each_index(b_, {count, depth_ / layout_.lanes}, [&](const Index& at) {
        b_.store(packed_keys_, at[0] * depth_ + at[1] * layout_.lanes + lane_,
                 steps_of(given_.key, min(start + at[0], keys_ - 1), at[1]));
      });
      for_each_index(b_, {count / layout_.step, features_ / layout_.value_width},
                     [&](const Index& at) {
                       const std::vector<Lanes> columns = value_columns(at[1]);
                       for (int64_t v = 0; v < std::ssize(columns); ++v)
                         b_.store(packed_values_, value_slot(at[1], at[0], v),
                                  value_step(start + at[0] * layout_.step, columns[v]));
                     });
    });
  }

  Expr queries_in(const Expr& panel) const {
    return min(layout_.width, queries_ - first_ - panel * layout_.width);
  }

  Keys keys_for(const AttentionRules& rules, const Expr& panel, const Expr& block) {
    if (layout_.is_fixed) return {0, 0, layout_.keys_per_block};
    const Expr start = block * layout_.keys_per_block;
    const KeyRange range = rules.range_of(first_ + panel * layout_.width, queries_in(panel));
    const auto in_block = [&](Value key) {
      const int64_t most = layout_.keys_per_block;
      return b_.bind(minimum(maximum(key - b_.index(start), 0), most), {0, most});
    };
    const Expr first = given_.first ? in_block(range.first) / layout_.grain : 0;
    const Expr grains = max(ceil_div(in_block(range.end), layout_.grain) - first, 0);
    return {start + first * layout_.grain, first * layout_.grain, grains * layout_.grain};
  }

  void score(const AttentionRules& rules, const Expr& panel, const Keys& keys) {
    std::vector<Lanes> columns(vectors_);
    for (int64_t v = 0; v < vectors_; ++v)
      columns[v] = vector_at(b_, first_ + panel * layout_.width + v * layout_.lanes, queries_,
                             layout_.lanes);
    for_each_tile(b_, keys.count, layout_.key_rows, [&](const Expr& key, int64_t rows) {
      Tile tile(b_, dtype_, rows, vectors_);
      tile.accumulate(
          given_.query.size(-1) / layout_.step,
          [&](int64_t r, const Expr& k) {
            return factor(packed_keys_, (keys.offset + key + r) * depth_ + k);
          },
          [&](int64_t v, const Expr& k) {
            return factor(packed_queries_, slot(panel * depth_ + k, v));
          });
      tile.for_each([&](int64_t r, int64_t v, Value sum) {
        const Expr own = min(keys.first + key + r, keys_ - 1);
        b_.store(scores_, slot(key + r, v),
                 rules.score(sum, own, columns[v].position, columns[v].mask));
      });
    });
  }

  /// The ranges of a panel's queries differ little, so few scores are outside their own.
  void hide(const AttentionRules& rules, const Expr& panel, const Keys& keys) {
    const Value hidden = b_.literal(dtype_, -kInfinity);
    if (!rules.has_limits()) {
      b_.partial_loop(keys.count, keys_ - keys.first, keys.count, [&](const Expr& key) {
        for (int64_t v = 0; v < vectors_; ++v) b_.store(scores_, slot(key, v), hidden);
      });
      return;
    }
    b_.loop(queries_in(panel), [&](const Expr& query) {
      const KeyRange range = rules.range_of(first_ + panel * layout_.width + query);
      const auto row_of = [&](Value key) { return b_.bind(key, {.low = 0}) - keys.first; };
      const auto hide_key = [&](const Expr& key) {
        b_.store(scores_, key * layout_.width + query, hidden);
      };
      if (given_.first)
        b_.partial_loop(keys.count, 0, min(row_of(range.first), keys.count), hide_key);
      b_.partial_loop(keys.count, max(row_of(range.end), 0), keys.count, hide_key);
    });
  }

  void shrink_and_add(const loops::Pointer& sums, const Expr& at, Value shrinkage, Value term) {
    b_.store(sums, at,
             mul_add(b_.load(sums, at), b_.convert(shrinkage, sums.element),
                     b_.convert(term, sums.element)));
  }

  /// Leaves the softmax's numerators in the scores.
  void exponentiate(const Expr& panel, const Keys& keys) {
    std::vector<Value> reference(vectors_);
    std::vector<loops::Variable> largest(vectors_);
    for (int64_t v = 0; v < vectors_; ++v)
      largest[v] = b_.variable(b_.load(largest_, slot(panel, v)));
    b_.loop(keys.count, [&](const Expr& key) {
      for (int64_t v = 0; v < vectors_; ++v) {
        b_.assign(largest[v], larger(b_.read(largest[v]), b_.load(scores_, slot(key, v))));
      }
    });
    for (int64_t v = 0; v < vectors_; ++v) reference[v] = reference_for(b_.read(largest[v]));
    std::vector<loops::Variable> totals(vectors_);
    for (auto& total : totals)
      total = b_.variable(loops::identity(b_, Fn::Add, {dtype_, layout_.lanes}));
    const int64_t at_once =
        std::max<int64_t>(tuning::kInterleavedVectors / vectors_ / layout_.step, 1);
    for_each_tile(
        b_, keys.count / layout_.step, at_once, [&](const Expr& first_step, int64_t steps) {
          std::vector<Value> sums(steps * vectors_);
          b_.interleave(sums.size(), [&](size_t strand) {
            const int64_t v = static_cast<int64_t>(strand) % vectors_;
            const Expr step = first_step + static_cast<int64_t>(strand) / vectors_;
            const auto weight = [&](int64_t i) {
              return loops::normal_exp(b_.load(scores_, slot(step * layout_.step + i, v)) -
                                       reference[v]);
            };
            const Value first = weight(0);
            const Value last = layout_.step == 1 ? first : weight(1);
            b_.store(scores_, slot(step, v), layout_.step == 1 ? first : pair_of(first, last));
            sums[strand] = layout_.step == 1 ? first : first + last;
          });
          for (size_t i = 0; i < sums.size(); ++i)
            b_.assign(totals[i % vectors_], b_.read(totals[i % vectors_]) + sums[i]);
        });
    for (int64_t v = 0; v < vectors_; ++v) {
      const Value shrinkage = loops::normal_exp(b_.load(largest_, slot(panel, v)) - reference[v]);
      b_.store(shrinkage_, slot(0, v), shrinkage);
      b_.store(largest_, slot(panel, v), b_.read(largest[v]));
      shrink_and_add(totals_, slot(panel, v), shrinkage, b_.read(totals[v]));
    }
  }

  void weigh_values(const Expr& panel, const Keys& keys) {
    const int64_t vectors = layout_.value_width / layout_.lanes;
    const int64_t rows = even_share(layout_.width, rows_in_registers(b_.target(), vectors));
    b_.loop(features_ / layout_.value_width, [&](const Expr& columns) {
      for_each_tile(b_, layout_.width, rows, [&](const Expr& query, int64_t size) {
        b_.when(b_.where_less(query, queries_in(panel)), [&] {
          Tile tile(b_, dtype_, size, vectors);
          tile.accumulate(
              keys.count / layout_.step,
              [&](int64_t r, const Expr& step) {
                return factor(scores_, step * layout_.width + query + r);
              },
              [&](int64_t v, const Expr& step) {
                return factor(packed_values_,
                              value_slot(columns, keys.offset / layout_.step + step, v));
              });
          tile.for_each([&](int64_t r, int64_t v, Value sum) {
            const Expr row = panel * layout_.width + query + r;
            shrink_and_add(
                sums_, row * features_ + columns * layout_.value_width + v * layout_.lanes + lane_,
                b_.load(shrinkage_, query + r), sum);
          });
        });
      });
    });
  }

  void finish() {
    // Without keys there is no weight at all, not even a NaN.
    const Value masked = blend(b_.where_less(0, keys_), e_.element(given_.masked, {}), 0);
    b_.loop(count_, [&](const Expr& query) {
      const Value total = b_.convert(b_.load(totals_, query), dtype_);
      const Value scale = select(equal(total, 0), masked, 1 / total);
      for_each_vector(b_, node_.size(-1), layout_.lanes, [&](const Lanes& column) {
        const Value sum = b_.load(sums_, query * features_ + column.position, column.mask);
        e_.finish(joined(head_, {first_ + query, column.position}), b_.convert(sum, dtype_) * scale,
                  column.mask);
      });
    });
  }

  Emitter& e_;
  loops::Builder& b_;
  graph::Value node_;
  graph::Attention given_;
  DType dtype_;
  Layout layout_;
  int64_t most_panels_;  // in a task
  Expr queries_;
  Expr keys_;
  Expr blocks_;    // of keys
  Expr depth_;     // in steps, and padded
  Expr features_;  // of a value, padded
  int64_t vectors_;
  Expr lane_;
  loops::Pointer packed_queries_;  // [panel, step, query]
  loops::Pointer packed_keys_;     // [key, step]
  loops::Pointer packed_values_;   // [panel of features, step, feature]
  loops::Pointer scores_;          // [key, query of the panel]
  loops::Pointer shrinkage_;       // [query of the panel]
  loops::Pointer largest_;         // [query]
  loops::Pointer totals_;          // [query], of the weights
  loops::Pointer sums_;            // [query, feature]

  // Of the task being written.
  Index head_;
  Expr first_;
  Expr count_;
};

}  // namespace

// Where a thread copies a head's keys just once, one panel at a time keeps least in its cache.
Plan plan_attention(graph::Value node, const Target& target) {
  const Layout layout(node, target);
  const int64_t queries =
      round_up(std::min(node.size(-2).range().high, tuning::kQueriesPerTask), layout.width).value();
  return {.block_rows = layout.is_fixed ? layout.width : queries,
          .fewest_tiles = fewest_tiles(target)};
}

Tilings tile_attention(Emitter& e) {
  const auto kernel = std::make_shared<AttentionKernel>(e);
  kernel->describe();
  return {{kernel->grid(), kernel->cost(), std::bind_front(&AttentionKernel::emit, kernel)}};
}

}  // namespace afterglow::kernels

// Elements become integer keys in the order that is asked for. Few keys are sorted by counting the
// smaller ones, in vectors, and many by their digits. Both ways are stable and have no branch that
// depends on the data. Where only the first few are wanted, most keys are ruled out beforehand.
#include <algorithm>

#include "kernels/folds.h"
#include "kernels/generators.h"
#include "kernels/iteration.h"
#include "loops/lanes.h"
#include "target/tuning.h"

namespace afterglow::kernels {
namespace {

using loops::Builder;
using loops::Pointer;
using loops::Value;
using loops::Variable;

DType key_type(DType dtype) {
  return size_of(dtype) == 8 || dtype == DType::U32 ? DType::I64 : DType::I32;
}

/// Zeros are equal, and so are NaNs, which are the largest.
Value key_of(Value x, bool descending) {
  Builder& b = *x.builder;
  const DType dtype = key_type(x.type.element);
  Value key;
  if (is_float(x.type.element)) {
    const int64_t highest = Scalar::highest(dtype).to_int();
    const Value bits = b.bits(x, dtype);
    key = select(~equal(x, x), highest, select(bits < 0, -(bits & highest), bits));
  } else {
    key = b.convert(x, dtype);
  }
  return descending ? ~key : key;
}

/// A loop that an interruption can end.
void long_loop(Builder& b, const Expr& count, const Builder::Body& body) {
  constexpr int64_t kPart = 4096;
  constexpr int64_t kPasses = 16;
  b.loop(ceil_div(count, kPart), [&](const Expr& part) {
    b.poll(kPart, count * kPasses);
    for_each_in_group(b, count, kPart, part, body);
  });
}

/// Keys, each with its position in the row. Each step of a sort moves them to the other half of the
/// memory.
class Entries {
 public:
  Entries(Builder& b, DType keys, const Expr& most)
      : b_(b),
        lanes_(b.target().lanes(keys)),
        half_(round_up(most + 1, b.target().lanes())),
        keys_(b.scratch(keys, half_ * 2)),
        positions_(b.scratch(always_lt(most, INT32_MAX) ? DType::I32 : DType::I64, half_ * 2)) {}

  const Pointer& keys() const { return keys_; }
  const Pointer& positions() const { return positions_; }

  void put(const Expr& place, Value key, const Expr& position) {
    b_.store(keys_, place, key);
    b_.store(positions_, place, b_.convert(b_.index(position), positions_.element));
  }

  /// Sorts the first `count`, and returns where they then start.
  Expr sort(const Expr& count) {
    const Variable start = b_.variable(b_.index(0));
    const int64_t few = tuning::kMostRanked * 4 / size_of(keys_.element);
    if (!always_lt(few, count))
      b_.when(b_.where_less(count, few + 1), [&] { sort_by_ranks(count, start); });
    if (!always_le(count, few))
      b_.when(b_.where_less(few, count), [&] { sort_by_digits(count, start); });
    return place(b_.read(start));
  }

 private:
  Expr place(Value number) { return b_.bind(b_.convert(number, DType::I64), {.low = 0}); }

  void move(const Expr& from, const Expr& to) {
    b_.store(keys_, to, b_.load(keys_, from));
    b_.store(positions_, to, b_.load(positions_, from));
  }

  void sort_by_ranks(const Expr& count, const Variable& start) {
    const DType dtype = keys_.element;
    const Pointer ranks = b_.scratch(dtype, round_up(tuning::kMostRanked, lanes_));
    for_each_vector(b_, round_up(count, lanes_), lanes_, [&](const Lanes& own) {
      const Value key = b_.load(keys_, own.position);
      const Value number = b_.convert(b_.index(own.position), dtype);
      const Variable rank = b_.variable(loops::identity(b_, Fn::Add, key.type));
      b_.loop(count, [&](const Expr& i) {
        const Value other = b_.load(keys_, i);
        const Value is_earlier = b_.convert(b_.index(i), dtype) < number;
        b_.assign(rank, b_.read(rank) +
                            b_.convert((other < key) | (equal(other, key) & is_earlier), dtype));
      });
      b_.store(ranks, own.position, b_.read(rank));
    });
    b_.loop(count, [&](const Expr& i) { move(i, half_ + place(b_.load(ranks, i))); });
    b_.assign(start, b_.index(half_));
  }

  /// From the lowest digit, of the keys less the least one. So a narrow range takes few passes.
  void sort_by_digits(const Expr& count, const Variable& start) {
    constexpr int64_t kShortDigit = 8;
    constexpr int64_t kLongDigit = 11;
    const DType dtype = keys_.element;
    const auto extreme = [&](Fn fn) {
      return fold(b_, fn, dtype, {count},
                  [&](const Index& i, const Mask&) { return b_.load(keys_, i[0]); });
    };
    const Value least = extreme(Fn::Min);
    const Value spread = extreme(Fn::Max) - least;
    const Value bits = select(b_.index(count) < tuning::kMostForShortDigits, kShortDigit,
                              b_.literal(dtype, kLongDigit));
    const Value digits = b_.literal(dtype, 1) << bits;
    const Expr buckets = place(digits);
    const Pointer next = b_.scratch(positions_.element, int64_t{1} << kLongDigit);

    b_.loop(8 * size_of(dtype) / kShortDigit, [&](const Expr& pass) {
      const Value shift = b_.convert(b_.index(pass), dtype) * bits;
      b_.when((shift < 8 * size_of(dtype)) & ~equal(spread >> shift, 0), [&] {
        const Expr from = place(b_.read(start));
        // Advances the counter of entry i's digit, and returns what that was.
        const auto take = [&](const Expr& i) {
          const Expr digit = place(((b_.load(keys_, from + i) - least) >> shift) & (digits - 1));
          const Value before = b_.load(next, digit);
          b_.store(next, digit, before + 1);
          return before;
        };
        b_.loop(buckets,
                [&](const Expr& digit) { b_.store(next, digit, b_.literal(next.element, 0)); });
        long_loop(b_, count, take);
        const Variable total = b_.variable(b_.literal(next.element, 0));
        b_.loop(buckets, [&](const Expr& digit) {
          const Value size = b_.load(next, digit);
          b_.store(next, digit, b_.read(total));
          b_.assign(total, b_.read(total) + size);
        });
        long_loop(b_, count, [&](const Expr& i) { move(from + i, half_ - from + place(take(i))); });
        b_.assign(start, b_.index(half_ - from));
      });
    });
  }

  Builder& b_;
  int lanes_;
  Expr half_;
  Pointer keys_;
  Pointer positions_;
};

class RowSorter {
 public:
  RowSorter(Emitter& e, Index row)
      : e_(e),
        b_(e.builder()),
        x_(e.anchor().operand(0)),
        row_(std::move(row)),
        lanes_(b_.target().lanes()),
        length_(x_.size(-1)),
        wanted_(e.anchor().size(-1)),
        groups_(round_up(max(wanted_, 1) * 2, lanes_)),
        entries_(b_, key_type(x_.dtype()), length_) {}

  void emit() {
    Expr count = length_;
    if (wanted_ == length_ || always_lt(length_, groups_ * 2)) {
      for_each_key(
          [&](const Lanes& at, Value key) { entries_.put(at.position, key, at.position); });
    } else {
      const Pointer keys = b_.scratch(entries_.keys().element, round_up(length_, lanes_));
      for_each_key([&](const Lanes& at, Value key) { b_.store(keys, at.position, key); });
      count = gather_candidates(keys, bound_for(keys));
    }
    const Expr start = entries_.sort(count);
    b_.loop(wanted_, [&](const Expr& i) {
      e_.finish(joined(row_, {i}),
                b_.convert(b_.load(entries_.positions(), start + i), DType::I64));
    });
  }

 private:
  void for_each_key(const std::function<void(const Lanes&, Value)>& body) {
    for_each_vectors(
        b_, length_, lanes_, e_.vectors_at_once(), [&](std::span<const Lanes> vectors) {
          b_.interleave(vectors.size(), [&](size_t i) {
            const Value x = e_.element(x_, joined(row_, {vectors[i].position}), vectors[i].mask);
            body(vectors[i], key_of(x, e_.anchor()->attributes.descending != 0));
          });
        });
  }

  /// A key that at least k do not exceed, and seldom many more: deal the keys into 2 k groups, and
  /// take the kth least of their minima. For random keys, 1.4 k are then left.
  Value bound_for(const Pointer& keys) {
    const Variable bound = b_.variable(b_.literal(keys.element, Scalar::highest(keys.element)));
    b_.when(b_.where_less(groups_ * 2 - 1, length_), [&] {
      const Pointer& minima = entries_.keys();
      for_each_vector(b_, groups_, lanes_, [&](const Lanes& at) {
        entries_.put(at.position, b_.load(keys, at.position), at.position);
      });
      b_.partial_loop(length_, 1, length_ / groups_, [&](const Expr& round) {
        for_each_vector(b_, groups_, lanes_, [&](const Lanes& at) {
          b_.store(
              minima, at.position,
              minimum(b_.load(minima, at.position), b_.load(keys, round * groups_ + at.position)));
        });
      });
      b_.assign(bound, b_.load(minima, entries_.sort(groups_) + max(wanted_ - 1, 0)));
    });
    return b_.read(bound);
  }

  /// Those below the bound, and the first k that equal it. Returns how many there are.
  Expr gather_candidates(const Pointer& keys, Value bound) {
    const Variable count = b_.variable(b_.index(0));
    const Variable ties = b_.variable(b_.index(wanted_));  // that are still wanted
    const auto qualifies = [&](Value key) {
      return (key < bound) | (equal(key, bound) & (0 < b_.read(ties)));
    };
    const Expr lane = b_.lane(lanes_, lanes_);
    long_loop(b_, ceil_div(length_, lanes_), [&](const Expr& vector) {
      b_.when(b_.any(qualifies(b_.load(keys, vector * lanes_ + lane))), [&] {
        for_each_in_group(b_, length_, lanes_, vector, [&](const Expr& i) {
          const Value key = b_.load(keys, i);
          entries_.put(b_.bind(b_.read(count), {.low = 0}), key, i);
          b_.assign(count, b_.read(count) + b_.convert(qualifies(key), DType::I64));
          b_.assign(ties, b_.read(ties) - b_.convert(equal(key, bound), DType::I64));
        });
      });
    });
    return b_.bind(b_.read(count), {0, length_.range().high});
  }

  Emitter& e_;
  Builder& b_;
  graph::Value x_;
  Index row_;
  int lanes_;
  Expr length_;
  Expr wanted_;
  Expr groups_;
  Entries entries_;
};

}  // namespace

Tilings tile_argsort(Emitter& e) {
  const graph::Value node = e.anchor();
  const Expr& length = node.operand(0).size(-1);
  e.describe(node.size(-1) == length ? "argsort" : "topk");
  return {{trimmed(node.shape(), 0, 1), length + node.size(-1) * tuning::kSortCost,
           [&e](const Index& row) { RowSorter(e, row).emit(); }}};
}

}  // namespace afterglow::kernels

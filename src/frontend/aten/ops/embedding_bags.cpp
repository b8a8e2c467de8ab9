// Sums of looked-up rows, from float tables and from tables that are quantized row by row.
#include "frontend/aten/indices.h"
#include "frontend/aten/promotion.h"

namespace afterglow::aten {
namespace {

enum Pooling : uint8_t { kSum, kMean, kMax };

/// Offsets that do not start at 0, or that decrease, become an index that is out of range.
Value checked_offsets(Value offsets) {
  const Value before = slice(pad(offsets, {1}, {0}), 0, 0, offsets.size(0));
  const Value is_first = equal(iota(offsets.graph(), offsets.size(0)), 0);
  return select(select(is_first, equal(offsets, 0), before <= offsets), offsets, -1);
}

/// The size of each bag, if the offsets count through all the entries in equal steps. That is how
/// PyTorch passes a matrix of indices.
std::optional<Expr> common_size(Value offsets, const Expr& entries) {
  const auto number_in = [&](Fn fn) {
    return offsets.is(fn) ? as_scalar(offsets.operand(1)) : std::nullopt;
  };
  if (const auto start = number_in(Fn::Add); start && start->to_int() == 0)
    offsets = offsets.operand(0);
  const std::optional<Scalar> step = number_in(Fn::Mul);
  if (!step || step->to_int() < 1) return std::nullopt;
  const Value counter = offsets.operand(0);
  if (!counter.is(Op::Iota) || counter->attributes.starts[0] != 0 ||
      counter.size(0) * step->to_int() != entries)
    return std::nullopt;
  return step->to_int();
}

/// Which bag each looked-up row goes to.
class Bags {
 public:
  /// A row is left out where `counts` is false.
  Bags(const Call& c, const Expr& entries, Value counts) : counts_(counts) {
    c.ignore({"offsets", "include_last_offset"});
    Graph& graph = c.graph();
    const Value indices = c["indices"].value();
    const bool has_offsets = indices.rank() == 1;
    const Value offsets =
        has_offsets ? index_tensor(c["offsets"])
                    : iota(graph, indices.size(0)) * size_value(graph, DType::I64, indices.size(1));
    require(offsets.rank() == 1, "the offsets must be a vector");
    bags_ = offsets.size(0) - (has_offsets && c["include_last_offset"].flag() ? 1 : 0);
    if (bags_ == offsets.size(0)) size_ = common_size(offsets, entries);
    const Value starts =
        scatter(Op::ScatterAdd, full(graph, {DType::I64, {entries + 1}}, 0),
                {has_offsets ? checked_offsets(offsets) : offsets}, scalar(graph, DType::I64, 1));
    numbers_ = slice(along_axis(Op::CumulativeSum, starts, 0), 0, 0, entries);
  }

  /// For each row, from 0.
  Value numbers() const { return numbers_ - 1; }

  Value fold(Op op, Value rows) const {
    const Scalar nothing = identity_of(combiner(op), rows.dtype());
    if (size_) {
      const Value bags = reshape(select(counts_, rows, nothing), {bags_, *size_, rows.size(1)});
      const Op extreme = op == Op::ScatterMax ? Op::ReduceMax : Op::ReduceMin;
      const Op reduction = op == Op::ScatterAdd ? Op::ReduceSum : extreme;
      return remove_axes(reduce(reduction, bags, {1}), {1});
    }
    const Value empty = full(rows.graph(), {rows.dtype(), {bags_ + 2, rows.size(1)}}, nothing);
    return slice(scatter(op, empty, {numbers_}, select(counts_, rows, nothing)), 0, 1, bags_);
  }

  Value sizes(DType dtype) const {
    return fold(Op::ScatterAdd, full(numbers_.graph(), {dtype, {numbers_.size(0), 1}}, 1));
  }

  /// Gives each row its bag's row of `folded`.
  Value spread(Value folded) const { return gather(pad(folded, {1, 0}, {1, 0}), {numbers_}); }

 private:
  Value counts_;
  Expr bags_;
  std::optional<Expr> size_;  // if all have the same
  /// For each row, the number of offsets up to it. 0 and `bags_` + 1 are outside all bags.
  Value numbers_;
};

Value pooled(const Call& c, const Bags& bags, Value rows) {
  c.ignore({"scale_grad_by_freq", "sparse"});
  const int64_t mode = c["mode"].integer();
  require(kSum <= mode && mode <= kMax, "there is no mode {}", mode);
  if (const Argument& weights = c["per_sample_weights"]) {
    rows = rows * reshape(convert(weights.value(), rows.dtype()), {rows.size(0), 1});
  }
  const Value sizes = bags.sizes(rows.dtype());
  if (mode == kMax) return select(sizes > 0, bags.fold(Op::ScatterMax, rows), 0);
  const Value sums = bags.fold(Op::ScatterAdd, rows);
  return mode == kSum ? sums : sums / maximum(sizes, 1);
}

/// The index of the first row that has each bag's largest value, or 0 for an empty bag.
Value largest_indices(const Bags& bags, Value indices, Value rows) {
  Graph& graph = rows.graph();
  const Value beyond = size_value(graph, DType::I64, rows.size(0));
  const Value is_largest = equal(rows, bags.spread(bags.fold(Op::ScatterMax, rows))) | is_nan(rows);
  const Value first =
      bags.fold(Op::ScatterMin, select(is_largest, coordinates(graph, rows.shape(), 0), beyond));
  return gather(pad(indices, {0}, {1}), {minimum(first, beyond)});
}

/// What the gradient needs: each row's bag, the bags' sizes, and the indices of the maxima. Eager
/// leaves out or clears those that a mode does without.
Argument::List for_gradient(const Call& c, const Bags& bags, Value indices, Value rows) {
  const DType dtype = common_type(c, {c["indices"], c["offsets"]});
  const int64_t mode = c["mode"].integer();
  const bool is_plain_sum =
      mode == kSum && c["padding_idx"].integer() < 0 && c.self().dtype() != DType::F64;
  const Value numbers = is_plain_sum ? iota(c.graph(), 0) : bags.numbers();
  const Value sizes = remove_axes(bags.sizes(dtype), {1}) * (mode == kSum ? 0 : 1);
  const Value largest = mode == kMax ? largest_indices(bags, indices, rows) : sizes;
  return {convert(numbers, dtype), sizes, convert(largest, dtype)};
}

Value flat_indices(const Call& c) {
  const Value indices = index_tensor(c["indices"]);
  require(c.self().rank() == 2 && (indices.rank() == 1 || indices.rank() == 2),
          "expected a table of 2 dimensions and indices of 1 or 2");
  return reshape(indices, {numel(indices.shape())});
}

Definition embedding_bag(bool wraps_padding, bool serves_gradient) {
  return [=](const Call& c) {
    const Value indices = flat_indices(c);
    Expr padding = -1;
    if (const Argument& given = c["padding_idx"])
      padding = wraps_padding ? given.size() % c.self().size(0) : given.size();
    const Bags bags(
        c, indices.size(0),
        padding == -1
            ? scalar(c.graph(), DType::Bool, true)
            : insert_axis(not_equal(indices, size_value(c.graph(), DType::I64, padding)), 1));
    require_positions(c.self(), {0}, {indices});
    const Value rows = floating(c.graph().add(Op::Gather, {c.self(), indices}, {.embeds = 1}));
    return joined(Argument::List{convert(pooled(c, bags, rows), c.self().dtype())},
                  serves_gradient ? for_gradient(c, bags, indices, rows) : Argument::List(3));
  };
}

/// The little-endian IEEE float in each row's bytes from `start` on. It is finite in any table
/// that PyTorch made.
Value stored_float(Value bytes, const Expr& start, int size) {
  const int mantissa_bits = size == 2 ? 10 : 23;
  const int bias = size == 2 ? 15 : 127;
  Value bits = scalar(bytes.graph(), DType::I64, 0);
  for (int i = size - 1; i >= 0; --i)
    bits = bits * 256 + convert(slice(bytes, 1, start + i, 1), DType::I64);
  const int64_t unit = int64_t{1} << mantissa_bits;
  const Value exponent = map(Fn::Shr, {bits, mantissa_bits}) & ((2 * bias) + 1);
  const Value mantissa = (bits & (unit - 1)) + minimum(exponent, 1) * unit;
  const Value power =
      map(Fn::Pow, {2, convert(maximum(exponent, 1) - (bias + mantissa_bits), DType::F64)});
  const Value magnitude = convert(convert(mantissa, DType::F64) * power, DType::F32);
  return select(bits < (int64_t{1} << ((8 * size) - 1)), magnitude, -magnitude);
}

/// A row is its levels, then a scale and an offset: float32 for 8 bits, float16 for 4.
Definition rowwise_bag(int bits) {
  return [bits](const Call& c) {
    require(c.self().dtype() == DType::U8, "the packed table must be uint8");
    require<UnsupportedError>(c["mode"].integer() == kSum, "only the mode sum is implemented");
    Value indices = flat_indices(c);
    Value present = scalar(c.graph(), DType::Bool, true);
    if (const Argument& mapping = c["compressed_indices_mapping"];
        c["pruned_weights"].flag() && numel(mapping.value().shape()) != 1) {
      indices = gather(index_tensor(mapping), {indices});
      present = insert_axis(not_equal(indices, -1), 1);
      indices = select(equal(indices, -1), 0, indices);
    }
    require_positions(c.self(), {0}, {indices});
    const Value bytes = gather(c.self(), {indices});
    const int float_size = bits / 2;
    const Expr used = bytes.size(1) - Expr(2) * float_size;
    Value levels = slice(bytes, 1, 0, used);
    if (bits == 4) {
      const Value pairs = insert_axis(levels, 2);
      levels =
          reshape(concat({pairs & 15, map(Fn::Shr, {pairs, 4})}, 2), {levels.size(0), used * 2});
    }
    const Value rows = convert(levels, DType::F32) * stored_float(bytes, used, float_size) +
                       stored_float(bytes, used + float_size, float_size);
    return pooled(c, Bags(c, rows.size(0), present), rows);
  };
}

}  // namespace

void define_embedding_bags(Library& library) {
  library.define("embedding_bag", embedding_bag(true, false));
  library.define("_embedding_bag", embedding_bag(false, true));
  library.define("_embedding_bag_forward_only", embedding_bag(false, false));
  library.define("quantized::embedding_bag_byte_rowwise_offsets", rowwise_bag(8));
  library.define("quantized::embedding_bag_4bit_rowwise_offsets", rowwise_bag(4));
}

}  // namespace afterglow::aten

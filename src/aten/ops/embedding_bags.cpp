// Sums of looked-up rows, from float tables and from tables that are quantized row by row.
#include "aten/indices.h"
#include "aten/promotion.h"

namespace afterglow::aten {
namespace {

enum Mode : uint8_t { kSum, kMean, kMax };

/// Folds each of `rows` that `counts` into the bag that the offsets put it in.
Value pooled(const Call& c, Value rows, Value counts) {
  c.ignore({"scale_grad_by_freq", "sparse"});
  const int64_t mode = c["mode"].integer();
  require(kSum <= mode && mode <= kMax, "there is no mode {}", mode);
  Graph& graph = c.graph();
  const Value indices = c["indices"].value();
  const Expr entries = rows.size(0);
  const bool has_offsets = indices.rank() == 1;
  c.ignore({"offsets", "include_last_offset"});
  const Value offsets =
      has_offsets ? index_tensor(c["offsets"])
                  : iota(graph, indices.size(0)) * size_value(graph, DType::I64, indices.size(1));
  require(offsets.rank() == 1, "the offsets must be a vector");
  const Expr bags = offsets.size(0) - (has_offsets && c["include_last_offset"].flag() ? 1 : 0);
  if (const Argument& weights = c["per_sample_weights"]) {
    rows = rows * reshape(convert(weights.value(), rows.dtype()), {entries, 1});
  }

  // An entry's bag is the number of offsets up to it. Numbers 0 and bags + 1 are outside all bags.
  const Value starts = scatter(Op::ScatterAdd, full(graph, {DType::I64, {entries + 1}}, 0),
                               {offsets}, scalar(graph, DType::I64, 1));
  const Value bag = slice(along_axis(Op::CumulativeSum, starts, 0), 0, 0, entries);
  const auto per_bag = [&](Op op, Value terms) {
    const Scalar nothing = identity_of(combiner(op), terms.dtype());
    const Value empty = full(graph, {terms.dtype(), {bags + 2, terms.size(1)}}, nothing);
    return slice(scatter(op, empty, {bag}, select(counts, terms, nothing)), 0, 1, bags);
  };
  const Value sizes = per_bag(Op::ScatterAdd, full(graph, {rows.dtype(), {entries, 1}}, 1));
  if (mode == kMax) return select(sizes > 0, per_bag(Op::ScatterMax, rows), 0);
  const Value sums = per_bag(Op::ScatterAdd, rows);
  return mode == kSum ? sums : sums / maximum(sizes, 1);
}

Value flat_indices(const Call& c) {
  const Value indices = index_tensor(c["indices"]);
  require(c.self().rank() == 2 && (indices.rank() == 1 || indices.rank() == 2),
          "expected a table of 2 dimensions and indices of 1 or 2");
  return reshape(indices, {numel(indices.shape())});
}

/// Its other three results exist only for the gradient, and are left out.
Definition embedding_bag(bool wraps_padding) {
  return [wraps_padding](const Call& c) {
    const Value indices = flat_indices(c);
    Expr padding = -1;
    if (const Argument& given = c["padding_idx"])
      padding = wraps_padding ? given.size() % c.self().size(0) : given.size();
    const Value counts =
        insert_axis(not_equal(indices, size_value(c.graph(), DType::I64, padding)), 1);
    const Value bags = pooled(c, floating(gather(c.self(), {indices})), counts);
    return Argument::List{convert(bags, c.self().dtype()), {}, {}, {}};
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
    return pooled(c, rows, present);
  };
}

}  // namespace

void define_embedding_bags(Library& library) {
  library.define("embedding_bag", embedding_bag(true));
  library.define("_embedding_bag _embedding_bag_forward_only", embedding_bag(false));
  library.define("quantized::embedding_bag_byte_rowwise_offsets", rowwise_bag(8));
  library.define("quantized::embedding_bag_4bit_rowwise_offsets", rowwise_bag(4));
}

}  // namespace afterglow::aten

// Codes of less than a byte, which lie in rows from the lowest bit on.
#include <bit>

#include "frontend/aten/indices.h"
#include "frontend/onnx/element_types.h"
#include "frontend/onnx/operators.h"
#include "frontend/onnx/ops/products.h"
#include "frontend/onnx/ops/quantization.h"

namespace afterglow::onnx {
namespace {

Value powers_of(Graph& graph, int64_t radix, int64_t count) {
  Ints powers{1};
  while (std::ssize(powers) < count) powers.push_back(powers.back() * radix);
  return graph.add_constant(Array::from(DType::I64, {count}, powers));
}

/// The lowest `count` digits of each number along the last axis, and no more than `most` in all.
Value digits_of(Value numbers, int64_t radix, int64_t count, const Expr& most) {
  const int64_t last = numbers.rank() - 1;
  const Value shifted = insert_axis(convert(numbers, DType::I64), last + 1) /
                        powers_of(numbers.graph(), radix, count);
  const Value digits = reshape(map(Fn::Rem, {shifted, radix}),
                               replaced(numbers.shape(), last, numbers.size(last) * count));
  return slice(digits, last, 0, most);
}

/// The reverse. Missing digits are zeros.
Value numbers_from(Value digits, int64_t radix, int64_t count) {
  const int64_t last = digits.rank() - 1;
  const Value whole = padded_to(convert(digits, DType::I64), last, count);
  const Value groups = reshape(
      whole, joined(trimmed(digits.shape(), 0, 1), {ceil_div(digits.size(last), count), count}));
  return remove_axes(sum(groups * powers_of(digits.graph(), radix, count), {last + 1}), {last + 1});
}

/// How Pack and Unpack code a row: `group` digits make a number, which takes `bits`.
struct Coding {
  explicit Coding(const Operation& op) {
    require(op.count("bits", 1) <= 8, "bits must be from 1 to 8");
    radix = op.has("bits") ? int64_t{1} << op.count("bits") : op.count("radix");
    group = op.has("bits") ? 1 : op.count("group_size");
    int64_t numbers = 1;
    for (int64_t i = 0; i < group; ++i)
      require(radix > 1 && !__builtin_mul_overflow(numbers, radix, &numbers),
              "radix or group_size is out of range");
    bits = std::bit_width(static_cast<uint64_t>(numbers - 1));
  }

  int64_t radix;
  int64_t group;
  int64_t bits;
};

Value pack(const Operation& op) {
  const Coding coding(op);
  const DType dtype = required_dtype(op.integer("output_type", element_type_of(DType::U8)));
  require(dtype == DType::U8 || dtype == DType::U32, "the words must be uint8 or uint32");
  const auto [axis, last] = std::pair(op.axis(op[0].rank(), -1), op[0].rank() - 1);
  const Value numbers = numbers_from(move_axis(op[0], axis, last), coding.radix, coding.group);
  const Value bits = digits_of(numbers, 2, coding.bits, numbers.size(last) * coding.bits);
  return move_axis(convert(numbers_from(bits, 2, 8 * size_of(dtype)), dtype), last, axis);
}

Value unpack(const Operation& op) {
  const Coding coding(op);
  require(op[0].dtype() == DType::U8 || op[0].dtype() == DType::U32,
          "the words must be uint8 or uint32");
  const Expr count = op.folder().shape(op.single(1))[0];
  const auto [axis, last] = std::pair(op.axis(op[0].rank(), -1), op[0].rank() - 1);
  const Value bits = digits_of(move_axis(op[0], axis, last), 2, 8 * size_of(op[0].dtype()),
                               ceil_div(count, coding.group) * coding.bits);
  return move_axis(
      convert(digits_of(numbers_from(bits, 2, coding.bits), coding.radix, coding.group, count),
              DType::U8),
      last, axis);
}

int64_t bits_of(const Operation& op) {
  const int64_t bits = op.count("bits", 4);
  require<UnsupportedError>(bits == 2 || bits == 4 || bits == 8, "{} bits are not supported", bits);
  return bits;
}

/// The first `count` of each row of bytes.
Value levels_in(Value bytes, int64_t bits, const Expr& count) {
  require(bytes.dtype() == DType::U8, "packed levels must be uint8");
  return convert(digits_of(bytes, int64_t{1} << bits, 8 / bits, count), DType::U8);
}

Value matmul_n_bits(const Operation& op) {
  op.ignore({"accuracy_level"});  // it permits less precision, and asks for none
  const int64_t bits = bits_of(op);
  const auto [depth, columns, block] =
      std::tuple(op.count("K"), op.count("N"), op.count("block_size"));
  require(block % 8 == 0 && op[0].rank() > 0,
          "block_size must be a multiple of 8, and the input have a dimension");
  const Expr blocks = ceil_div(depth, block);
  const int64_t last = op[0].rank() - 1;
  const Value x =
      padded_to(op.broadcaster().with_size(convert(op[0], DType::F32), last, depth), last, block);
  const Value bytes = reshape(op[1], {columns, blocks * (block * bits / 8)});
  const Value scales = reshape(convert(op[2], DType::F32), {columns, blocks});
  Value zeros = scalar_like(scales, 1 << (bits - 1));
  if (const Value given = op.optional(3)) {
    zeros = convert(
        is_float(given.dtype())
            ? reshape(given, scales.shape())
            : levels_in(reshape(given, {columns, ceil_div(blocks * bits, 8)}), bits, blocks),
        DType::F32);
  }

  Value y;
  if (bits == 4) {
    const Value affine = concat({insert_axis(scales, 2), insert_axis(-zeros * scales, 2)}, 2);
    const Value rows = reshape(x, {numel(trimmed(x.shape(), 0, 1)), x.size(last)});
    y = reshape(
        op.graph().add(Op::Int4MatMul, {rows, swap_axes(bytes, 0, 1), move_axis(affine, 0, 2)}),
        replaced(x.shape(), last, columns));
  } else {
    const Value levels = reshape(convert(levels_in(bytes, bits, x.size(last)), DType::F32),
                                 {columns, blocks, block});
    const Value weights = (levels - insert_axis(zeros, zeros.rank())) * insert_axis(scales, 2);
    y = product(op, x, swap_axes(reshape(weights, {columns, x.size(last)}), 0, 1));
  }
  if (op.optional(5)) y = y + convert(op.broadcaster().fitted(op[5], y.shape()), DType::F32);
  return convert(y, op[0].dtype());
}

Value gather_quantized(const Operation& op) {
  const int64_t rank = op[0].rank();
  require<UnsupportedError>(wrap_axis(op.integer("gather_axis", 0), rank) == 0 &&
                                wrap_axis(op.integer("quantize_axis", 1), rank) == rank - 1 &&
                                rank > 1,
                            "only rows that are quantized along their last axis are gathered");
  const int64_t bits = bits_of(op);
  const Value index = index_into(op[1], op[0].size(0));
  const auto rows = [&](size_t position) {
    return op.optional(position) ? gather(op.of_rank(position, rank), {index}) : Value();
  };
  const Value scales = gather(op.of_rank(2, rank), {index});
  Value levels = rows(0);
  Value zeros = rows(3);
  if (!op.item(0).has_4_bits) {
    levels = levels_in(levels, bits, levels.size(-1) * (8 / bits));
    zeros = zeros ? levels_in(zeros, bits, scales.size(-1)) : scalar_like(levels, 1 << (bits - 1));
  }
  return convert(dequantized(op, levels, scales, zeros, -1, op.count("block_size", 128)),
                 scales.dtype());
}

}  // namespace

void define_low_bits(Operators& operators) {
  operators.define("Pack", pack);
  operators.define("Unpack", unpack);
  operators.define("com.microsoft::MatMulNBits", matmul_n_bits);
  operators.add("com.microsoft::GatherBlockQuantized",
                {.definition = gather_quantized, .takes_4_bits = true});
}

}  // namespace afterglow::onnx

// torch.nn.functional.interpolate. Source positions are worked out in PyTorch's precision and
// order, because another rounding picks another pixel.
#include "frontend/aten/resampling.h"

#include <array>
#include <cmath>

#include "frontend/aten/dims.h"
#include "frontend/aten/promotion.h"

namespace afterglow::aten {
namespace {

/// One spatial axis of the input and the output.
struct Axis {
  Expr from;
  Expr to;
  std::optional<double> factor;
  Value positions;  // of the output, as i64, shaped to broadcast over [batch, spatial...]

  Value size(const Expr& count, DType dtype) const {
    return size_value(positions.graph(), dtype, count);
  }
  Value last() const { return size(from - 1, DType::I64); }

  /// `yes` in the calls for which `condition` holds, and else `no`.
  Value choose(const Condition& condition, Value yes, Value no) const {
    if (always_holds(condition)) return yes;
    return never_holds(condition) ? no : select(size(condition.margin, DType::I64) >= 0, yes, no);
  }

  /// Input pixels for each output pixel.
  Value ratio(DType dtype) const {
    if (factor && *factor > 0) return scalar(positions.graph(), dtype, 1 / *factor);
    return exact_ratio(dtype);
  }
  Value exact_ratio(DType dtype) const { return size(from, dtype) / size(to, dtype); }
};

std::vector<Axis> read_axes(const Call& c, Value x) {
  const int64_t rank = x.rank() - 2;
  const Shape sizes = c["output_size"].sizes();
  const Argument& factors = c["scale_factors"];
  require((factors ? std::ssize(factors.list()) : std::ssize(sizes)) == rank,
          "expected either {0} sizes or {0} scale factors", rank);
  require_channels(c.graph(), x.size(-1));
  constexpr std::array kFactorNames{"scales_d", "scales_h", "scales_w"};

  std::vector<Axis> axes(rank);
  Shape grid{1};
  for (int64_t i = 0; i < rank; ++i) {
    Axis& axis = axes[i];
    const Argument& factor =
        factors ? factors.list()[i] : c[rank == 1 ? "scales" : kFactorNames.at(3 - rank + i)];
    if (factor) axis.factor = factor.number();
    axis.from = x.size(i + 1);
    axis.to = factors ? truncate(Real(Fn::Mul, {Real(axis.from), factor.number()})) : sizes[i];
    require_sizes(c.graph(), at_least(axis.from, 1) & at_least(axis.to, 1),
                  "sizes must be greater than 0");
    grid.push_back(axis.to);
  }
  for (int64_t i = 0; i < rank; ++i) axes[i].positions = coordinates(c.graph(), grid, i + 1);
  return axes;
}

Value batch_coordinates(Value x) { return coordinates(x.graph(), trimmed(x.shape(), 0, 1), 0); }

/// One of PyTorch's kernels overlooks a scale factor that keeps or doubles the size. It serves
/// small images, and channels-last ones with more than 3 channels, which a front end may know.
Condition overlooks_factor(const Call& c, const Axis& axis, const std::vector<Axis>& axes) {
  constexpr int64_t kSmall = 128;
  Condition never{-1};
  const double factor = axis.factor.value_or(1);
  const double excess = factor - std::floor(factor);
  if (factor <= 1 || factor >= 3 || excess == 0 || excess >= 0.5 || axes.size() == 1) return never;
  const Expr whole = axis.from * static_cast<int64_t>(factor);
  const Expr& channels = c.self().size(-1 - std::ssize(axes));
  const Condition is_whole = same(axis.to, whole);
  const Condition is_small = axes.size() == 2 ? at_most(axes[0].to + axes[1].to, kSmall) : never;
  if (c["is_channels_last"])
    return is_whole & (is_small | (c["is_channels_last"].flag() ? at_least(channels, 4) : never));
  const Condition is_clear = is_small | at_most(channels, 3) | different(axis.to, whole);
  require_sizes<UnsupportedError>(c.graph(), is_clear,
                                  "which pixels it picks depends on the strides");
  return is_whole & is_small;
}

Value nearest(const Call& c, int64_t rank, double offset) {
  const Value x = channels_last(c.self(), rank);
  const std::vector<Axis> axes = read_axes(c, x);
  c.ignore({"is_channels_last"});
  std::vector<Value> indices{batch_coordinates(x)};
  for (const Axis& axis : axes) {
    Value ratio = axis.ratio(DType::F32);
    if (offset == 0)
      ratio = axis.choose(overlooks_factor(c, axis, axes), axis.exact_ratio(DType::F32), ratio);
    const Value source = (convert(axis.positions, DType::F32) + offset) * ratio;
    indices.push_back(minimum(convert(source, DType::I64), axis.last()));
  }
  return channels_first(gather(x, indices), c.self());
}

Value source_position(const Axis& axis, DType dtype, bool align_corners) {
  const Value position = convert(axis.positions, dtype);
  if (!align_corners) return map(Fn::MulAdd, {position + 0.5, axis.ratio(dtype), -0.5});
  return position * (axis.size(axis.from - 1, dtype) / axis.size(max(axis.to - 1, 1), dtype));
}

std::vector<Tap> linear_taps(const Axis& axis, Value source) {
  if (axis.from == axis.to) return {{axis.positions, scalar_like(source, 1)}};
  source = axis.choose(same(axis.from, axis.to), convert(axis.positions, source.dtype()),
                       maximum(source, 0));
  const Value low = minimum(convert(source, DType::I64), axis.last());
  const Value t = clamp(source - convert(low, source.dtype()), 0, 1);
  return {{low, 1 - t}, {minimum(low + 1, axis.last()), t}};
}

std::vector<Tap> cubic_taps(const Axis& axis, Value source) {
  const Value low = minimum(convert(floor(source), DType::I64), axis.last());
  const Value t = clamp(source - convert(low, source.dtype()), 0, 1);
  const auto at = [&](int offset) { return clamp(low + offset, 0, axis.last()); };
  const std::array<Value, 4> weights = cubic_weights(t);
  return {{at(-1), weights[0]}, {at(0), weights[1]}, {at(1), weights[2]}, {at(2), weights[3]}};
}

/// PyTorch resizes bytes in fixed point, with as many bits as the largest weight leaves in 16.
Value blend_bytes(Value x, int64_t axis, std::vector<Tap> taps) {
  if (taps.size() == 1) return x;
  const Value t = select(equal(taps[0].index, taps[1].index), 0, taps[1].weight);
  const Value largest = reduce(Op::ReduceMax, maximum(t, 1 - t), axis_range(0, t.rank()));
  const Value unit = select(largest * 0x1p15 + 0.5 >= 0x1p15, scalar_like(t, 0x1p14), 0x1p15);
  taps[0].weight = convert((1 - t) * unit + 0.5, DType::I32);
  taps[1].weight = convert(t * unit + 0.5, DType::I32);
  const Value one = reshape(convert(unit, DType::I32), {});
  return convert(minimum((blend(convert(x, DType::I32), axis, taps) + one / 2) / one, 255),
                 DType::U8);
}

Definition interpolation(int64_t rank, std::vector<Tap> (*taps_of)(const Axis&, Value)) {
  return [=](const Call& c) {
    const bool is_bytes = c.self().dtype() == DType::U8 && rank == 2 && taps_of == linear_taps;
    require<UnsupportedError>(is_bytes || is_float(c.self().dtype()),
                              "integers are interpolated only bilinearly");
    Value x = channels_last(widened(c.self()), rank);
    const std::vector<Axis> axes = read_axes(c, x);
    for (int64_t i = rank - 1; i >= 0; --i) {  // one axis at a time, from the last, as PyTorch sums
      const Value source =
          source_position(axes[i], is_bytes ? DType::F64 : x.dtype(), c["align_corners"].flag());
      x = is_bytes ? blend_bytes(x, i + 1, taps_of(axes[i], source))
                   : blend(x, i + 1, taps_of(axes[i], source));
    }
    return channels_first(convert(x, c.self().dtype()), c.self());
  };
}

}  // namespace

Value blend(Value x, int64_t axis, const std::vector<Tap>& taps) {
  Value total;
  for (const auto& [index, weight] : taps) {
    // Each other axis is gathered at its own positions, which keeps the axes in their order.
    std::vector<Value> indices;
    for (int64_t before = 0; before < axis; ++before)
      indices.push_back(coordinates(x.graph(), trimmed(x.shape(), 0, x.rank() - axis - 1), before));
    indices.push_back(reshape(index, {numel(index.shape())}));
    const Value term = gather(x, indices) * insert_axis(weight, weight.rank());
    total = total ? total + term : term;
  }
  return total;
}

void define_resampling(Library& library) {
  for (const int64_t rank : {1, 2, 3}) {
    library.define(fmt::format("upsample_nearest{}d", rank),
                   [rank](const Call& c) { return nearest(c, rank, 0); });
    library.define(fmt::format("_upsample_nearest_exact{}d", rank),
                   [rank](const Call& c) { return nearest(c, rank, 0.5); });
  }
  library.define("upsample_linear1d", interpolation(1, linear_taps));
  library.define("upsample_bilinear2d", interpolation(2, linear_taps));
  library.define("upsample_trilinear3d", interpolation(3, linear_taps));
  library.define("upsample_bicubic2d", interpolation(2, cubic_taps));
}

}  // namespace afterglow::aten

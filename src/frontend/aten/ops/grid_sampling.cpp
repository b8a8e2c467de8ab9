// torch.nn.functional.grid_sample for images. It takes the steps of PyTorch's CPU kernel, which
// decide what far, infinite and NaN coordinates give. PyTorch's decomposition takes others.
#include "frontend/aten/dims.h"
#include "frontend/aten/promotion.h"
#include "frontend/aten/resampling.h"

namespace afterglow::aten {
namespace {

// In the order of PyTorch's numbers.
enum class Mode : uint8_t { Bilinear, Nearest, Bicubic };
enum class Padding : uint8_t { Zeros, Border, Reflection };

/// One spatial axis of the image.
struct GridAxis {
  Value size;  // as a float
  Padding padding;
  bool aligns_corners;

  /// From a coordinate, for which -1 and 1 are the image's edges.
  Value position_of(Value coordinate) const {
    if (aligns_corners) return (coordinate + 1) * ((size - 1) / 2);
    return map(Fn::MulAdd, {coordinate + 1, size / 2, -0.5});
  }

  Value reflected(Value position) const {
    const double edge = aligns_corners ? 0 : -0.5;
    const Value period = (aligns_corners ? size - 1 : size) * 2;
    const Value distance = abs(position - edge);
    const Value rest = map(Fn::MulAdd, {-map(Fn::Trunc, {distance / period}), period, distance});
    return minimum(rest, period - rest) + edge;
  }

  /// Unless the padding is zeros, the result is inside the image, and 0 for NaN.
  Value padded(Value position) const {
    if (padding == Padding::Zeros) return position;
    if (padding == Padding::Reflection) position = reflected(position);
    return minimum(select(position > 0, position, 0), size - 1);
  }

  Value contains(Value position) const { return (position >= 0) & (position < size); }

  /// Their indices are floats, and may lie outside the image.
  std::vector<Tap> taps(Value coordinate, Mode mode) const {
    const Value exact = position_of(coordinate);
    const Value position = mode == Mode::Bicubic ? exact : padded(exact);
    if (mode == Mode::Nearest) return {{map(Fn::Round, {position}), scalar_like(position, 1)}};
    const Value low = floor(position);
    const Value t = position - low;
    if (mode == Mode::Bilinear) return {{low, 1 - t}, {low + 1, t}};
    const std::array<Value, 4> weights = cubic_weights(t);
    std::vector<Tap> result(weights.size());
    for (int i = 0; i < 4; ++i) result[i] = {padded(low + (i - 1)), weights.at(i)};
    return result;
  }
};

template <typename Choice>
Choice read_choice(const Call& c, std::string_view name) {
  const int64_t number = c[name].integer();
  require(0 <= number && number <= 2, "{} must be 0, 1 or 2, not {}", name, number);
  return static_cast<Choice>(number);
}

/// The taps along each axis, taken together.
struct Corner {
  std::vector<Value> indices;
  Value is_inside;
  Value weight;
};

Value grid_sample(const Call& c, int64_t rank) {
  const Value image = floating(c.self());
  Value grid = floating(c["grid"].value());
  require(c.self().dtype() == c["grid"].value().dtype(), "the input and grid differ in dtype");
  require(image.rank() == rank + 2 && grid.rank() == rank + 2,
          "the input and grid must have {} dimensions", rank + 2);
  const Shape points = replaced(trimmed(grid.shape(), 0, 1), 0, image.size(0));
  grid = conformed(grid, joined(points, {rank}));
  const auto mode = read_choice<Mode>(c, "interpolation_mode");

  std::vector<Corner> corners{{{coordinates(c.graph(), points, 0)}}};
  for (int64_t i = 0; i < rank; ++i) {
    require_sizes(c.graph(), at_least(image.size(i + 2), 1), "the input's height or width is 0");
    const GridAxis axis{size_value(c.graph(), grid.dtype(), image.size(i + 2)),
                        read_choice<Padding>(c, "padding_mode"), c["align_corners"].flag()};
    const std::vector<Tap> taps =
        axis.taps(reshape(slice(grid, rank + 1, rank - 1 - i, 1), points), mode);
    for (const Corner& corner : std::exchange(corners, {})) {
      for (const auto& [at, weight] : taps) {
        const Value is_inside = axis.contains(at);
        corners.push_back({joined(corner.indices, {select(is_inside, at, 0)}),
                           i == 0 ? is_inside : corner.is_inside & is_inside,
                           i == 0 ? weight : corner.weight * weight});
      }
    }
  }
  const Value pixels = channels_last(image, rank);
  Value total;
  for (const auto& [indices, is_inside, weight] : corners) {
    const Value term = select(insert_axis(is_inside, rank + 1), gather(pixels, indices), 0) *
                       insert_axis(weight, weight.rank());
    total = total ? total + term : term;
  }
  return channels_first(convert(total, c.self().dtype()), c.self());
}

}  // namespace

void define_grid_sampling(Library& library) {
  library.define("grid_sampler_2d", [](const Call& c) { return grid_sample(c, 2); });
  // PyTorch's kernel for volumes takes other steps, so this serves only ONNX.
  library.define("afterglow::grid_sampler_3d", [](const Call& c) { return grid_sample(c, 3); });
}

}  // namespace afterglow::aten

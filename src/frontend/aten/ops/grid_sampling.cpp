// torch.nn.functional.grid_sample for images. It takes the steps of PyTorch's CPU kernel, which
// decide what far, infinite and NaN coordinates give. PyTorch's decomposition takes others.
#include "frontend/aten/cubic.h"
#include "frontend/aten/dims.h"
#include "frontend/aten/promotion.h"

namespace afterglow::aten {
namespace {

// In the order of PyTorch's numbers.
enum class Mode : uint8_t { Bilinear, Nearest, Bicubic };
enum class Padding : uint8_t { Zeros, Border, Reflection };

/// A position that may lie outside the image, and how much it counts.
struct Tap {
  Value position;
  Value weight;
};

/// One spatial axis of the image.
struct Axis {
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

Value grid_sample(const Call& c) {
  const Value image = floating(c.self());
  Value grid = floating(c["grid"].value());
  require(c.self().dtype() == c["grid"].value().dtype(), "the input and grid differ in dtype");
  require(image.rank() == 4 && grid.rank() == 4, "the input and grid must have 4 dimensions");
  grid = conformed(grid, {image.size(0), grid.size(1), grid.size(2), 2});
  const auto mode = read_choice<Mode>(c, "interpolation_mode");
  const auto axis_of = [&](int64_t axis) {
    require_sizes(c.graph(), at_least(image.size(axis), 1), "the input's height or width is 0");
    return Axis{size_value(c.graph(), grid.dtype(), image.size(axis)),
                read_choice<Padding>(c, "padding_mode"), c["align_corners"].flag()};
  };
  const auto [down, across] = std::pair(axis_of(2), axis_of(3));
  const auto coordinate = [&](int64_t which) { return remove_axes(slice(grid, 3, which, 1), {3}); };
  const std::vector<Tap> columns = across.taps(coordinate(0), mode);

  const Value pixels = channels_last(image, 2);
  const Value batch = coordinates(c.graph(), trimmed(grid.shape(), 0, 1), 0);
  const auto index = [](const Axis& axis, Value at) { return select(axis.contains(at), at, 0); };
  Value total;
  for (const auto& [y, y_weight] : down.taps(coordinate(1), mode)) {
    for (const auto& [x, x_weight] : columns) {
      const Value pixel = gather(pixels, {batch, index(down, y), index(across, x)});
      const Value is_inside = insert_axis(down.contains(y) & across.contains(x), 3);
      const Value weight = y_weight * x_weight;
      const Value term = select(is_inside, pixel, 0) * insert_axis(weight, weight.rank());
      total = total ? total + term : term;
    }
  }
  return channels_first(convert(total, c.self().dtype()), c.self());
}

}  // namespace

void define_grid_sampling(Library& library) { library.define("grid_sampler_2d", grid_sample); }

}  // namespace afterglow::aten

// Regions of interest, as torchvision and Caffe2 have them.
#include <cmath>
#include <numbers>

#include "frontend/aten/dims.h"
#include "frontend/aten/indices.h"
#include "frontend/aten/promotion.h"

namespace afterglow::aten {
namespace {

constexpr double kRadiansPerDegree = std::numbers::pi / 180;

/// Rows of boxes, perhaps each after the number of its image.
class Regions {
 public:
  Regions(Value rows, DType dtype, int64_t fields) : rows_(convert(rows, dtype)) {
    require(rows.rank() == 2 && (rows.size(1) == fields || rows.size(1) == fields + 1),
            "expected rois with {} or {} columns, got shape {}", fields, fields + 1, rows.shape());
    first_ = rows.size(1).value() - fields;
  }

  /// Each is a column: [regions, 1].
  Value operator[](int64_t field) const { return slice(rows_, 1, first_ + field, 1); }
  Value images() const {
    return first_ == 0 ? full(rows_.graph(), {DType::I64, {rows_.size(0), 1}}, 0)
                       : convert((*this)[-1], DType::I64);
  }

 private:
  Value rows_;
  int64_t first_;
};

/// A rectangle in the feature map. Its own coordinates (top, left) are relative to (y, x), and turn
/// about that point.
struct Frame {
  Value y, x, top, left, height, width, cosine, sine;
};

Frame frame_of(const Call& c, const Regions& rois, bool rotated) {
  const bool aligned = c["aligned"].flag();
  const auto scaled = [&](int field) { return rois[field] * c["spatial_scale"].number(); };
  const auto placed = [&](int field) { return scaled(field) - (aligned ? 0.5 : 0.0); };
  const auto extent = [&](Value size) { return aligned ? size : maximum(size, 1); };
  const Value zero = scalar_like(rois[0], 0);
  if (!rotated) {
    return {placed(1),
            placed(0),
            zero,
            zero,
            extent(placed(3) - placed(1)),
            extent(placed(2) - placed(0)),
            zero + 1,
            zero};
  }
  const auto [height, width, angle] =
      std::tuple(extent(scaled(3)), extent(scaled(2)), rois[4] * kRadiansPerDegree);
  return {placed(1), placed(0), height * -0.5,         width * -0.5,
          height,    width,     map(Fn::Cos, {angle}), map(Fn::Sin, {angle})};
}

Value roi_align(const Call& c, bool rotated) {
  // Bounds the time that a wild box can take. A bin this large dwarfs any feature map.
  constexpr int kMostSamples = 4096;
  const std::string order = c.has("order") ? c["order"].text() : "NCHW";
  require(order == "NCHW" || order == "NHWC", "order must be NCHW or NHWC, not {}", order);
  require(c.self().rank() == 4, "the features must have 4 dimensions");
  const Value features = floating(order == "NCHW" ? channels_last(c.self(), 2) : c.self());
  const DType dtype = features.dtype();
  const Regions rois(c["rois"].value(), dtype, rotated ? 5 : 4);
  const Frame f = frame_of(c, rois, rotated);
  const int64_t rows = c[c.has("order") ? "pooled_h" : "pooled_height"].integer();
  const int64_t columns = c[c.has("order") ? "pooled_w" : "pooled_width"].integer();
  const int64_t ratio = c["sampling_ratio"].integer();
  require(rows > 0 && columns > 0, "the pooled size must be positive");

  // From here on, values are [region, bin].
  const Shape bins{rois[0].size(0), rows * columns};
  const Value bin = iota(c.graph(), bins[1]);
  const auto samples = [&](Value size) {
    return ratio > 0 ? scalar_like(size, ratio) : clamp(map(Fn::Ceil, {size}), 0, kMostSamples);
  };
  const auto [bin_height, bin_width] = std::pair(f.height / rows, f.width / columns);
  const auto [down, across] = std::pair(samples(bin_height), samples(bin_width));
  const auto [dy, dx] = std::pair(bin_height / maximum(down, 1), bin_width / maximum(across, 1));
  const Value top = f.top + convert(bin / columns, dtype) * bin_height + dy * 0.5;
  const Value left = f.left + convert(map(Fn::Rem, {bin, columns}), dtype) * bin_width + dx * 0.5;

  const auto table = [&](std::vector<Value> fields) {
    for (Value& field : fields) field = reshape(broadcast(field, bins), {numel(bins), 1});
    return concat(std::move(fields), 1);
  };
  const Value sums = c.graph().add(
      Op::SampleSum,
      {features, table({rois.images(), convert(down, DType::I64), convert(across, DType::I64)}),
       table({top * f.cosine - left * f.sine + f.y, left * f.cosine + top * f.sine + f.x,
              dy * f.cosine, dy * f.sine, -dx * f.sine, dx * f.cosine})});
  const Value means = convert(sums / table({maximum(down * across, 1)}), c.self().dtype());
  const Value result = reshape(means, {bins[0], rows, columns, features.size(3)});
  return order == "NCHW" ? move_axis(result, 3, 1) : result;
}

/// The decoded boxes along x or along y.
struct Interval {
  Value centre;
  Value size;
};

Argument::List bbox_transform(const Call& c) {
  const bool rotated = c["rotated"].flag();
  const int64_t fields = rotated ? 5 : 4;
  const Value deltas = floating(c["deltas"].value());
  const Value info = convert(c["im_info"].value(), deltas.dtype());
  const Regions rois(c["rois"].value(), deltas.dtype(), fields);
  const Argument::List& weights = c["weights"].list();
  require(deltas.rank() == 2 && deltas.size(0) == rois[0].size(0) && deltas.size(1) % fields == 0,
          "deltas of shape {} do not fit the rois", deltas.shape());
  require(info.rank() == 2 && info.size(1) == 3 && weights.size() == 4,
          "expected 3 columns of im_info and 4 weights");

  // From here on, values are [region, class].
  const auto delta = [&](int field) {
    return slice(deltas, 1, field, deltas.size(1) / fields, fields);
  };
  const auto of_image = [&](int field) {
    return gather(remove_axes(slice(info, 1, field, 1), {1}), {rois.images()});
  };
  const Value scale = of_image(2);
  const double one = c["legacy_plus_one"].flag() ? 1 : 0;
  const auto clipped = [&](Value position, int axis) {
    return maximum(minimum(position, floor(of_image(1 - axis) / scale + 0.5) - one), 0);
  };
  const auto decoded = [&](int axis) -> Interval {
    const auto [first, second] = std::pair(rois[axis] / scale, rois[axis + 2] / scale);
    const Value size = rotated ? second : second - first + one;
    const Value growth =
        minimum(delta(axis + 2) / weights[axis + 2].number(), std::log(1000.0 / 16));
    return {delta(axis) / weights[axis].number() * size + (rotated ? first : first + size * 0.5),
            exp(growth) * size};
  };

  std::vector<Value> box(fields);
  c.ignore({"angle_bound_on", "angle_bound_lo", "angle_bound_hi", "clip_angle_thresh"});
  if (rotated) box[4] = rois[4] + delta(4) / kRadiansPerDegree;
  if (rotated && c["angle_bound_on"].flag()) {
    const auto [low, high] =
        std::pair(c["angle_bound_lo"].integer(), c["angle_bound_hi"].integer());
    require(high > low && (high - low) % 180 == 0,
            "the angle's bounds must be a multiple of 180 apart");
    box[4] = select(box[4] < low, box[4] + (high - low),
                    select(box[4] > high, box[4] - (high - low), box[4]));
  }
  for (const int axis : {0, 1}) {
    const auto [centre, size] = decoded(axis);
    if (!rotated) {
      box[axis] = clipped(centre - size * 0.5, axis);
      box[axis + 2] = clipped(centre + size * 0.5 - one, axis);
      continue;
    }
    // Only boxes that are nearly upright are clipped.
    const Value upright = abs(box[4]) <= c["clip_angle_thresh"].number();
    const Value start = clipped(centre - (size - one) * 0.5, axis);
    const Value end = clipped(centre + (size - one) * 0.5, axis);
    box[axis] = select(upright, (start + end) * 0.5, centre);
    box[axis + 2] = select(upright, end - start + one, size);
  }
  for (int64_t field = 0; field < fields; ++field) {
    box[field] =
        insert_axis(field < 4 && c["apply_scale"].flag() ? box[field] * scale : box[field], 2);
  }
  const Value counts = scatter(Op::ScatterAdd, full(c.graph(), {DType::F32, {info.size(0)}}, 0),
                               {rois.images()}, scalar(c.graph(), DType::F32, 1));
  return {convert(reshape(concat(box, 2), deltas.shape()), c["deltas"].value().dtype()), counts};
}

}  // namespace

void define_detection(Library& library) {
  library.define("_caffe2::BatchPermutation", [](const Call& c) {
    const Value indices = index_tensor(c["indices"]);
    require(c.self().rank() > 0 && indices.shape() == Shape{c.self().size(0)},
            "expected one index for each row");
    return gather(c.self(), {indices});
  });
  library.define("_caffe2::RoIAlign", [](const Call& c) { return roi_align(c, false); });
  library.define_traced("torchvision::roi_align",
                        [](const Call& c) { return roi_align(c, false); });
  library.define("_caffe2::RoIAlignRotated", [](const Call& c) { return roi_align(c, true); });
  library.define("_caffe2::BBoxTransform", bbox_transform);
}

}  // namespace afterglow::aten

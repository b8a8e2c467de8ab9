// Sampling images, regions of interest, and suppressing boxes.
#include "frontend/aten/indices.h"
#include "frontend/onnx/operators.h"
#include "frontend/onnx/ops/products.h"

namespace afterglow::onnx {
namespace {

Value grid_sample(const Operation& op) {
  const std::string mode = op.choice("mode", {"linear", "bilinear", "nearest", "cubic", "bicubic"});
  const std::string padding = op.choice("padding_mode", {"zeros", "border", "reflection"});
  const std::map<std::string, int64_t> numbers{
      {"nearest", 1}, {"cubic", 2}, {"bicubic", 2}, {"border", 1}, {"reflection", 2}};
  const auto number = [&](const std::string& name) {
    return Expr(numbers.contains(name) ? numbers.at(name) : 0);
  };
  require<UnsupportedError>(op[0].rank() == 4 || op[0].rank() == 5,
                            "only images and volumes are sampled");
  require<UnsupportedError>(is_float(op[0].dtype()), "only floats are sampled");
  const Value x = widened(op[0]);
  return convert(op.apply(x.rank() == 4 ? "aten::grid_sampler_2d" : "afterglow::grid_sampler_3d",
                          {{"input", x},
                           {"grid", convert(op[1], x.dtype())},
                           {"interpolation_mode", number(mode)},
                           {"padding_mode", number(padding)},
                           {"align_corners", op.flag("align_corners")}}),
                 op[0].dtype());
}

Value affine_grid(Value theta, const Operation& op) {
  const Shape sizes = op.folder().shape(op[1]);
  const int64_t rank = std::ssize(sizes) - 2;
  require(rank == 2 || rank == 3, "the size must have 4 or 5 elements");
  theta = op.broadcaster().with_shape(theta, {sizes[0], rank, rank + 1});
  const Shape image = trimmed(sizes, 2, 0);
  std::vector<Value> columns;  // x, y, perhaps z, and 1
  for (int64_t axis = rank - 1; axis >= 0; --axis) {
    const Value position = convert(coordinates(op.graph(), image, axis), theta.dtype());
    const auto number = [&](const Expr& size) {
      return size_value(op.graph(), theta.dtype(), size);
    };
    columns.push_back(op.flag("align_corners") ? position * 2 / number(max(image[axis] - 1, 1)) - 1
                                               : (position * 2 + 1) / number(image[axis]) - 1);
  }
  columns.push_back(scalar_like(theta, 1));
  for (Value& column : columns) column = reshape(broadcast(column, image), {numel(image), 1});
  return reshape(product(op, concat(columns, 1), swap_axes(theta, 1, 2)),
                 joined(joined({sizes[0]}, image), {rank}));
}

Value roi_align(const Operation& op) {
  op.choice("mode", {"avg"});
  const bool is_aligned =
      op.opset() >= 16 && op.choice("coordinate_transformation_mode",
                                    {"half_pixel", "output_half_pixel"}) == "half_pixel";
  const Value boxes = op.broadcaster().with_size(widened(op.of_rank(1, 2)), 1, 4);
  const Value images = convert(op.broadcaster().with_shape(op[2], {boxes.size(0)}), boxes.dtype());
  return op.apply("torchvision::roi_align",
                  {{"input", op[0]},
                   {"rois", concat({insert_axis(images, 1), boxes}, 1)},
                   {"spatial_scale", op.number("spatial_scale", 1)},
                   {"pooled_height", Expr(op.count("output_height", 1))},
                   {"pooled_width", Expr(op.count("output_width", 1))},
                   {"sampling_ratio", Expr(op.integer("sampling_ratio", 0))},
                   {"aligned", is_aligned}});
}

/// As the lower and then the upper corner.
Value corners_of(const Operation& op, Value boxes) {
  const auto [first, second] = std::pair(slice(boxes, 1, 0, 2), slice(boxes, 1, 2, 2));
  if (op.flag("center_point_box")) return concat({first - second / 2, first + second / 2}, 1);
  return concat({minimum(first, second), maximum(first, second)}, 1);
}

Value suppressed(const Operation& op) {
  Graph& graph = op.graph();
  const Value scores = floating(op.of_rank(1, 3));
  const Value boxes =
      op.broadcaster().with_shape(floating(op[0]), {scores.size(0), scores.size(2), 4});
  const Value most = op.optional(2) ? op.single(2) : scalar(graph, DType::I64, 0);
  Value passes = broadcast(most > 0, scores.shape());
  if (op.optional(4)) passes = passes & (scores > op.single(4));
  const std::vector<Value> place = aten::nonzero_coordinates(passes);
  const Value groups = place[0] * size_value(graph, DType::I64, scores.size(1)) + place[1];
  const Value by_score = op.apply(
      "afterglow::batched_nms", {{"boxes", corners_of(op, gather(boxes, {place[0], place[2]}))},
                                 {"scores", gather(scores, place)},
                                 {"idxs", groups},
                                 {"iou_threshold", op.optional(3) ? op.fixed(3).to_double() : 0.0},
                                 {"keeps_coordinates", true},
                                 {"most_per_class", most}});
  // The sort is stable, so each class keeps its order.
  const Value kept = gather(by_score, {along_axis(Op::ArgSort, gather(groups, {by_score}), 0)});
  const Value chosen = insert_axis(kept, 1);
  return concat(
      {gather(place[0], {chosen}), gather(place[1], {chosen}), gather(place[2], {chosen})}, 1);
}

}  // namespace

void define_detection(Operators& operators) {
  operators.define("GridSample com.microsoft::GridSample", grid_sample);
  operators.define("AffineGrid", on_floats(affine_grid));
  operators.define("RoiAlign", roi_align);
  operators.define("NonMaxSuppression", suppressed);
}

}  // namespace afterglow::onnx

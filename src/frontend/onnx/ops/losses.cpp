#include "frontend/onnx/operators.h"

namespace afterglow::onnx {
namespace {

/// Of the labels in input 1, under logarithms of probabilities along axis 1.
Value negative_log_likelihood(const Operation& op, Value logarithms) {
  require(logarithms.rank() >= 2, "the input must have a batch and classes");
  Shape shape = logarithms.shape();
  shape.erase(shape.begin() + 1);
  const Value labels = convert(op.broadcaster().with_shape(op[1], shape), DType::I64);
  const Value counts = op.has("ignore_index") ? not_equal(labels, op.integer("ignore_index"))
                                              : full(op.graph(), {DType::Bool, shape}, true);
  const Value classes = select(counts, labels, 0);
  const Value picked = op.apply(
      "aten::gather", {{"self", logarithms}, {"dim", Expr(1)}, {"index", insert_axis(classes, 1)}});
  const Value weights = select(
      counts,
      op.optional(2) ? gather(floating(op.of_rank(2, 1)), {classes}) : scalar_like(picked, 1), 0);
  const Value losses = select(counts, -reshape(picked, shape) * weights, 0);

  const std::string reduction = op.choice("reduction", {"mean", "sum", "none"});
  const auto total = [](Value x) { return reshape(sum(x, axis_range(0, x.rank())), {}); };
  if (reduction == "none") return convert(losses, op[0].dtype());
  return convert(reduction == "sum" ? total(losses) : total(losses) / total(weights),
                 op[0].dtype());
}

}  // namespace

void define_losses(Operators& operators) {
  operators.define("NegativeLogLikelihoodLoss", [](const Operation& op) {
    return negative_log_likelihood(op, floating(op[0]));
  });
  operators.define("SoftmaxCrossEntropyLoss", [](const Operation& op) {
    const Value logarithms =
        op.apply("aten::log_softmax", {{"self", floating(op[0])}, {"dim", Expr(1)}});
    return Results{negative_log_likelihood(op, logarithms), convert(logarithms, op[0].dtype())};
  });
}

}  // namespace afterglow::onnx

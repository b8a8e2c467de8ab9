#include <algorithm>
#include <cmath>

#include "graph/builders.h"
#include "graph/products.h"
#include "passes/passes.h"
#include "passes/rules.h"

namespace afterglow::passes {

using namespace graph;

namespace {

bool holds_levels(Value x) {
  x = below_views(x);
  if (x.is(Fn::Sub)) x = below_views(x.operand(0));
  return x.is(Op::Convert) && is_byte(x.operand(0).dtype());
}

/// A convolution or matmul with a fixed weight, and with no other user that would keep it alive. If
/// it were scaled, a narrow weight could not stay so, and sums of levels would not be exact.
bool is_weighted(Value x) {
  return (x.is(Op::Conv) || x.is(Op::MatMul)) && x->uses == 1 && is_float(x.dtype()) &&
         x.operand(1)->known != Known::WhenCalled && !is_widened(x.operand(1)) &&
         !holds_levels(x.operand(0));
}

/// Whether `node` is `fn(x, c)` for a fixed `c` that varies along the last axis at most, and is
/// finite as far as can be told.
bool is_per_channel(Value node, Fn fn) {
  if (!node.is(fn) || node.shape() != node.operand(0).shape()) return false;
  const Value c = node.operand(1);
  if (c->known == Known::WhenCalled || (c.rank() > 0 && numel(c.shape()) != c.size(-1))) {
    return false;
  }
  return !c.is(Op::Constant) ||
         std::ranges::all_of(c->data.values<double>(), [](double v) { return std::isfinite(v); });
}

bool is_biased(Value x) {
  return x.is(Fn::Add) && x->uses == 1 && is_weighted(x.operand(0)) && is_per_channel(x, Fn::Add);
}

Value with_scaled_weight(Value product, Value scale) {
  const Value weight = product.operand(1);
  if (product.is(Op::Conv)) {
    scale = reshape(scale, replaced(Shape(weight.rank(), 1), 0, numel(scale.shape())));
  }
  product.graph().set_origin(product->origin);
  return with_operands(product, {product.operand(0), weight * scale});
}

/// The bias that `x` adds to a convolution or matmul, if any, and that product.
struct Affine {
  Value product;
  Value bias;
};

std::optional<Affine> as_affine(Value x) {
  if (is_weighted(x)) return Affine{x, {}};
  if (is_biased(x)) return Affine{x.operand(0), x.operand(1)};
  return std::nullopt;
}

/// (w x + b) * s + t becomes (w s) x + (b s + t).
Value fold_into_product(Value node) {
  if (!node.is(Fn::Add)) return {};
  const Value scaled = node.operand(0);
  if (!scaled.is(Fn::Mul) || scaled->uses != 1) return {};
  const std::optional<Affine> affine = as_affine(scaled.operand(0));
  if (!affine || !is_per_channel(scaled, Fn::Mul) || !is_per_channel(node, Fn::Add)) return {};
  const Value scale = scaled.operand(1);
  const Value shift = node.operand(1);
  const Value product = with_scaled_weight(affine->product, scale);
  node.graph().set_origin(node->origin);
  return product + (affine->bias ? affine->bias * scale + shift : shift);
}

}  // namespace

void fold_batch_norms(Graph& graph) { graph.rewrite(fold_into_product); }

}  // namespace afterglow::passes

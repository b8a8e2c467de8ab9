// softmax(scale * q k' + bias) v, written out with matmuls, becomes one primitive.
#include "graph/attention.h"

#include <cmath>
#include <limits>

#include "graph/builders.h"
#include "passes/passes.h"
#include "passes/rules.h"

namespace afterglow::passes {
namespace {

using namespace graph;

/// Whether reshaping `from` to `to` regroups only the batch axes.
bool keeps_matrices(const Shape& from, const Shape& to) {
  return from.size() >= 2 && to.size() >= 2 &&
         trimmed(from, std::ssize(from) - 2, 0) == trimmed(to, std::ssize(to) - 2, 0);
}

/// Goes down the chain from a softmax's input to a product. Nothing else may use any of it.
class Scores {
 public:
  explicit Scores(Value top) : shape_(top.shape()), at_(top) {
    while (at_->uses == 1 && (take_reshape() || take_bias() || take_cap() || take_scale()))
      continue;
  }

  bool end_in_product() const { return at_.is(Op::MatMul) && at_->uses == 1; }
  Value product() const { return at_; }

  Value scale() const {
    const Value one = scalar_like(at_, 1);
    return scaling_ ? map(scaling_->attributes.fn, {one, reshape(scaling_.operand(1), {})}) : one;
  }

  /// Null if there is none.
  Value bias() const { return bias_; }
  Value cap() const { return cap_ ? reshape(cap_, {}) : Value(); }

 private:
  bool take_reshape() {
    if (!at_.is(Op::Reshape) || !keeps_matrices(at_.shape(), at_.operand(0).shape())) return false;
    at_ = at_.operand(0);
    return true;
  }

  /// Only one, since adding two to each other first would round them otherwise.
  bool take_bias() {
    if (!at_.is(Fn::Add) || scaling_ || bias_ || cap_ || at_.shape() != shape_) return false;
    if (at_.operand(0).shape() != shape_) return false;
    bias_ = at_.operand(1);
    at_ = at_.operand(0);
    return true;
  }

  /// tanh(x / cap) * cap
  bool take_cap() {
    if (!at_.is(Fn::Mul) || scaling_ || cap_ || !at_.operand(0).is(Fn::Tanh)) return false;
    const Value quotient = at_.operand(0).operand(0);
    if (!quotient.is(Fn::Div) || quotient->uses != 1 || at_.operand(0)->uses != 1) return false;
    const std::optional<Scalar> cap = as_scalar(at_.operand(1));
    const std::optional<Scalar> divisor = as_scalar(quotient.operand(1));
    if (!cap || !divisor || cap->to_double() != divisor->to_double() || cap->to_double() == 0 ||
        quotient.operand(0).shape() != at_.shape())
      return false;
    cap_ = at_.operand(1);
    at_ = quotient.operand(0);
    return true;
  }

  /// Only one, and by a factor that is far from overflowing.
  bool take_scale() {
    if ((!at_.is(Fn::Mul) && !at_.is(Fn::Div)) || scaling_) return false;
    const std::optional<Scalar> factor = as_scalar(at_.operand(1));
    if (!factor || !std::isnormal(static_cast<float>(1 / factor->to_double()))) return false;
    if (at_.operand(0).shape() != at_.shape()) return false;
    scaling_ = at_;
    at_ = at_.operand(0);
    return true;
  }

  Shape shape_;
  Value at_;
  Value scaling_;
  Value bias_;
  Value cap_;
};

Value match(Value node) {
  if (!node.is(Op::MatMul)) return {};
  Value weights = node.operand(0);
  while (weights.is(Op::Reshape) && weights->uses == 1 &&
         keeps_matrices(weights.shape(), weights.operand(0).shape())) {
    weights = weights.operand(0);
  }
  if (!weights.is(Op::Softmax) || weights->uses != 1) return {};
  return as_attention(node, weights, std::numeric_limits<double>::quiet_NaN());
}

}  // namespace

Value as_attention(Value node, Value weights, double masked) {
  if (node->known != Known::WhenCalled ||
      trimmed(node.operand(0).shape(), 0, 2) != trimmed(node.shape(), 0, 2))
    return {};
  const Scores scores(weights.operand(0));
  if (!scores.end_in_product()) return {};

  const Shape batch = trimmed(weights.shape(), 0, 2);
  const auto batched = [&](Value product, size_t position) {
    const Value x = product.operand(position);
    const Shape matrix{x.size(-2), x.size(-1)};
    return reshape(broadcast(x, joined(trimmed(product.shape(), 0, 2), matrix)),
                   joined(batch, matrix));
  };
  Attention attention{.query = batched(scores.product(), 0),
                      .key = transposed(batched(scores.product(), 1)),
                      .value = batched(node, 1),
                      .scale = scores.scale(),
                      .masked = scalar_like(node, masked),
                      .cap = scores.cap()};
  if (const Value bias = scores.bias())
    attention.bias = transposed(with_rank(bias, weights.rank()));
  return reshape(attention.add(), node.shape());
}

void match_attention(Graph& graph) { graph.rewrite(match); }

}  // namespace afterglow::passes

// A mask that compares a key's position with a number for each query is a range. Any other stays a
// bias, and the range around its visible keys is worked out from it, once for all layers.
#include <algorithm>
#include <cfloat>

#include "graph/attention.h"
#include "graph/builders.h"
#include "passes/elements.h"
#include "passes/passes.h"
#include "target/tuning.h"

namespace afterglow::passes {
namespace {

using namespace graph;

bool holds(const Element& element, double number) {
  const std::optional<Scalar> own = as_scalar(element.below_views().node);
  return own && own->to_double() == number;
}

/// The first of some i64 that count up by 1.
std::optional<Expr> start_of_count(Value x) {
  if (x.is(Op::Iota)) return x->attributes.starts[0];
  if (!is_small_constant(x) || x.dtype() != DType::I64 || x->data.numel() == 0) return std::nullopt;
  const std::vector<int64_t> numbers = x->data.values<int64_t>();
  const bool counts = std::abs(numbers[0]) < INT32_MAX &&
                      numbers == axis_range(numbers[0], numbers[0] + std::ssize(numbers));
  return counts ? std::optional<Expr>(numbers[0]) : std::nullopt;
}

/// Takes a bias apart into sums of terms, and masks into conjunctions.
class RangeFinder {
 public:
  explicit RangeFinder(const Attention& given) : result_(given), grid_(given.bias.shape()) {
    result_.bias = rest_of_bias({given.bias, grid_.counters()});
  }

  /// Nothing unless it has found a limit, and could put the rest together again.
  std::optional<Attention> result() const {
    return (result_.first || result_.end) && is_whole_ ? std::optional(result_) : std::nullopt;
  }

 private:
  Value kept(Element x) {
    Value found = grid_.laid_out(x);
    while (is_view(x.node)) {
      x = x.operand(0);
      if (const Value deeper = grid_.laid_out(x)) found = deeper;
    }
    is_whole_ = is_whole_ && found;
    return found;
  }

  static Value either(Fn fn, Value a, Value b) {
    if (a && b) return map(fn, {a, b});
    return a ? a : b;
  }

  Value rest_of_bias(const Element& given, int depth = 0) {
    const Element x = given.below_views();
    if (x.node.is(Fn::Add) && depth == 0) {
      const Value left = rest_of_bias(x.operand(0), 1);
      return either(Fn::Add, left, rest_of_bias(x.operand(1), 1));
    }
    if (holds(x, 0)) return {};
    const Scalar hidden = Scalar::lowest(x.node.dtype());
    if (!x.node.is(Fn::Select) || !holds(x.operand(1), 0) ||
        !holds(x.operand(2), hidden.to_double()))
      return kept(given);
    const Value rest = rest_of_mask(x.operand(0), 0);
    return rest ? select(rest, scalar_like(x.node, 0), hidden) : Value();
  }

  Value rest_of_mask(const Element& given, int depth) {
    constexpr int kMostDepth = 6;
    const Element x = given.below_views();
    if (x.node.is(Fn::And) && depth < kMostDepth) {
      const Value left = rest_of_mask(x.operand(0), depth + 1);
      return either(Fn::And, left, rest_of_mask(x.operand(1), depth + 1));
    }
    const bool compares = x.node.is(Fn::Lt) || x.node.is(Fn::Le);
    return holds(x, 1) || (compares && (take_limit(x, 0) || take_limit(x, 1))) ? Value()
                                                                               : kept(given);
  }

  /// Of a comparison whose operand `side` may be the key's position.
  bool take_limit(const Element& comparison, size_t side) {
    const int64_t key_axis = std::ssize(grid_.counters()) - 2;
    const Expr& key = grid_.counters()[key_axis];
    const Element position = comparison.operand(side).below_views();
    const std::optional<Expr> start = start_of_count(position.node);
    if (!start || key == 0) return false;
    const Expr offset = *start + flatten(position.index, position.node.shape()) - key;
    if (std::ranges::any_of(grid_.counters(),
                            [&](const Expr& i) { return i != 0 && offset.mentions(i); }))
      return false;
    const Value other = grid_.laid_out(comparison.operand(1 - side).below_views());
    if (!other || other.size(key_axis) != 1) return false;

    // key < n ends at n, and key <= n after it. n <= key begins at n, and n < key after it.
    const bool is_after = comparison.node.is(Fn::Le) == (side == 0);
    const Value bounded =
        clamp(remove_axes(other, {key_axis}), -Range::kInfinity, Range::kInfinity);
    const Value limit =
        bounded + size_value(other.graph(), DType::I64, (is_after ? 1 : 0) - offset);
    if (side == 0) {
      result_.end = either(Fn::Min, result_.end, limit);
    } else {
      result_.first = either(Fn::Max, result_.first, limit);
    }
    return true;
  }

  Attention result_;
  Grid grid_;
  bool is_whole_ = true;
};

/// Models also hide keys by the lowest finite number. A query that sees none keeps them all, since
/// it may then take their mean.
Attention with_range_of_bias(Attention given) {
  const Value bias = given.bias;
  const int64_t axis = bias.rank() - 2;
  const Value keys = size_value(bias.graph(), DType::I64, bias.size(axis));
  const Value position = coordinates(bias.graph(), bias.shape(), axis);
  const Value is_hidden = bias <= (bias.dtype() == DType::F32 ? -FLT_MAX : -DBL_MAX);
  const auto fold = [&](Op op, Value x) { return remove_axes(reduce(op, x, {axis}), {axis}); };
  const Value end = fold(Op::ReduceMax, select(is_hidden, 0, position + 1));
  given.first = select(end > 0, fold(Op::ReduceMin, select(is_hidden, keys, position)), 0);
  given.end = select(end > 0, end, keys);
  return given;
}

Value with_range(Value node) {
  if (!node.is(Op::Attention)) return {};
  const auto given = Attention::of(node);
  const Expr& keys = given.key.size(-2);
  if (!given.bias || given.bias.rank() == 0 || given.first || given.end ||
      given.bias.size(-2) != keys)
    return {};
  if (const std::optional<Attention> ranged = RangeFinder(given).result()) return ranged->add();
  // A bias that each head has for itself is no mask, and reading it again would cost too much.
  const bool is_shared = trimmed(given.bias.shape(), 0, 2) != trimmed(node.shape(), 0, 2);
  return is_shared && !always_le(keys, tuning::kFewKeys) ? with_range_of_bias(given).add()
                                                         : Value();
}

}  // namespace

void find_attention_ranges(Graph& graph) {
  graph.rewrite(with_range);
  graph.erase_unused();
}

}  // namespace afterglow::passes

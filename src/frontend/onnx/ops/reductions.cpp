// Reductions, scans and sorting.
#include "frontend/onnx/operators.h"
#include "graph/control_flow.h"

namespace afterglow::onnx {
namespace {

/// Keeps the reduced axes. There may be none, and then each element is a set of its own.
using Reducer = std::function<Value(const Operation&, Value x, const Ints& axes)>;

Definition reduction(Reducer reducer) {
  return [reducer = std::move(reducer)](const Operation& op) {
    Ints axes = wrap_axes(op.fixed_integers("axes", 1).value_or(Ints()), op[0].rank());
    if (!op.flag("noop_with_empty_axes") && axes.empty()) axes = axis_range(0, op[0].rank());
    const Value y = convert(reducer(op, widened(op[0]), axes), op[0].dtype());
    return op.flag("keepdims", true) ? y : remove_axes(y, axes);
  };
}

Definition reduction(Op primitive) {
  return reduction([primitive](const Operation&, Value x, const Ints& axes) {
    return reduce(primitive, x, axes);
  });
}

Value as_float(Value x) { return is_float(x.dtype()) ? x : convert(x, DType::F64); }

/// ONNX leaves the mean of nothing open. ONNX Runtime's is 0, as exported embedding bags need.
Value mean_or_zero(Value x, const Ints& axes) {
  if (!is_float(x.dtype())) x = convert(x, DType::I64);
  const Expr count = max(numel(pick(x.shape(), axes)), 1);
  return sum(x, axes) / size_value(x.graph(), x.dtype(), count);
}

Value log_sum_exp(const Operation& op, Value x, const Ints& axes) {
  if (axes.empty()) return x;
  return op.apply("aten::logsumexp",
                  {{"self", as_float(x)}, {"dim", list_of(axes)}, {"keepdim", true}});
}

Definition position_of(const char* name) {
  return [name](const Operation& op) {
    const int64_t axis = op.axis(op[0].rank(), 0);
    const bool takes_last = op.flag("select_last_index");
    const Value first = op.apply(name, {{"self", takes_last ? flipped(op, op[0], axis) : op[0]},
                                        {"dim", Expr(axis)},
                                        {"keepdim", op.flag("keepdims", true)}});
    return takes_last ? size_value(op.graph(), DType::I64, op[0].size(axis) - 1) - first : first;
  };
}

Definition running(const char* name, int identity) {
  return [=](const Operation& op) {
    const int64_t axis = wrap_axis(op.fixed(1).to_int(), op[0].rank());
    const auto directed = [&](Value x) { return op.flag("reverse") ? flipped(op, x, axis) : x; };
    Value x = directed(op[0]);
    if (op.flag("exclusive")) {
      const Shape none(x.rank());
      x = slice(pad(x, replaced(none, axis, 1), none, identity), axis, 0, x.size(axis));
    }
    return directed(op.apply(name, {{"self", x}, {"dim", Expr(axis)}, {"dtype", x.dtype()}}));
  };
}

Value running_log_sum_exp(Value x, const Operation& op) {
  const int64_t axis = op.axis(x.rank(), 0);
  if (numel(x.shape()) == 0) return x;
  const Value rows = move_axis(x, axis, 0);
  LoopBuilder loop(op.graph(), rows.size(0));
  const Value row = slice(rows, 0, loop.counter(), 1);
  const Value total = loop.carry(full(op.graph(), row.type(), Scalar::lowest(x.dtype())));
  const auto [high, low] = std::pair(maximum(total, row), minimum(total, row));
  const Value next = select(equal(abs(high), Scalar::highest(x.dtype())), high,
                            high + map(Fn::Log1p, {exp(low - high)}));
  loop.set_next(total, next);
  loop.collect(remove_axes(next, {0}), loop.counter());
  return move_axis(loop.finish().back(), 0, axis);
}

Results top(const Operation& op) {
  op.ignore({"sorted"});  // it always is
  const std::vector<Value> both =
      op.call("aten::topk", {{"self", op[0]},
                             {"k", op.has("k") ? op.integer("k") : op.size(1)},
                             {"dim", Expr(op.axis(op[0].rank(), -1))},
                             {"largest", op.flag("largest", true)}})
          .values();
  return {both.begin(), both.end()};
}

}  // namespace

void define_reductions(Operators& operators) {
  const auto define = [&](const char* type, Value (*body)(Value, const Ints&)) {
    operators.define(type, reduction([body](const Operation&, Value x, const Ints& axes) {
                       return body(x, axes);
                     }));
  };
  operators.define("ReduceSum", reduction(Op::ReduceSum));
  operators.define("ReduceProd", reduction(Op::ReduceProd));
  operators.define("ReduceMax", reduction(Op::ReduceMax));
  operators.define("ReduceMin", reduction(Op::ReduceMin));
  operators.define("ReduceLogSumExp", reduction(log_sum_exp));
  define("ReduceMean", mean_or_zero);
  define("ReduceL1", [](Value x, const Ints& axes) { return sum(abs(x), axes); });
  define("ReduceL2",
         [](Value x, const Ints& axes) { return sqrt(sum(as_float(x) * as_float(x), axes)); });
  define("ReduceSumSquare", [](Value x, const Ints& axes) { return sum(x * x, axes); });
  define("ReduceLogSum", [](Value x, const Ints& axes) { return log(as_float(sum(x, axes))); });

  operators.define("ArgMax", position_of("aten::argmax"));
  operators.define("ArgMin", position_of("aten::argmin"));
  operators.define("CumSum", running("aten::cumsum", 0));
  operators.define("CumProd", running("aten::cumprod", 1));
  operators.define("LogCumSumExp", on_floats(running_log_sum_exp));
  operators.define("TopK", top);
}

}  // namespace afterglow::onnx

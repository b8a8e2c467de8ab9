// Matrix products.
#include "frontend/onnx/ops/products.h"

#include "frontend/onnx/operators.h"
#include "graph/attention.h"

namespace afterglow::onnx {
namespace {

Value transposed_if(bool is_transposed, Value x) {
  return is_transposed && x.rank() > 1 ? transposed(x) : x;
}

Value scaled(Value x, double factor) {
  if (factor == 1) return x;
  return is_float(x.dtype()) ? x * factor : convert(convert(x, DType::F64) * factor, x.dtype());
}

Value gemm(const Operation& op) {
  Value y = scaled(product(op, transposed_if(op.flag("transA"), op[0]),
                           transposed_if(op.flag("transB"), op.of_rank(1, 2))),
                   op.number("alpha", 1));
  const double beta = op.number("beta", 1);
  if (op.optional(2) && beta != 0)
    y = y + scaled(op.broadcaster().fitted(widened(op[2]), y.shape()), beta);
  return convert(y, op[0].dtype());
}

Value fused_matmul(const Operation& op) {
  const auto operand = [&](size_t position, const char* batch, const char* matrix) {
    const Value x = op[position];
    return transposed_if(op.flag(matrix),
                         op.flag(batch) && x.rank() > 2 ? move_axis(x, 0, x.rank() - 2) : x);
  };
  const Value y =
      product(op, operand(0, "transBatchA", "transA"), operand(1, "transBatchB", "transB"));
  return convert(scaled(y, op.number("alpha", 1)), op[0].dtype());
}

Value grouped_matmul(const Operation& op) {
  const Value x = op.of_rank(0, 2);
  const Value choices = op.broadcaster().with_size(op.of_rank(2, 2), 0, x.size(0));
  const Value weights =
      gather(transposed_if(op.flag("transB"), widened(op.of_rank(1, 3))), {choices});
  const Value y =
      remove_axes(product(op, insert_axis(insert_axis(widened(x), 1), 1), weights), {2});
  return convert(op.optional(3) ? y + gather(widened(op.of_rank(3, 2)), {choices}) : y, x.dtype());
}

}  // namespace

Value product(const Operation& op, Value a, Value b) {
  require(a.rank() > 0 && b.rank() > 0, "both inputs need at least 1 dimension");
  Broadcaster& broadcaster = op.broadcaster();
  const int64_t inner = std::max<int64_t>(b.rank() - 2, 0);
  require(!never_holds(same(a.size(-1), b.size(inner))), "shapes {} and {} cannot be multiplied",
          a.shape(), b.shape());
  const Expr depth = broadcaster.same_size(a.size(-1), b.size(inner));
  a = broadcaster.with_size(a, a.rank() - 1, depth);
  b = broadcaster.with_size(b, inner, depth);
  if (a.rank() > 2 && b.rank() > 2) {
    const Shape batch =
        broadcaster.common_shape(trimmed(a.shape(), 0, 2), trimmed(b.shape(), 0, 2));
    for (Value* x : {&a, &b})
      *x = broadcaster.fitted(*x, joined(batch, {x->size(-2), x->size(-1)}));
  }
  return op.apply("aten::matmul", {{"self", widened(a)}, {"other", widened(b)}});
}

void define_products(Operators& operators) {
  operators.define("MatMul", [](const Operation& op) {
    return convert(product(op, op[0], op[1]), op[0].dtype());
  });
  operators.define("Gemm", gemm);
  operators.define("GroupedMatMul", grouped_matmul);
  operators.define("com.microsoft::FusedMatMul", fused_matmul);
}

}  // namespace afterglow::onnx

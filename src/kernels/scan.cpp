#include "kernels/generators.h"
#include "kernels/iteration.h"
#include "loops/math.h"

namespace afterglow::kernels {

using loops::Builder;

void emit_scan(Emitter& e) {
  Builder& b = e.builder();
  const graph::Value node = e.anchor();
  const Fn fn = graph::combiner(node->op);
  const DType wide = is_float(node.dtype()) ? DType::F64 : node.dtype();  // as in PyTorch
  parallel_for_each(
      b, trimmed(node.shape(), 0, 1), node.size(-1) * b.target().lanes(), [&](const Index& row) {
        const loops::Variable total = b.variable(loops::identity(b, fn, {wide}));
        b.loop(node.size(-1), [&](const Expr& i) {
          b.poll(1, node.size(-1));
          const Index at = joined(row, {i});
          b.assign(total,
                   b.apply(fn, {b.read(total), b.convert(e.element(node.operand(0), at), wide)}));
          e.finish(at, b.convert(b.read(total), node.dtype()));
        });
      });
  e.describe(std::string(to_string(node->op)));
}

}  // namespace afterglow::kernels

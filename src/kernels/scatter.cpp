#include "kernels/generators.h"
#include "kernels/iteration.h"
#include "loops/math.h"

namespace afterglow::kernels {

using loops::Builder;
using loops::Pointer;
using loops::Value;

// One task, because any two updates may meet and the later must win.
void emit_scatter(Emitter& e) {
  Builder& b = e.builder();
  const graph::Value node = e.anchor();
  const Shape& shape = node.shape();
  const std::vector<graph::Value> indices = trimmed(node->operands, 2, 0);
  const Shape rest = trimmed(shape, std::ssize(indices), 0);
  const Pointer staged = b.scratch(node.dtype(), numel(shape));
  const auto for_each_element = [&](const Shape& part,
                                    const std::function<void(const Index&, const Mask&)>& body) {
    if (part.empty()) {
      body({}, {});
      return;
    }
    for_each_index(b, trimmed(part, 0, 1), [&](const Index& row) {
      for_each_vector(b, part.back(), b.target().lanes(),
                      [&](const Lanes& lanes) { body(joined(row, {lanes.position}), lanes.mask); });
    });
  };

  b.tasks(1, [&](const Expr&) {
    for_each_element(shape, [&](const Index& at, const Mask& mask) {
      b.store(staged, flatten(at, shape), e.element(node.operand(0), at, mask), mask);
    });
    for_each_index(b, indices[0].shape(), [&](const Index& position) {
      b.poll(numel(rest) + 1, numel(node.operand(1).shape()));
      Index chosen;
      for (const graph::Value index : indices) {
        chosen.push_back(e.checked_index(node, e.element(index, position), shape[chosen.size()]));
      }
      for_each_element(rest, [&](const Index& inner, const Mask& mask) {
        const Expr at = flatten(joined(chosen, inner), shape);
        const Value update = e.element(node.operand(1), joined(position, inner), mask);
        b.store(staged, at,
                node.is(graph::Op::Scatter)
                    ? update
                    : b.apply(graph::combiner(node->op), {b.load(staged, at, mask), update}),
                mask);
      });
    });
    for_each_element(shape, [&](const Index& at, const Mask& mask) {
      e.finish(at, b.load(staged, flatten(at, shape), mask), mask);
    });
  });
  e.describe(std::string(to_string(node->op)));
}

}  // namespace afterglow::kernels

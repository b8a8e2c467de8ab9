#include "graph/updates.h"
#include "kernels/generators.h"
#include "kernels/iteration.h"
#include "loops/math.h"

namespace afterglow::kernels {

using loops::Builder;
using loops::Value;

// One task, because any two updates may meet and the later must win. Empty updates check no index.
void emit_scatter(Emitter& e) {
  Builder& b = e.builder();
  const graph::Value node = e.anchor();
  const graph::Attributes window = window_of(node);
  const Ints order = indexed_first(window);
  const std::vector<graph::Value> indices = trimmed(node->operands, 2, 0);
  const Shape rest = trimmed(pick(window.shape, order), std::ssize(indices), 0);
  const auto for_each_of_rest = [&](const std::function<void(const Index&, const Mask&)>& body) {
    if (rest.empty()) {
      body({}, {});
      return;
    }
    for_each_index(b, trimmed(rest, 0, 1), [&](const Index& row) {
      for_each_vector(b, rest.back(), b.target().lanes(),
                      [&](const Lanes& lanes) { body(joined(row, {lanes.position}), lanes.mask); });
    });
  };

  b.tasks(min(numel(rest), 1), [&](const Expr&) {
    for_each_index(b, indices[0].shape(), [&](const Index& position) {
      b.poll(numel(rest) + 1, numel(node.operand(1).shape()));
      Index chosen;
      for (const graph::Value index : indices) {
        const Expr& size = window.shape[order[chosen.size()]];
        chosen.push_back(e.checked_index(node, e.element(index, position), size));
      }
      for_each_of_rest([&](const Index& inner, const Mask& mask) {
        const Index place = pick(joined(chosen, inner), inverse_permutation(order));
        const Expr at = flatten(index_in_whole(window, place), node.shape());
        Value update = e.element(node.operand(1), joined(position, inner), mask);
        if (!node.is(graph::Op::Scatter))
          update = b.apply(graph::combiner(node->op), {b.load(e.result(), at, mask), update});
        b.store(e.result(), at, update, mask);
      });
    });
  });
  e.describe(std::string(to_string(node->op)));
}

}  // namespace afterglow::kernels

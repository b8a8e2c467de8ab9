#include "frontend/onnx/ops/bodies.h"

#include <algorithm>

#include "graph/control_flow.h"

namespace afterglow::onnx {

std::vector<Value> tensors_in(std::span<const Item> items) {
  std::vector<Value> tensors;
  for (const Item& item : items) {
    require<VaryingError>(static_cast<bool>(item.tensor),
                          "a sequence's length has to be known, and here the data decides it");
    tensors.push_back(item.tensor);
  }
  return tensors;
}

bool is_data(const Operation& op, Value x) {
  return x->known == Known::WhenCalled && !op.folder().constant(x) && !op.folder().known_sizes(x);
}

Value only_if_running(const Operation& op, Value x, Value other) {
  const Value loop = op.graph().open_loop();
  if (!loop || is_float(x.dtype()) || op.folder().constant(x)) return x;
  const auto varies = [&](const Expr& size) { return is_inner(size, loop->attributes.symbol); };
  std::vector pending{x, other};
  for (std::unordered_set<Value> seen; !pending.empty();) {
    const Value node = pending.back();
    pending.pop_back();
    if (Folder::is_opaque(node) || std::ranges::any_of(sizes_in(node), varies)) return x;
    if (seen.insert(node).second) pending = joined(std::move(pending), node->operands);
  }
  return op.graph().add(Op::Capture, {x, loop});
}

Results first_that_works(const Operation& op, const std::function<Results()>& first,
                         const std::function<Results(const std::string&)>& second) {
  const Graph::Mark start = op.graph().mark();
  const Folder::Bindings bindings = op.folder().bindings();
  try {
    return first();
  } catch (const FormatError&) {
    throw;
  } catch (const Error& error) {
    op.graph().abandon_since(start);
    op.folder().restore(bindings);
    return second(error.what());
  }
}

}  // namespace afterglow::onnx

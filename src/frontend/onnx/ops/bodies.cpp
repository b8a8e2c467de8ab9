#include "frontend/onnx/ops/bodies.h"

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

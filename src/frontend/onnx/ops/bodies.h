// What the operators with subgraphs share.
#pragma once

#include "frontend/onnx/operation.h"

namespace afterglow::onnx {

/// Throws VaryingError for a sequence, which cannot pass through a branch or a loop of the graph.
std::vector<Value> tensors_in(std::span<const Item> items);
inline std::vector<Item> as_items(const std::vector<Value>& values) {
  return {values.begin(), values.end()};
}

/// While it lives, the symbols that the data gives belong to one body.
class Body {
 public:
  explicit Body(const Operation& op) : folder_(&op.folder()), outer_(folder_->bindings()) {}
  Body(const Body&) = delete;
  Body& operator=(const Body&) = delete;
  ~Body() { folder_->restore(std::move(outer_)); }

 private:
  Folder* folder_;
  Folder::Bindings outer_;
};

/// Whether a body has to take this from outside, so that work on it is done only if the body runs.
/// Sizes stay in view instead.
bool is_data(const Operation& op, Value x);

/// `x`, as an index or a divisor that fails only if the open loop runs. Work on nothing but sizes
/// and constants, as `x` and `other` may be, would otherwise lie outside it.
Value only_if_running(const Operation& op, Value x, Value other);

/// Tries the first way, and leaves no trace of it if it fails. The second gets the reason.
Results first_that_works(const Operation& op, const std::function<Results()>& first,
                         const std::function<Results(const std::string&)>& second);

}  // namespace afterglow::onnx

// Builds loops and branches, and makes sizes of numbers in the data.
#pragma once

#include <string_view>
#include <vector>

#include "graph/graph.h"

namespace afterglow::graph {

/// An integer or a bool with one element as a size. The call fails if it is out of range.
Expr bind_size(Value number, std::string_view name, Range range,
               std::optional<int64_t> typical = {});
/// Likewise for a number from 0 to `most`.
Expr bind_count(Value number, std::string_view name, const Expr& most);
/// Where a vector of bools is true, in order. Its length comes from the data, and gets this name.
Value true_positions(Value marks, std::string_view name = "count");

/// The count of a loop that only `again` ends.
inline constexpr int64_t kEndless = int64_t{1} << 60;

/// Whether a size depends on a loop's counter, or on a symbol that has been made since.
inline bool is_inner(const Expr& size, const Expr& counter) { return size.age() >= counter.age(); }

/// While it lives, the graph's new conditions, bindings and loops belong to its body.
class LoopBuilder {
 public:
  LoopBuilder(Graph& graph, const Expr& count);
  LoopBuilder(const LoopBuilder&) = delete;
  LoopBuilder& operator=(const LoopBuilder&) = delete;
  ~LoopBuilder();

  const Expr& counter() const { return loop_->attributes.symbol; }

  /// A value from outside, so that work on it is done, and can fail, only if the body runs.
  Value capture(Value x) const;

  /// What an iteration starts with. It stays the same unless `set_next` is called.
  Value carry(Value first);
  void set_next(Value carried, Value next);
  /// Adds a result that has each iteration's `part` at `position` along a new first axis.
  void collect(Value part, const Expr& position);

  /// The last of each carried or collected value, in the order in which they were added.
  std::vector<Value> finish(const Expr& again = 1);

 private:
  Value outer_;
  Value loop_;
  std::vector<Value> carried_;
  std::vector<Value> next_;
};

}  // namespace afterglow::graph

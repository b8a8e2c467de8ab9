// Works out what a graph's small tensors hold while it is imported. ONNX computes shapes with
// ordinary operators on tensors, and this turns those into size expressions. It reads primitives,
// so no operator's definition needs to know of it.
#pragma once

#include <map>
#include <optional>
#include <span>
#include <unordered_map>

#include "graph/graph.h"

namespace afterglow::onnx {

inline constexpr int64_t kBeyondAnySize = int64_t{1} << 48;

class Folder {
 public:
  /// `arguments` are those of the call that the graph is for. There may be none.
  explicit Folder(std::span<const TensorView> arguments) : arguments_(arguments) {}

  /// The same value, but made of constants and sizes alone if it is a short vector that follows
  /// from such.
  graph::Value folded(graph::Value x);

  /// The same value, with a symbol for each size whose expression has grown long. A size often
  /// mentions the one before it several times, so a chain of layers could double it in each.
  graph::Value with_short_sizes(graph::Value x);

  /// The elements of integers or bools, if they follow from constants and sizes.
  std::optional<Shape> known_sizes(graph::Value x);
  /// Likewise, but an element that comes from the data gets a new symbol.
  Shape sizes(graph::Value x);
  /// Likewise for bounds, of which a huge one stands for none.
  Shape limits(graph::Value x);
  /// Likewise, but what follows from small inputs is fixed, as a shape's -1 and 0 have to be.
  Shape shape(graph::Value x);

  /// The elements, which may follow from small inputs. The graph then holds only for this call's
  /// values of those. Throws VaryingError if that is not enough, or there is no call.
  Array fixed(graph::Value x);
  bool can_fix(graph::Value x) { return !small_inputs_behind(x).empty(); }
  /// Whether it comes whole from the caller, a branch or a loop, so that it may hold any numbers.
  static bool is_opaque(graph::Value x);
  /// If they follow from constants.
  std::optional<Array> constant(graph::Value x) { return constant(x, 0); }

  /// The inputs that have been fixed, by position.
  const std::map<size_t, Array>& fixed_inputs() const { return fixed_inputs_; }
  /// From now on `sizes` fixes what `shape` does.
  void fix_all_it_can() { fixes_all_ = true; }

  /// What `find` gave for `x` before, or else gives now. Exporters search a mask anew for each use
  /// of it, which would give one count several symbols.
  graph::Value found_once(graph::Value x, const std::function<graph::Value()>& find);

  using Element = std::pair<const graph::Node*, int64_t>;
  /// What has symbols from the data. That from within a body is not valid after it.
  struct Bindings {
    std::map<Element, Expr> sizes;
    std::unordered_map<graph::Value, graph::Value> searches;
    /// Long expressions, each with its symbol.
    std::vector<std::pair<Expr, Expr>> names;
  };
  const Bindings& bindings() const { return bindings_; }
  void restore(Bindings bindings) { bindings_ = std::move(bindings); }

 private:
  struct Fraction {
    Expr numerator;
    int64_t denominator = 1;
    /// Whether a float is only the nearest to this, so that it can be rounded but nothing else.
    bool is_rounded = false;
  };
  using Number = std::optional<Fraction>;

  std::optional<Array> constant(graph::Value x, int depth);
  Number element(graph::Value x, int64_t position, int depth);
  Number compute(graph::Value x, int64_t position, int depth);
  Number mapped(graph::Value x, int64_t position, int depth);
  Expr bound_element(graph::Value x, int64_t position, int depth);
  std::vector<graph::Value> small_inputs_behind(graph::Value x);
  void fix_inputs_of(graph::Value x);

  std::span<const TensorView> arguments_;
  bool fixes_all_ = false;
  std::map<size_t, Array> fixed_inputs_;
  std::unordered_map<graph::Value, std::optional<Array>> constants_;
  std::map<Element, Number> elements_;
  Bindings bindings_;
};

}  // namespace afterglow::onnx

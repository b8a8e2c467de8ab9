// A PyTorch tensor while its program is imported. The graph has no side effects, so views and
// writes are resolved here: a write gives the tensor's base a new value, which every view then
// sees.
#pragma once

#include <functional>
#include <memory>

#include "graph/graph.h"

namespace afterglow::aten {

/// A quantized tensor's value holds levels, which stand for `scale * (level - zero point)`. There
/// is one scale and zero point, or one of each for every position along the first axis.
struct Quantization {
  std::vector<double> scales;
  Ints zero_points;

  bool operator==(const Quantization&) const = default;
};

/// Copies refer to the same tensor, as they do in Python.
class Tensor {
 public:
  /// Takes the view of its parent's value.
  using Read = std::function<graph::Value(graph::Value parent)>;
  /// The parent's value once the view has become `part`.
  using Write = std::function<graph::Value(graph::Value parent, graph::Value part)>;

  /// A new tensor, which shares memory with none.
  explicit Tensor(graph::Value value);
  /// One of the model's own, which it may not write to.
  static Tensor weight(graph::Value value);

  /// Throws UnsupportedError if it depends on whether a `view_or_copy` was a view.
  graph::Value value() const;
  void write(graph::Value value) const;

  /// Without `write`, elements of the view may share memory, and it cannot be written to.
  Tensor view(Read read, Write write) const;
  /// For operators such as reshape, which alias or copy according to strides that the graph does
  /// not track. Both are the same until one side is written to and the other is read.
  Tensor view_or_copy(graph::Value value) const;
  /// Makes this the tensor `other`, as transpose_ and its kin do.
  void become(const Tensor& other) const;

  /// Marks this tensor as quantized, and returns it.
  Tensor quantized(Quantization quantization) const;
  /// Null if it is not quantized.
  const Quantization* quantization() const;

  /// A complex tensor is two real ones of its shape. Everything else here is about the real part.
  static Tensor complex(const Tensor& real, const Tensor& imaginary);
  /// A view of both parts. It is read from and written to them with their pairs as a last axis.
  Tensor as_pairs() const;
  bool is_complex() const { return imaginary_slot_ != nullptr; }
  Tensor real() const;
  Tensor imaginary() const;

  /// Gives a base the value that its memory holds now, which is no write.
  void refresh(graph::Value value) const;
  /// Stands for the memory that it is a view of, for as long as that lives.
  const void* memory() const;

  /// False for a view, and so for a base after `become`.
  bool is_base() const;
  bool is(const Tensor& other) const { return slot_ == other.slot_; }

 private:
  struct State;

  explicit Tensor(std::shared_ptr<State> state);

  std::shared_ptr<std::shared_ptr<State>> slot_;
  std::shared_ptr<std::shared_ptr<State>> imaginary_slot_;
};

}  // namespace afterglow::aten

// A tensor in memory that keeps its elements alive: a weight, or a value in the interpreter.
#pragma once

#include <memory>
#include <span>
#include <vector>

#include "base/scalar.h"
#include "base/shape.h"
#include "base/strided.h"

namespace afterglow {

/// Copies share their elements, and so do the views below.
class Array {
 public:
  Array() = default;
  /// Contiguous and uninitialised.
  Array(DType dtype, Ints shape);
  /// Refers to `view`'s elements, which live as long as `owner`.
  Array(const TensorView& view, std::shared_ptr<const void> owner);

  /// From row-major values, converted to `dtype`. T is double or int64_t.
  template <typename T>
  static Array from(DType dtype, Ints shape, const std::vector<T>& values);
  static Array scalar(DType dtype, Scalar value);

  DType dtype() const { return dtype_; }
  const Ints& shape() const { return shape_; }
  TensorType type() const { return {dtype_, to_shape(shape_)}; }
  int64_t numel() const { return view().numel(); }
  TensorView view() const { return {dtype_, data_, shape_, strides_}; }

  /// The row-major values. T is double or int64_t.
  template <typename T>
  std::vector<T> values() const;
  /// The first element.
  Scalar item() const;

  /// A contiguous copy.
  Array clone() const;
  Array transposed(const Ints& permutation) const;
  Array sliced(const Ints& starts, const Ints& steps, Ints shape) const;
  Array broadcast_to(const Ints& shape) const;
  /// Copies only if no strides describe the result.
  Array reshaped(Ints shape) const;

 private:
  DType dtype_ = DType::F32;
  Ints shape_;
  Ints strides_;
  std::byte* data_ = nullptr;
  std::shared_ptr<const void> owner_;
};

/// Convert between a run of `dtype` elements and double or int64_t.
template <typename T>
void read_run(DType dtype, Run run, std::span<T> values);
template <typename T>
void write_run(DType dtype, Run run, std::span<const T> values);

}  // namespace afterglow

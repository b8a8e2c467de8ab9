// Walking and copying tensors that lie in memory with any strides.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>

#include "base/dtype.h"
#include "base/shape.h"

namespace afterglow {

/// Someone else's tensor. It owns nothing, not even its shape.
struct TensorView {
  DType dtype;
  std::byte* data;
  std::span<const int64_t> shape;
  std::span<const int64_t> strides;  // in elements

  int64_t numel() const;
  bool is_contiguous() const;
  /// From the first byte of its elements to the last.
  std::span<std::byte> extent() const;
};

Ints contiguous_strides(std::span<const int64_t> shape);

/// Equally spaced elements of one tensor.
struct Run {
  std::byte* data;
  int64_t step;  // in bytes
};

/// Walks tensors of one shape together in row-major order, in runs that are as long as possible.
void for_each_run(std::span<const TensorView> tensors,
                  const std::function<void(std::span<const Run>, int64_t length)>& visit);

/// Copies between tensors of one shape and dtype that do not overlap.
void copy(const TensorView& from, const TensorView& to);

}  // namespace afterglow

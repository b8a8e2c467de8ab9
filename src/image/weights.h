// Writes an image's tensors.
#pragma once

#include "base/stored.h"
#include "image/image.h"

namespace afterglow::image {

/// Lays tensors out in the order of their use, which prefetching counts on. One that an earlier
/// function or target has too is not written again.
class WeightWriter {
 public:
  explicit WeightWriter(Sink sink) : sink_(std::move(sink)) {}

  Tensor add(const Array& tensor);
  Tensor add(std::string_view text);

  int64_t size() const { return size_; }
  /// Stands for all that has been written.
  std::string stamp() const;

 private:
  Tensor add(DType dtype, Ints shape, std::span<const std::byte> bytes);

  Sink sink_;
  std::map<std::string, int64_t> offsets_;  // by digest
  int64_t size_ = 0;
};

}  // namespace afterglow::image

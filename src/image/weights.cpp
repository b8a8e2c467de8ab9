#include "image/weights.h"

#include "base/hash.h"

namespace afterglow::image {

Tensor WeightWriter::add(const Array& tensor) {
  const Array dense = tensor.view().is_contiguous() ? tensor : tensor.clone();
  return add(dense.dtype(), dense.shape(), dense.view().extent());
}

Tensor WeightWriter::add(std::string_view text) {
  return add(DType::U8, {std::ssize(text)}, std::as_bytes(std::span(text)));
}

Tensor WeightWriter::add(DType dtype, Ints shape, std::span<const std::byte> bytes) {
  const auto [entry, is_new] = offsets_.try_emplace(digest(bytes), size_);
  if (is_new && !bytes.empty()) {
    const int64_t room = aligned(std::ssize(bytes));
    sink_(bytes);
    if (room > std::ssize(bytes)) sink_(std::vector<std::byte>(room - bytes.size()));
    size_ += room;
  }
  return {dtype, std::move(shape), entry->second, hash(bytes)};
}

std::string WeightWriter::stamp() const { return digest(fmt::format("{}", offsets_)); }

}  // namespace afterglow::image

#include "base/strided.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <numeric>

#include "base/element.h"

namespace afterglow {

int64_t TensorView::numel() const {
  return std::accumulate(shape.begin(), shape.end(), int64_t{1}, std::multiplies<>());
}

bool TensorView::is_contiguous() const {
  int64_t expected = 1;
  for (size_t axis = shape.size(); axis-- > 0;) {
    if (shape[axis] != 1 && strides[axis] != expected) return numel() == 0;
    expected *= shape[axis];
  }
  return true;
}

std::span<std::byte> TensorView::extent() const {
  if (numel() == 0) return {};
  std::byte* begin = data;
  std::byte* end = data + size_of(dtype);
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    const int64_t reach = (shape[axis] - 1) * strides[axis] * size_of(dtype);
    (reach < 0 ? begin : end) += reach;
  }
  return {begin, end};
}

Ints contiguous_strides(std::span<const int64_t> shape) {
  Ints strides(shape.size());
  std::exclusive_scan(shape.rbegin(), shape.rend(), strides.rbegin(), int64_t{1},
                      std::multiplies<>());
  return strides;
}

void for_each_run(std::span<const TensorView> tensors,
                  const std::function<void(std::span<const Run>, int64_t)>& visit) {
  const std::span<const int64_t> shape = tensors.front().shape;
  if (tensors.front().numel() == 0) return;

  std::vector<Run> runs;
  for (const TensorView& tensor : tensors) runs.push_back({tensor.data, 0});
  const auto step = [&](size_t t, size_t axis) {
    return tensors[t].strides[axis] * size_of(tensors[t].dtype);
  };

  // The run takes in trailing axes for as long as every tensor continues evenly across them.
  int64_t length = 1;
  size_t outer = shape.size();
  for (; outer > 0; --outer) {
    const size_t axis = outer - 1;
    if (shape[axis] == 1) continue;
    bool even = true;
    for (size_t t = 0; t < runs.size(); ++t) {
      if (length == 1) runs[t].step = step(t, axis);
      even = even && step(t, axis) == runs[t].step * length;
    }
    if (!even) break;
    length *= shape[axis];
  }

  Ints position(outer);
  for (bool more = true; more;) {
    visit(runs, length);
    more = false;
    for (size_t axis = outer; !more && axis-- > 0;) {
      more = ++position[axis] < shape[axis];
      if (!more) position[axis] = 0;
      const int64_t distance = more ? 1 : 1 - shape[axis];
      for (size_t t = 0; t < runs.size(); ++t) runs[t].data += distance * step(t, axis);
    }
  }
}

void copy(const TensorView& from, const TensorView& to) {
  ensure(from.dtype == to.dtype && std::ranges::equal(from.shape, to.shape),
         "a copy keeps the type");
  visit_dtype(from.dtype, [&]<typename T>(T) {
    for_each_run(std::array{from, to}, [](std::span<const Run> runs, int64_t length) {
      const auto [source, target] = std::pair(runs[0], runs[1]);
      if (source.step == sizeof(T) && target.step == sizeof(T)) {
        std::memcpy(target.data, source.data, length * sizeof(T));
        return;
      }
      for (int64_t i = 0; i < length; ++i) {
        std::memcpy(target.data + (i * target.step), source.data + (i * source.step), sizeof(T));
      }
    });
  });
}

}  // namespace afterglow

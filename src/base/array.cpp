#include "base/array.h"

#include <array>
#include <cstring>

#include "base/buffer.h"
#include "base/element.h"

namespace afterglow {

template <typename T>
void read_run(DType dtype, Run run, std::span<T> values) {
  visit_dtype(dtype, [&]<typename Stored>(Stored stored) {
    for (int64_t i = 0; i < std::ssize(values); ++i) {
      std::memcpy(&stored, run.data + (i * run.step), sizeof stored);
      values[i] = element_cast<T>(stored);
    }
  });
}

template <typename T>
void write_run(DType dtype, Run run, std::span<const T> values) {
  visit_dtype(dtype, [&]<typename Stored>(Stored) {
    for (int64_t i = 0; i < std::ssize(values); ++i) {
      const auto stored = element_cast<Stored>(values[i]);
      std::memcpy(run.data + (i * run.step), &stored, sizeof stored);
    }
  });
}

Array::Array(DType dtype, Ints shape) : dtype_(dtype), shape_(std::move(shape)) {
  Buffer buffer = allocate(byte_size(type()).value());
  strides_ = contiguous_strides(shape_);
  data_ = buffer.get();
  owner_ = std::move(buffer);
}

Array::Array(const TensorView& view, std::shared_ptr<const void> owner)
    : dtype_(view.dtype),
      shape_(view.shape.begin(), view.shape.end()),
      strides_(view.strides.begin(), view.strides.end()),
      data_(view.data),
      owner_(std::move(owner)) {}

template <typename T>
Array Array::from(DType dtype, Ints shape, const std::vector<T>& values) {
  Array array(dtype, std::move(shape));
  require(array.numel() == std::ssize(values), "{} values do not fill {}", values.size(),
          array.type());
  write_run<T>(dtype, {array.data_, size_of(dtype)}, values);
  return array;
}

Array Array::scalar(DType dtype, Scalar value) {
  if (value.is_float()) return from<double>(dtype, {}, {value.to_double()});
  return from<int64_t>(dtype, {}, {value.to_int()});
}

template <typename T>
std::vector<T> Array::values() const {
  std::vector<T> result(numel());
  std::span<T> unread = result;
  for_each_run(std::array{view()}, [&](std::span<const Run> runs, int64_t length) {
    read_run(dtype_, runs[0], unread.first(length));
    unread = unread.subspan(length);
  });
  return result;
}

Scalar Array::item() const {
  ensure(numel() > 0, "an item exists");
  const Array first({dtype_, data_, {}, {}}, nullptr);
  return is_float(dtype_) ? Scalar(first.values<double>()[0]) : Scalar(first.values<int64_t>()[0]);
}

Array Array::clone() const {
  Array result(dtype_, shape_);
  copy(view(), result.view());
  return result;
}

Array Array::transposed(const Ints& permutation) const {
  Array result = *this;
  result.shape_ = pick(shape_, permutation);
  result.strides_ = pick(strides_, permutation);
  return result;
}

Array Array::sliced(const Ints& starts, const Ints& steps, Ints shape) const {
  Array result = *this;
  result.shape_ = std::move(shape);
  if (result.numel() == 0) return result;
  for (size_t axis = 0; axis < shape_.size(); ++axis) {
    result.data_ += starts[axis] * strides_[axis] * size_of(dtype_);
    if (result.shape_[axis] > 1) result.strides_[axis] *= steps[axis];
  }
  return result;
}

Array Array::broadcast_to(const Ints& shape) const {
  Array result = *this;
  result.shape_ = shape;
  result.strides_.assign(shape.size(), 0);
  for (size_t axis = 0; axis < shape_.size(); ++axis) {
    if (shape_[axis] != 1) result.strides_[shape.size() - shape_.size() + axis] = strides_[axis];
  }
  return result;
}

Array Array::reshaped(Ints shape) const {
  Array result = *this;
  result.shape_ = std::move(shape);
  result.strides_ = contiguous_strides(result.shape_);
  if (view().is_contiguous()) return result;
  for (const auto& [from, to] : reshape_groups(to_shape(shape_), to_shape(result.shape_))) {
    for (size_t i = 1; i < from.size(); ++i) {
      const bool adjacent = strides_[from[i - 1]] == strides_[from[i]] * shape_[from[i]];
      if (!adjacent) return clone().reshaped(result.shape_);
    }
    int64_t stride = strides_[from.back()];
    for (size_t i = to.size(); i-- > 0;) {
      result.strides_[to[i]] = stride;
      stride *= result.shape_[to[i]];
    }
  }
  return result;
}

template void read_run(DType, Run, std::span<double>);
template void read_run(DType, Run, std::span<int64_t>);
template void write_run(DType, Run, std::span<const double>);
template void write_run(DType, Run, std::span<const int64_t>);
template Array Array::from(DType, Ints, const std::vector<double>&);
template Array Array::from(DType, Ints, const std::vector<int64_t>&);
template std::vector<double> Array::values() const;
template std::vector<int64_t> Array::values() const;

}  // namespace afterglow

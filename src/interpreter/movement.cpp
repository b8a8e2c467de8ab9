#include <cstring>

#include "base/error.h"
#include "interpreter/primitives.h"

namespace afterglow::interpreter {
namespace {

void paste(const Array& part, const Array& whole, const Ints& starts) {
  const Array target = whole.sliced(starts, Ints(starts.size(), 1), part.shape());
  copy(part.view(), target.view());
}

/// Where in `data`, in elements, each position of the indices points.
Ints offsets_of(const Step& step, const TensorView& data, std::span<const Array> indices) {
  Ints offsets(indices[0].numel());
  for (size_t axis = 0; axis < indices.size(); ++axis) {
    const Ints positions = indices[axis].values<int64_t>();
    for (size_t i = 0; i < offsets.size(); ++i) {
      check_index(step, positions[i], data.shape[axis]);
      offsets[i] += positions[i] * data.strides[axis];
    }
  }
  return offsets;
}

}  // namespace

void check_index(const Step& step, int64_t index, int64_t size) {
  require<IndexError>(0 <= index && index < size,
                      "index out of range for a dimension of size {}: {}", size,
                      *step.node->origin);
}

Array iota(const Step& step) {
  const int64_t start = step.sizes(step.attributes().starts[0]);
  return step.result(axis_range(start, start + step.shape[0]));
}

Array pad(const Step& step) {
  const Array result = step.in[1].broadcast_to(step.shape).clone();
  const Ints starts = step.sizes(step.attributes().starts);
  for (size_t axis = 0; axis < starts.size(); ++axis) {
    require(starts[axis] >= 0 && starts[axis] + step.in[0].shape()[axis] <= step.shape[axis],
            "the padding of axis {} is negative", axis);
  }
  paste(step.in[0], result, starts);
  return result;
}

Array concat(const Step& step) {
  const int64_t axis = step.attributes().axes[0];
  const Array result(step.node.dtype(), step.shape);
  Ints starts(step.shape.size());
  for (const Array& part : step.in) {
    paste(part, result, starts);
    starts[axis] += part.shape()[axis];
  }
  return result;
}

Array gather(const Step& step) {
  const Array& data = step.in[0];
  const std::span<const Array> indices = step.in.subspan(1);
  const TensorView source = data.view();
  const int64_t element = size_of(data.dtype());

  const Array result(data.dtype(), step.shape);
  const auto rest = source.shape.subspan(indices.size());
  TensorView to{data.dtype(), result.view().data, rest, result.view().strides.last(rest.size())};
  for (const int64_t offset : offsets_of(step, source, indices)) {
    copy({data.dtype(), source.data + (offset * element), rest, source.strides.last(rest.size())},
         to);
    to.data += to.numel() * element;
  }
  return result;
}

Array scatter(const Step& step) {
  const DType dtype = step.node.dtype();
  const Ints offsets = offsets_of(
      step, {dtype, nullptr, step.shape, contiguous_strides(step.shape)}, step.in.subspan(2));
  return in_wide_type(dtype, [&]<typename T>(T) {
    std::vector<T> values = step.in[0].template values<T>();
    const std::vector<T> updates = step.in[1].template values<T>();
    for (size_t i = 0; i < updates.size(); ++i) {
      const size_t each = updates.size() / offsets.size();
      T& place = values[offsets[i / each] + (i % each)];
      place = step.node.is(graph::Op::Scatter)
                  ? updates[i]
                  : apply(graph::combiner(step.node->op), dtype, place, updates[i]);
    }
    return step.result(values);
  });
}

Array unpack(Array packed, int64_t panel_axis, int64_t columns, int64_t interleave) {
  const int64_t rank = std::ssize(packed.shape());
  if (interleave != 1) {
    const Ints shape = packed.shape();
    const int64_t width = shape.back() / interleave;
    packed = packed.reshaped(joined(trimmed(shape, 0, 1), {width, interleave}))
                 .transposed(joined(axis_range(0, rank - 1), {rank, rank - 1}))
                 .reshaped(joined(trimmed(shape, 0, 2), {shape[rank - 2] * interleave, width}));
  }
  const Ints others = joined(axis_range(0, panel_axis), axis_range(panel_axis + 1, rank - 1));
  const Ints outer = pick(packed.shape(), others);
  return packed.transposed(joined(others, {panel_axis, rank - 1}))
      .reshaped(joined(outer, {packed.shape()[panel_axis] * packed.shape().back()}))
      .sliced(Ints(rank - 1, 0), Ints(rank - 1, 1), joined(outer, {columns}));
}

}  // namespace afterglow::interpreter

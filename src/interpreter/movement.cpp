#include <cstring>

#include "base/error.h"
#include "graph/updates.h"
#include "interpreter/primitives.h"

namespace afterglow::interpreter {
namespace {

void paste(const Array& part, const Array& whole, const Ints& starts) {
  const Array target = whole.sliced(starts, Ints(starts.size(), 1), part.shape());
  copy(part.view(), target.view());
}

/// Where in `data`, in elements, each position of the indices points.
Ints offsets_of(const Evaluation& call, const TensorView& data, std::span<const Array> indices) {
  Ints offsets(indices[0].numel());
  for (size_t axis = 0; axis < indices.size(); ++axis) {
    const Ints positions = indices[axis].values<int64_t>();
    for (size_t i = 0; i < offsets.size(); ++i) {
      check_index(call, positions[i], data.shape[axis]);
      offsets[i] += positions[i] * data.strides[axis];
    }
  }
  return offsets;
}

/// `data` has the indexed axes first.
Array scattered(const Evaluation& call, const Array& data) {
  const DType dtype = data.dtype();
  const Ints offsets = offsets_of(
      call, {dtype, nullptr, data.shape(), contiguous_strides(data.shape())}, call.in.subspan(2));
  return in_wide_type(dtype, [&]<typename T>(T) {
    std::vector<T> values = data.template values<T>();
    const std::vector<T> updates = call.in[1].template values<T>();
    for (size_t i = 0; i < updates.size(); ++i) {
      const size_t each = updates.size() / offsets.size();
      T& place = values[offsets[i / each] + (i % each)];
      place = call.node.is(graph::Op::Scatter)
                  ? updates[i]
                  : apply(graph::combiner(call.node->op), dtype, place, updates[i]);
    }
    return Array::from(dtype, data.shape(), values);
  });
}

}  // namespace

void check_index(const Evaluation& call, int64_t index, int64_t size) {
  require<IndexError>(0 <= index && index < size,
                      "index out of range for a dimension of size {}: {}", size,
                      *call.node->origin);
}

Array iota(const Evaluation& call) {
  const int64_t start = call.sizes(call.attributes().starts[0]);
  return call.result(axis_range(start, start + call.shape[0]));
}

Array pad(const Evaluation& call) {
  const Array result = call.in[1].broadcast_to(call.shape).clone();
  const Ints starts = call.sizes(call.attributes().starts);
  for (size_t axis = 0; axis < starts.size(); ++axis) {
    require(starts[axis] >= 0 && starts[axis] + call.in[0].shape()[axis] <= call.shape[axis],
            "the padding of axis {} is negative", axis);
  }
  paste(call.in[0], result, starts);
  return result;
}

Array concat(const Evaluation& call) {
  const int64_t axis = call.attributes().axes[0];
  const Array result(call.node.dtype(), call.shape);
  Ints starts(call.shape.size());
  for (const Array& part : call.in) {
    paste(part, result, starts);
    starts[axis] += part.shape()[axis];
  }
  return result;
}

Array gather(const Evaluation& call) {
  const Array& data = call.in[0];
  const std::span<const Array> indices = call.in.subspan(1);
  const TensorView source = data.view();
  const int64_t element = size_of(data.dtype());

  const Array result(data.dtype(), call.shape);
  const auto rest = source.shape.subspan(indices.size());
  TensorView to{data.dtype(), result.view().data, rest, result.view().strides.last(rest.size())};
  for (const int64_t offset : offsets_of(call, source, indices)) {
    copy({data.dtype(), source.data + (offset * element), rest, source.strides.last(rest.size())},
         to);
    to.data += to.numel() * element;
  }
  return result;
}

Array update(const Evaluation& call) {
  const graph::Attributes a = window_of(call.node);
  const Array result = call.in[0].clone();
  const Array window = result.sliced(call.sizes(a.starts), a.steps, call.sizes(a.shape));
  const Array changed = window.transposed(indexed_first(a));
  if (call.in[1].numel() > 0)
    copy((call.node.is(graph::Op::Update) ? call.in[1] : scattered(call, changed)).view(),
         changed.view());
  return result;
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

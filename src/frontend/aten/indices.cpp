#include "frontend/aten/indices.h"

#include <algorithm>

#include "graph/control_flow.h"

namespace afterglow::aten {

Value index_tensor(const Argument& argument) {
  const Value index = argument.value();
  require(index.dtype() == DType::I64 || index.dtype() == DType::I32,
          "indices must be int64 or int32, not {}", long_name(index.dtype()));
  return convert(index, DType::I64);
}

Value wrapped(Value index, const Expr& size) {
  return select(index < 0, index + size_value(index.graph(), DType::I64, size), index);
}

std::vector<Value> indices_along(Value x, int64_t along, Value index) {
  require(index.rank() == x.rank(), "the index must have as many dimensions as the input");
  std::vector<Value> indices;
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    if (axis != along) {
      require_sizes(x.graph(),
                    at_most(index.size(axis), x.size(axis)) | same(numel(index.shape()), 0),
                    "the index is larger than the input in dimension {}", axis);
    }
    indices.push_back(axis == along ? index : coordinates(x.graph(), index.shape(), axis));
  }
  return indices;
}

void require_positions(Value x, const Ints& axes, const std::vector<Value>& indices) {
  Condition is_safe = at_least(numel(pick(x.shape(), axes)), 1);
  for (const Value index : indices) is_safe = is_safe | same(numel(index.shape()), 0);
  require_sizes<IndexError>(x.graph(), is_safe, "an index is out of range for an empty dimension");
}

Runs::Runs(Value rows) {
  Graph& graph = rows.graph();
  const Expr& length = rows.size(0);
  const Value before = slice(pad(rows, {1, 0}, {0, 0}), 0, 0, length);
  const Value differences = sum(convert(not_equal(rows, before), DType::I64), {1});
  const Value is_first = (remove_axes(differences, {1}) > 0) | equal(iota(graph, length), 0);
  starts = true_positions(is_first);
  ends = slice(concat({starts, iota(graph, 1, length)}, 0), 0, 1, starts.size(0));
  numbers = along_axis(Op::CumulativeSum, convert(is_first, DType::I64), 0) - 1;
}

std::vector<Value> nonzero_coordinates(Value x) {
  Value rest = true_positions(reshape(convert(x, DType::Bool), {numel(x.shape())}));
  std::vector<Value> along(std::max<int64_t>(x.rank(), 1));
  for (int64_t axis = x.rank() - 1; axis > 0; --axis) {
    const Value size = size_value(x.graph(), DType::I64, max(x.size(axis), 1));
    const Value outer = rest / size;
    along[axis] = std::exchange(rest, outer) - outer * size;
  }
  along[0] = rest;
  return along;
}

AdvancedIndex::AdvancedIndex(Value x, const Argument::List& given) {
  require<IndexError>(std::ssize(given) <= x.rank(),
                      "too many indices for a tensor of {} dimensions", x.rank());
  Ints indexed;
  Ints others;
  int64_t added = 0;
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    if (axis >= std::ssize(given) || !given[axis]) {
      others.push_back(axis);
      continue;
    }
    require<UnsupportedError>(!is_unsigned(given[axis].value().dtype()),
                              "indexing by a mask gives a shape that depends on the data");
    indexed.push_back(axis);
    indices.push_back(wrapped(index_tensor(given[axis]), x.size(axis)));
    added = std::max(added, indices.back().rank());
  }
  require<UnsupportedError>(!indexed.empty(), "there is no index");
  to_front = joined(indexed, others);
  require_positions(x, indexed, indices);

  // The new axes take the place of the indexed ones if those are neighbours, and else come first.
  const bool neighbours = indexed.back() - indexed.front() + 1 == std::ssize(indexed);
  const int64_t split = added + (neighbours ? indexed.front() : 0);
  to_result = joined(joined(axis_range(added, split), axis_range(0, added)),
                     axis_range(split, added + std::ssize(others)));
}

}  // namespace afterglow::aten

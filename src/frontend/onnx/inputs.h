// The types that a graph's inputs get, from what the file declares and what a call has.
#pragma once

#include <span>

#include "frontend/onnx/proto.h"

namespace afterglow::onnx {

/// From the most general graph to the least.
enum class Generality : uint8_t {
  Declared,  // dimensions of one name are one size, which is at least 1
  Pattern,   // as in the call: its ranks, its sizes of 0 and 1, and namesakes that differ
  Exact,     // the call's shapes
};

/// The shapes of a call's inputs. Those of an example may be missing.
using Shapes = std::vector<std::optional<Ints>>;

/// `call` gives the symbols their typical values. Throws VaryingError for an input whose rank is
/// not known.
std::vector<TensorType> input_types(std::span<const ValueInfoProto> inputs, const Shapes& call,
                                    Generality generality);

/// Throws InputError unless the argument has the declared dtype, rank and fixed sizes.
void check_argument(const ValueInfoProto& input, DType dtype, std::span<const int64_t> shape);

}  // namespace afterglow::onnx

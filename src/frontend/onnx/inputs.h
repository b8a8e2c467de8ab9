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

// What an import has shown of the sizes. Each says whether it has changed the types, with which the
// model is then imported again.

/// Sizes that have to be equal are better one symbol, so that no slice stands between them.
bool merge_sizes(std::vector<TensorType>& types, std::vector<std::pair<Expr, Expr>> pairs);
/// An input that the graph appends to, such as a cache of keys, may start empty.
bool allow_empty_caches(std::vector<TensorType>& types, const graph::Graph& graph);
/// A length that is too short for the graph when taken for tokens is that of a waveform.
bool lengthen_waveforms(std::vector<TensorType>& types, const graph::Graph& graph);

/// Throws InputError unless the argument has the declared dtype, rank and fixed sizes.
void check_argument(const ValueInfoProto& input, DType dtype, std::span<const int64_t> shape);

}  // namespace afterglow::onnx

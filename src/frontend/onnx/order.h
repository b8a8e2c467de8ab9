#pragma once

#include "frontend/onnx/proto.h"

namespace afterglow::onnx {

/// Gives the nodes the order that GraphProto promises, and fills `captures`. The standard asks for
/// sorted nodes, but some converters append theirs, and ONNX Runtime takes that. Throws FormatError
/// for a cycle, and for a name that is given two values.
void put_in_order(GraphProto& graph);

}  // namespace afterglow::onnx

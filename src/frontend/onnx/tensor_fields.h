// The numbers of TensorProto's fields, which are both read and written.
#pragma once

#include <cstdint>

namespace afterglow::onnx {

enum TensorField : uint8_t {
  kDims = 1,
  kDataType = 2,
  kFloatData = 4,
  kInt32Data = 5,
  kInt64Data = 7,
  kTensorName = 8,
  kRawData = 9,
  kDoubleData = 10,
  kUint64Data = 11,
  kExternalData = 13,
  kDataLocation = 14,
};

}  // namespace afterglow::onnx

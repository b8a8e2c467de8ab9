#include "frontend/onnx/write.h"

#include <protozero/pbf_writer.hpp>

#include "frontend/onnx/element_types.h"
#include "frontend/onnx/tensor_fields.h"

namespace afterglow::onnx {

std::string raw_data(const TensorView& tensor) {
  std::string bytes(tensor.numel() * size_of(tensor.dtype), '\0');
  copy(tensor, {tensor.dtype, reinterpret_cast<std::byte*>(bytes.data()), tensor.shape,
                contiguous_strides(tensor.shape)});
  return bytes;
}

std::string write_tensors(std::span<const TensorView> tensors) {
  constexpr int kInitializer = 5;
  std::string bytes;
  protozero::pbf_writer graph(bytes);
  for (size_t i = 0; i < tensors.size(); ++i) {
    protozero::pbf_writer tensor(graph, kInitializer);
    for (const int64_t size : tensors[i].shape) tensor.add_int64(kDims, size);
    tensor.add_int64(kDataType, element_type_of(tensors[i].dtype));
    tensor.add_string(kTensorName, std::to_string(i));
    tensor.add_bytes(kRawData, raw_data(tensors[i]));
  }
  return bytes;
}

}  // namespace afterglow::onnx

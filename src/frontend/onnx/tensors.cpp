#include "frontend/onnx/tensors.h"

#include <charconv>

#include "frontend/onnx/element_types.h"
#include "frontend/onnx/files.h"
#include "frontend/onnx/tensor_fields.h"

namespace afterglow::onnx {
namespace {

constexpr int64_t kMostElements = int64_t{1} << 48;

std::span<std::byte> memory_of(const Array& array) { return array.view().extent(); }

/// Each byte has two, the first in its low half.
Array widened_from_4_bits(const Array& pairs, const TensorType& type) {
  const Array result(type.dtype, to_ints(type.shape));
  const std::span<const std::byte> from = memory_of(pairs);
  const std::span<std::byte> to = memory_of(result);
  const int sign = type.dtype == DType::I8 ? 8 : 0;
  for (size_t i = 0; i < to.size(); ++i) {
    const int level = std::to_integer<int>(from[i / 2] >> (4 * (i % 2))) & 15;
    to[i] = static_cast<std::byte>((level ^ sign) - sign);
  }
  return result;
}

}  // namespace

struct TensorReader::Fields {
  explicit Fields(Message message) {
    while (message.next()) {
      switch (message.tag()) {
        case kDims: append_integers(message, shape); break;
        case kDataType: element_type = integer_in(message); break;
        case kTensorName: name = text_in(message); break;
        case kRawData: runs = {bytes_in(message)}; break;
        case kFloatData:
        case kDoubleData: add_floats(message); break;
        case kInt32Data:
        case kInt64Data:
        case kUint64Data: append_integers(message, integers); break;
        case kExternalData: external.insert(entry_in(message)); break;
        case kDataLocation: is_external = integer_in(message) == 1; break;
        default: message.skip();
      }
    }
  }

  /// Packed or not, floats lie in the file as they do in memory.
  void add_floats(Message& message) {
    if (message.wire_type() == WireType::length_delimited) return runs.push_back(bytes_in(message));
    const bool is_double = message.tag() == kDoubleData;
    const char* start = message.data().data();
    expecting(message, is_double ? WireType::fixed64 : WireType::fixed32).skip();
    runs.emplace_back(start, is_double ? 8 : 4);
  }

  bool has_4_bits() const { return element_type == kUint4 || element_type == kInt4; }

  int64_t external_number(const std::string& key, int64_t otherwise) const {
    const auto found = external.find(key);
    if (found == external.end()) return otherwise;
    const std::string& text = found->second;
    int64_t number = 0;
    const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
    require<FormatError>(error == std::errc() && *end == 0 && number >= 0,
                         "tensor '{}' has the invalid {} '{}'", name, key, text);
    return number;
  }

  std::string name;
  int64_t element_type = 0;
  Ints shape;
  std::vector<std::string_view> runs;
  Ints integers;
  std::map<std::string, std::string> external;
  bool is_external = false;
};

struct TensorReader::Extent {
  storage::Source source;
  int64_t offset;
};

TensorReader::Extent TensorReader::external_extent(const Fields& fields, int64_t bytes) {
  const auto entry = fields.external.find("location");
  require<FormatError>(entry != fields.external.end(), "external tensor '{}' has no location",
                       fields.name);
  const std::string& location = entry->second;
  if (!external_.contains(location)) external_.emplace(location, open_external(path_, location));
  const storage::Source& source = external_.at(location);
  const int64_t offset = fields.external_number("offset", 0);
  const int64_t length = fields.external_number("length", 0);
  require<FormatError>(length == 0 || length == bytes,
                       "tensor '{}' of shape {} needs {} bytes, but declares {}", fields.name,
                       fields.shape, bytes, length);
  require<FormatError>(
      bytes <= source.size - offset,
      "'{}' is truncated: tensor '{}' needs {} bytes from offset {}, but it has {}", location,
      fields.name, bytes, offset, source.size);
  return {source, offset};
}

graph::Fetch TensorReader::fetcher(const Fields& fields, const TensorType& type) {
  const Ints shape = to_ints(type.shape);
  const int64_t bytes = byte_size(type).value();
  const auto from = [&](Extent extent) -> graph::Fetch {
    return [extent = std::move(extent), dtype = type.dtype, shape] {
      const Array array(dtype, shape);
      extent.source.read(extent.offset, memory_of(array));
      return array;
    };
  };
  if (fields.is_external) return from(external_extent(fields, bytes));

  int64_t given = std::ssize(fields.integers) * size_of(type.dtype);
  for (const std::string_view run : fields.runs) given += std::ssize(run);
  require<FormatError>(given == bytes && (fields.runs.empty() || fields.integers.empty()),
                       "tensor '{}' of shape {} needs {} bytes, but has {}", fields.name,
                       fields.shape, bytes, given);
  if (fields.runs.size() == 1 && !graph::is_small(type))
    return from({source_, fields.runs[0].data() - contents_});

  const Array array(type.dtype, shape);
  auto* next = reinterpret_cast<char*>(array.view().data);
  for (const std::string_view run : fields.runs) next = std::ranges::copy(run, next).out;
  // A 16-bit float's integer holds its bits.
  const DType stored = is_half(type.dtype) ? DType::U16 : type.dtype;
  write_run<int64_t>(stored, {array.view().data, size_of(stored)}, fields.integers);
  return [own = array] { return own; };
}

TensorProto TensorReader::read(Message message) {
  const Fields fields(message);
  require<FormatError>(fields.shape.size() <= kMostAxes, "tensor '{}' has more than {} dimensions",
                       fields.name, kMostAxes);
  int64_t bound = 1;  // which also keeps the strides of an empty tensor from overflowing
  for (const int64_t size : fields.shape) {
    require<FormatError>(0 <= size && size <= kMostElements / bound,
                         "tensor '{}' has the impossible shape {}", fields.name, fields.shape);
    bound *= std::max<int64_t>(size, 1);
  }
  TensorProto tensor{.name = fields.name,
                     .element_type = fields.element_type,
                     .type = {.shape = to_shape(fields.shape)},
                     .identity = fmt::format("{}#{}", fields.name, count_++)};
  if (fields.has_4_bits()) {
    tensor.type.dtype = fields.element_type == kInt4 ? DType::I8 : DType::U8;
    tensor.fetch = [pairs = fetcher(fields, {DType::U8, {ceil_div(numel(tensor.type.shape), 2)}}),
                    type = tensor.type] { return widened_from_4_bits(pairs(), type); };
  } else if (const std::optional<DType> dtype = dtype_of(fields.element_type)) {
    tensor.type.dtype = *dtype;
    tensor.fetch = fetcher(fields, tensor.type);
  }
  return tensor;
}

}  // namespace afterglow::onnx

#include "storage/deflate.h"

#define ZLIB_CONST
#include <zlib.h>

#include <algorithm>
#include <memory>
#include <new>

#include "base/error.h"

namespace afterglow::storage {
namespace {

using Bytes = std::vector<std::byte>;

Bytes transposed(std::span<const std::byte> matrix, size_t rows, size_t columns) {
  Bytes result(matrix.size());
  for (size_t row = 0; row < rows; ++row) {
    for (size_t column = 0; column < columns; ++column)
      result[(column * rows) + row] = matrix[(row * columns) + column];
  }
  return result;
}

void take_input(z_stream& stream, std::span<const std::byte> bytes) {
  stream.next_in = reinterpret_cast<const Bytef*>(bytes.data());
  stream.avail_in = static_cast<uInt>(bytes.size());
}

/// Doubles the room after what the stream has written, up to `most` in all.
void make_room(z_stream& stream, Bytes& output, size_t most = SIZE_MAX) {
  constexpr size_t kLeastRoom = 4096;
  output.resize(std::min((2 * stream.total_out) + kLeastRoom, most));
  stream.next_out = reinterpret_cast<Bytef*>(output.data() + stream.total_out);
  stream.avail_out = static_cast<uInt>(output.size() - stream.total_out);
}

}  // namespace

Bytes deflated(std::span<const std::byte> elements, size_t element_bytes) {
  const size_t count = elements.size() / element_bytes;
  const Bytes planes = transposed(elements, count, element_bytes);
  z_stream stream{};
  // Numbers seldom repeat but in runs, and looking for other matches makes the result longer.
  if (deflateInit2(&stream, Z_DEFAULT_COMPRESSION, Z_DEFLATED, MAX_WBITS, MAX_MEM_LEVEL,
                   element_bytes == 1 ? Z_DEFAULT_STRATEGY : Z_RLE) != Z_OK)
    throw std::bad_alloc();
  const std::unique_ptr<z_stream, decltype(&deflateEnd)> ender(&stream, deflateEnd);
  Bytes result;
  for (size_t plane = 0; plane < element_bytes; ++plane) {  // each gets codes of its own
    take_input(stream, std::span(planes).subspan(plane * count, count));
    for (bool is_full = true; is_full; is_full = stream.avail_out == 0) {
      make_room(stream, result);
      deflate(&stream, plane + 1 == element_bytes ? Z_FINISH : Z_BLOCK);
    }
  }
  result.resize(stream.total_out);
  return result;
}

Bytes inflated(std::span<const std::byte> stream, size_t most_bytes, size_t element_bytes) {
  z_stream state{};
  if (inflateInit(&state) != Z_OK) throw std::bad_alloc();
  const std::unique_ptr<z_stream, decltype(&inflateEnd)> ender(&state, inflateEnd);
  take_input(state, stream);
  Bytes planes;
  int status = Z_OK;
  while (status == Z_OK && state.total_out <= most_bytes) {
    make_room(state, planes, most_bytes + 1);
    status = inflate(&state, Z_NO_FLUSH);
  }
  require<FormatError>(state.total_out <= most_bytes,
                       "a compressed part of the file is over its limit of {} bytes", most_bytes);
  require<FormatError>(
      status == Z_STREAM_END && state.avail_in == 0 && state.total_out % element_bytes == 0,
      "a compressed part of the file is not valid");
  planes.resize(state.total_out);
  return transposed(planes, element_bytes, planes.size() / element_bytes);
}

}  // namespace afterglow::storage

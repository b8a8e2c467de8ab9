// Any file either gives a model that can be written again, or a FormatError.
#include <cstring>

#include "base/error.h"
#include "graph/verify.h"
#include "storage/layout.h"
#include "storage/model.h"

namespace {

using namespace afterglow;
using Bytes = std::vector<std::byte>;

void read_and_write(const Bytes& file) try {
  const storage::Model model = storage::read_model(storage::memory_source(file));
  graph::verify(*model.graph);
  storage::write_model(model, [](std::span<const std::byte> /*unused*/) {});
} catch (const FormatError&) {
  return;
}

/// Mutations seldom keep a length and a checksum right, and would never get past them.
Bytes with_header_mended(Bytes file) {
  constexpr size_t kHeaderStart = sizeof(storage::Preamble) + sizeof(storage::Checksum);
  const std::string_view text(reinterpret_cast<const char*>(file.data()), file.size());
  constexpr std::string_view kHeaderEnd = "]}";  // "written" is its last key
  const size_t end = text.find(kHeaderEnd, text.find("\"written\"", kHeaderStart));
  if (end == std::string_view::npos ||
      end + kHeaderEnd.size() + sizeof(storage::Checksum) > file.size())
    return file;

  const uint64_t length = end + kHeaderEnd.size() - kHeaderStart;
  std::memcpy(&file[offsetof(storage::Preamble, header_bytes)], &length, sizeof length);
  for (const auto& [start, size] :
       {std::pair(size_t{0}, sizeof(storage::Preamble)), {kHeaderStart, length}}) {
    const storage::Checksum sum = storage::checksum(std::span(file).subspan(start, size));
    std::memcpy(&file[start + size], &sum, sizeof sum);
  }
  return file;
}

}  // namespace

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer's
extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  const auto bytes = std::as_bytes(std::span(data, size));
  const Bytes file(bytes.begin(), bytes.end());
  read_and_write(file);
  read_and_write(with_header_mended(file));
  return 0;
}

#include <unistd.h>

#include <algorithm>
#include <system_error>

#include "base/error.h"
#include "storage/model.h"

namespace afterglow::storage {

// Not mapped, since reading the mapping of a file that has shrunk kills the process.
Source file_source(std::shared_ptr<const platform::File> file) {
  const int64_t size = file->size();
  return {size, [file = std::move(file)](int64_t offset, std::span<std::byte> into) {
            while (!into.empty()) {
              const ssize_t count = pread(file->descriptor(), into.data(), into.size(), offset);
              if (count < 0 && errno == EINTR) continue;
              if (count < 0)
                throw std::system_error(errno, std::generic_category(), "cannot read the file");
              require<FormatError>(count > 0, "the file was truncated while it was read");
              offset += count;
              into = into.subspan(count);
            }
          }};
}

Source memory_source(std::span<const std::byte> bytes, std::shared_ptr<const void> owner) {
  return {std::ssize(bytes),
          [bytes, owner = std::move(owner)](int64_t offset, std::span<std::byte> into) {
            std::ranges::copy(bytes.subspan(offset, into.size()), into.begin());
          }};
}

}  // namespace afterglow::storage

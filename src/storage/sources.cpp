#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <system_error>

#include "base/error.h"
#include "storage/model.h"

namespace afterglow::storage {

[[noreturn]] static void fail_to_read(int code) {
  throw std::system_error(code, std::generic_category(), "cannot read the file");
}

// Not mapped, since reading the mapping of a file that has shrunk kills the process.
Source file_source(int descriptor) {
  struct stat status{};
  if (fstat(descriptor, &status) != 0) fail_to_read(errno);
  if (!S_ISREG(status.st_mode)) fail_to_read(S_ISDIR(status.st_mode) ? EISDIR : ESPIPE);
  const int own = fcntl(descriptor, F_DUPFD_CLOEXEC, 0);
  if (own < 0) fail_to_read(errno);
  const std::shared_ptr<void> closer(nullptr, [own](void* /*unused*/) { close(own); });
  return {status.st_size, [own, closer](int64_t offset, std::span<std::byte> into) {
            while (!into.empty()) {
              const ssize_t count = pread(own, into.data(), into.size(), offset);
              if (count < 0 && errno == EINTR) continue;
              if (count < 0) fail_to_read(errno);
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

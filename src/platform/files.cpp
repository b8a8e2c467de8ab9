#include "platform/files.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <cstdio>
#include <system_error>

namespace afterglow::platform {

std::string read_text(const std::string& path) {
  const std::unique_ptr<FILE, int (*)(FILE*)> file(std::fopen(path.c_str(), "re"), std::fclose);
  std::string text;
  std::array<char, BUFSIZ> piece{};
  while (const size_t count = file ? std::fread(piece.data(), 1, piece.size(), file.get()) : 0)
    text.append(piece.data(), count);
  return text;
}

// Opening a pipe would otherwise wait for its writer.
File::File(const std::string& path)
    : File(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK), path) {}

File::File(int descriptor) : File(fcntl(descriptor, F_DUPFD_CLOEXEC, 0), "cannot read the file") {}

File::File(int own, const std::string& name) : descriptor_(own) {
  struct stat status{};
  int code = own < 0 || fstat(own, &status) != 0 ? errno : 0;
  if (code == 0 && !S_ISREG(status.st_mode)) code = S_ISDIR(status.st_mode) ? EISDIR : ESPIPE;
  size_ = status.st_size;
  if (code == 0) return;
  if (own >= 0) close(own);
  throw std::system_error(code, std::generic_category(), name);
}

File::~File() { close(descriptor_); }

Mapping::Mapping(const File& file) {
  const size_t size = file.size();
  if (size == 0) return;
  void* pages = mmap(nullptr, size, PROT_READ, MAP_SHARED, file.descriptor(), 0);
  if (pages == MAP_FAILED)
    throw std::system_error(errno, std::generic_category(), "cannot map the file");
  owner = std::shared_ptr<void>(pages, [size](void* start) { munmap(start, size); });
  bytes = {static_cast<const std::byte*>(pages), size};
}

}  // namespace afterglow::platform

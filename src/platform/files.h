// Reading and mapping files without iostreams, whose locales would be most of a small library.
#pragma once

#include <memory>
#include <span>
#include <string>

namespace afterglow::platform {

/// For the kernel's own small files. Empty if it cannot be read.
std::string read_text(const std::string& path);

/// An open regular file. Its functions throw std::system_error.
class File {
 public:
  explicit File(const std::string& path);
  /// Takes a descriptor of its own.
  explicit File(int descriptor);
  File(const File&) = delete;
  File& operator=(const File&) = delete;
  ~File();

  int descriptor() const { return descriptor_; }
  int64_t size() const { return size_; }

 private:
  File(int own, const std::string& name);

  int descriptor_;
  int64_t size_ = 0;
};

/// Read-only pages of the system's cache, which all processes share.
struct Mapping {
  explicit Mapping(const File& file);

  std::span<const std::byte> bytes;
  std::shared_ptr<const void> owner;
};

}  // namespace afterglow::platform

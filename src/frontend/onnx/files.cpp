#include "frontend/onnx/files.h"

#include <sys/stat.h>

#include <algorithm>

#include "base/error.h"

namespace afterglow::onnx {
namespace {

namespace fs = std::filesystem;

auto last_change(int descriptor) {
  struct stat status{};
  fstat(descriptor, &status);
  return std::tuple(status.st_size, status.st_mtim.tv_sec, status.st_mtim.tv_nsec);
}

bool contains(const fs::path& folder, const fs::path& file) {
  return std::ranges::mismatch(folder, file).in1 == folder.end();
}

}  // namespace

storage::Source open_model(const fs::path& path) {
  const auto file = std::make_shared<const platform::File>(path.string());
  const auto opened = last_change(file->descriptor());
  const storage::Source plain = storage::file_source(file);
  return {plain.size, [plain, file, opened, path](int64_t offset, std::span<std::byte> into) {
            plain.read(offset, into);
            require<FormatError>(last_change(file->descriptor()) == opened,
                                 "{} has changed since it was opened", path.string());
          }};
}

storage::Source open_external(const fs::path& model, const std::string& location) {
  require<FormatError>(!model.empty(),
                       "it has external data in '{}', so it must be given by its path", location);
  const fs::path relative(location);
  const bool stays_inside = relative.is_relative() && location.find('\0') == std::string::npos &&
                            std::ranges::count(relative, "..") == 0;
  require<FormatError>(stays_inside, "its external data '{}' lies outside its folder", location);
  const fs::path folder = fs::absolute(model).parent_path();
  std::error_code error;
  const fs::path file = fs::canonical(folder / relative, error);
  require<FormatError>(!error, "its external data '{}' cannot be opened: {}", location,
                       error.message());
  // In Hugging Face's cache, the model and its data are both links into one other folder.
  require<FormatError>(
      contains(fs::canonical(folder), file) || contains(fs::canonical(model).parent_path(), file),
      "its external data '{}' is a link that leads outside its folder", location);
  require<FormatError>(fs::is_regular_file(file), "its external data '{}' is not a regular file",
                       location);
  return open_model(file);
}

}  // namespace afterglow::onnx

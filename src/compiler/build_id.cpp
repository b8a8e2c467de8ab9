#include "compiler/build_id.h"

#include <link.h>

#include <algorithm>
#include <span>
#include <string_view>

#include "base/format.h"

namespace afterglow::compiler {
namespace {

template <typename T>
const T* at(uintptr_t address) {
  return reinterpret_cast<const T*>(address);  // NOLINT(performance-no-int-to-ptr): the loader's
}

/// Empty if none of the notes is a build id.
std::string find_id(uintptr_t start, const Elf64_Phdr& notes) {
  const auto padded = [&](uintptr_t place) { return (place + notes.p_align - 1) & -notes.p_align; };
  for (uintptr_t next = start; next < start + notes.p_memsz;) {
    const Elf64_Nhdr& note = *at<Elf64_Nhdr>(next);
    const uintptr_t owner = next + sizeof note;
    const uintptr_t contents = padded(owner + note.n_namesz);
    if (note.n_type == NT_GNU_BUILD_ID && std::string_view(at<char>(owner)) == ELF_NOTE_GNU)
      return fmt::format("{:02x}", fmt::join(std::span(at<uint8_t>(contents), note.n_descsz), ""));
    next = padded(contents + note.n_descsz);
  }
  return "";
}

/// Keeps the description of the library that holds this very function.
int keep_own(dl_phdr_info* library, size_t /*size*/, void* kept) {
  const uintptr_t place = reinterpret_cast<uintptr_t>(&keep_own) - library->dlpi_addr;
  const auto holds = [&](const Elf64_Phdr& segment) {
    return segment.p_type == PT_LOAD && place - segment.p_vaddr < segment.p_memsz;
  };
  if (std::ranges::none_of(std::span(library->dlpi_phdr, library->dlpi_phnum), holds)) return 0;
  *static_cast<dl_phdr_info*>(kept) = *library;
  return 1;
}

std::string read_build_id() {
  dl_phdr_info library{};
  dl_iterate_phdr(keep_own, &library);
  std::string id;
  for (const Elf64_Phdr& segment : std::span(library.dlpi_phdr, library.dlpi_phnum)) {
    if (segment.p_type == PT_NOTE) id += find_id(library.dlpi_addr + segment.p_vaddr, segment);
  }
  return id;
}

}  // namespace

const std::string& build_id() {
  static const std::string kId = read_build_id();
  return kId;
}

}  // namespace afterglow::compiler

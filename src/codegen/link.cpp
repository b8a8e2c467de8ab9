#include "codegen/link.h"

#include <llvm/Object/ELFObjectFile.h>

#include <cstring>
#include <map>
#include <span>

#include "base/buffer.h"
#include "base/error.h"

namespace afterglow::codegen {
namespace {

namespace object = llvm::object;

template <typename T>
T checked(llvm::Expected<T> result) {
  if (!result) unreachable(llvm::toString(result.takeError()));
  return std::move(*result);
}

class Linker {
 public:
  explicit Linker(const object::ObjectFile& file) : file_(&file) {}

  MachineCode link(llvm::StringRef entry_name) && {
    for (const object::ELFSectionRef section : file_->sections()) {
      if ((section.getFlags() & llvm::ELF::SHF_ALLOC) == 0) continue;
      ensure(section.getAlignment().value() <= kAlignment,
             "sections need no more than a cache line");
      code_.bytes.resize(aligned(std::ssize(code_.bytes)));
      starts_[section.getIndex()] = append(checked(section.getContents()));
    }
    for (const object::SectionRef& relocations : file_->sections()) {
      const object::section_iterator section = checked(relocations.getRelocatedSection());
      if (section == file_->section_end() || !starts_.contains(section->getIndex())) continue;
      for (const object::ELFRelocationRef relocation : relocations.relocations()) {
        relocate(relocation, starts_[section->getIndex()]);
      }
    }
    for (const object::SymbolRef& symbol : file_->symbols()) {
      if (checked(symbol.getName()) == entry_name) code_.entry = position(symbol);
    }
    return std::move(code_);
  }

 private:
  size_t append(llvm::StringRef data) {
    const auto bytes = std::as_bytes(std::span(data.data(), data.size()));
    code_.bytes.insert(code_.bytes.end(), bytes.begin(), bytes.end());
    return code_.bytes.size() - bytes.size();
  }

  size_t position(const object::SymbolRef& symbol) {
    const object::section_iterator section = checked(symbol.getSection());
    if (section == file_->section_end()) return stub(checked(symbol.getName()).str());
    return starts_.at(section->getIndex()) + checked(symbol.getValue());
  }

  /// `jmp *0(%rip)`, followed by the slot that the loader fills.
  size_t stub(const std::string& name) {
    const auto [entry, is_new] = stubs_.try_emplace(name);
    if (is_new) {
      entry->second = append({"\xFF\x25\0\0\0\0", 6});
      code_.imports.push_back({name, append(std::string(sizeof(void*), '\0'))});
    }
    return entry->second;
  }

  void relocate(const object::ELFRelocationRef& relocation, size_t section_start) {
    const uint64_t type = relocation.getType();
    ensure(type == llvm::ELF::R_X86_64_PC32 || type == llvm::ELF::R_X86_64_PLT32,
           "all references are relative");
    const size_t place = section_start + relocation.getOffset();
    const auto distance = static_cast<int32_t>(position(*relocation.getSymbol()) +
                                               checked(relocation.getAddend()) - place);
    std::memcpy(&code_.bytes.at(place), &distance, sizeof distance);
  }

  const object::ObjectFile* file_;
  MachineCode code_;
  std::map<uint64_t, size_t> starts_;  // by section index
  std::map<std::string, size_t> stubs_;
};

}  // namespace

MachineCode link(llvm::StringRef object_file, llvm::StringRef entry_name) {
  const auto file = checked(object::ObjectFile::createELFObjectFile({object_file, entry_name}));
  return Linker(*file).link(entry_name);
}

}  // namespace afterglow::codegen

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

/// The two architectures' types have different numbers.
uint32_t relocated(uint64_t type, uint32_t word, int64_t place, int64_t goal) {
  using namespace llvm::ELF;
  const auto field = [](int64_t value, unsigned bits, unsigned first) {
    return (static_cast<uint32_t>(value) & llvm::maskTrailingOnes<uint32_t>(bits)) << first;
  };
  constexpr int64_t kPage = 4096;
  const auto in_page = [&](int64_t scale) { return word | field(goal % kPage / scale, 12, 10); };
  switch (type) {
    case R_X86_64_PC32:
    case R_X86_64_PLT32:
    case R_AARCH64_PREL32: return goal - place;
    case R_AARCH64_CALL26:
    case R_AARCH64_JUMP26: return word | field((goal - place) / 4, 26, 0);
    case R_AARCH64_ADR_PREL_PG_HI21: {
      // ADRP would tie the image to the start of a page. ADR, which differs in the top bit, finds
      // the "page" as counted from the start of the image.
      const int64_t distance = goal - (goal % kPage) - place;
      require<UnsupportedError>(llvm::isInt<21>(distance), "a kernel for AArch64 is over 1 MiB");
      return field(word, 31, 0) | field(distance, 2, 29) | field(distance >> 2, 19, 5);
    }
    case R_AARCH64_ADD_ABS_LO12_NC:
    case R_AARCH64_LDST8_ABS_LO12_NC: return in_page(1);
    case R_AARCH64_LDST16_ABS_LO12_NC: return in_page(2);
    case R_AARCH64_LDST32_ABS_LO12_NC: return in_page(4);
    case R_AARCH64_LDST64_ABS_LO12_NC: return in_page(8);
    case R_AARCH64_LDST128_ABS_LO12_NC: return in_page(16);
    default: unreachable("all references are relative");
  }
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

  /// A jump through the slot that follows it, which the loader fills.
  size_t stub(const std::string& name) {
    constexpr llvm::StringRef kOnX86("\xFF\x25\0\0\0\0", 6);            // jmp *0(%rip)
    constexpr llvm::StringRef kOnArm("\x50\0\0\x58\0\x02\x1F\xD6", 8);  // ldr x16, 8; br x16
    const auto [entry, is_new] = stubs_.try_emplace(name);
    if (is_new) {
      code_.bytes.resize(llvm::alignTo(code_.bytes.size(), sizeof(void*)));
      entry->second = append(file_->getArch() == llvm::Triple::aarch64 ? kOnArm : kOnX86);
      code_.imports.push_back({name, append(std::string(sizeof(void*), '\0'))});
    }
    return entry->second;
  }

  void relocate(const object::ELFRelocationRef& relocation, size_t section_start) {
    const auto place = static_cast<int64_t>(section_start + relocation.getOffset());
    const auto goal =
        static_cast<int64_t>(position(*relocation.getSymbol())) + checked(relocation.getAddend());
    uint32_t word = 0;
    std::memcpy(&word, &code_.bytes.at(place), sizeof word);
    word = relocated(relocation.getType(), word, place, goal);
    std::memcpy(&code_.bytes.at(place), &word, sizeof word);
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

#include "platform/executable_memory.h"

#include <sys/mman.h>

#include <algorithm>
#include <cstring>
#include <new>
#include <system_error>

#include "base/buffer.h"
#include "base/element.h"
#include "platform/imports.h"

namespace afterglow::platform {
namespace {

float widen_half(Float16 x) { return static_cast<float>(x); }
Float16 narrow_to_half(float x) { return static_cast<Float16>(x); }

void* resolve(const std::string& name) {
  // LLVM calls these two where the CPU cannot convert float16, and no shared library is sure to
  // export them.
  if (name == "__extendhfsf2") return reinterpret_cast<void*>(widen_half);
  if (name == "__truncsfhf2") return reinterpret_cast<void*>(narrow_to_half);
  void* address = find_import(name.c_str());
  require(address != nullptr, "generated code calls {}, which this library does not offer", name);
  return address;
}

}  // namespace

LoadedCode::LoadedCode(std::span<const MachineCode> kernels) {
  size_t bytes = 0;
  for (const MachineCode& kernel : kernels) bytes += aligned(std::ssize(kernel.bytes));
  if (bytes == 0) return;
  void* pages = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (pages == MAP_FAILED) throw std::bad_alloc();
  pages_.reset(pages, [bytes](void* start) { munmap(start, bytes); });

  auto* next = static_cast<std::byte*>(pages);
  for (const MachineCode& kernel : kernels) {
    std::ranges::copy(kernel.bytes, next);
    for (const MachineCode::Import& needed : kernel.imports) {
      const void* address = resolve(needed.name);
      std::memcpy(next + needed.offset, static_cast<const void*>(&address), sizeof address);
    }
    entries_.push_back(reinterpret_cast<KernelFunction>(next + kernel.entry));
    next += aligned(std::ssize(kernel.bytes));
  }
  __builtin___clear_cache(static_cast<char*>(pages), reinterpret_cast<char*>(next));
  if (mprotect(pages, bytes, PROT_READ | PROT_EXEC) != 0) {
    fail("the system does not allow generated code to run: {}",
         std::generic_category().message(errno));
  }
}

}  // namespace afterglow::platform

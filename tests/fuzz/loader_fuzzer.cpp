// Any file gives a FormatError, or a model that can be written again and tried.
#include <algorithm>
#include <cstdlib>

#include "base/error.h"
#include "graph/verify.h"
#include "storage/layout.h"
#include "storage/model.h"
#include "trial.h"

// NOLINTBEGIN(readability-identifier-naming): libFuzzer's
extern "C" size_t LLVMFuzzerMutate(uint8_t* data, size_t size, size_t most);
// NOLINTEND(readability-identifier-naming)

namespace afterglow::test {
namespace {

void load(const Bytes& file) try {
  const storage::Model model = storage::read_model(storage::memory_source(file));
  storage::write_model(model, [](std::span<const std::byte> /*unused*/) {});
  ++tally.valid;
  Random random(storage::checksum(file));
  for (const storage::Function& function : model.functions) {
    for (const auto& graph : function.variants) {
      graph::verify(*graph);
      compile_and_run(*graph, random);
    }
  }
} catch (const FormatError&) {
  return;
}

}  // namespace
}  // namespace afterglow::test

using namespace afterglow::test;

// NOLINTBEGIN(readability-identifier-naming): libFuzzer's

extern "C" int LLVMFuzzerInitialize(int* /*argc*/, char*** /*argv*/) {
  return std::atexit(print_tally);
}

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  ++tally.files;
  load(bytes_at(data, size));
  return 0;
}

extern "C" size_t LLVMFuzzerCustomMutator(uint8_t* data, size_t size, size_t most, unsigned seed) {
  Random random(seed);
  std::optional<Bytes> file;
  if (!random.one_in(5)) file = with_graph_mutated(bytes_at(data, size), random);
  if (!file || file->size() > most) {
    file = bytes_at(data, LLVMFuzzerMutate(data, size, most));
    if (!random.one_in(4)) file = with_header_mended(std::move(*file));
  }
  std::ranges::copy(*file, reinterpret_cast<std::byte*>(data));
  return file->size();
}

// NOLINTEND(readability-identifier-naming)

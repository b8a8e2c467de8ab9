// Any file gives a FormatError, or a model that can be written again and tried.
#include "base/error.h"
#include "graph/verify.h"
#include "harness.h"
#include "storage/layout.h"
#include "storage/model.h"
#include "trial.h"

namespace afterglow::test {

void try_file(const Bytes& file) try {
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

Bytes mutated(const Bytes& file, size_t most, Random& random) {
  if (!random.one_in(5)) {
    std::optional<Bytes> other = with_graph_mutated(file, random);
    if (other && other->size() <= most) return std::move(*other);
  }
  Bytes other = with_bytes_mutated(file, most);
  return random.one_in(4) ? other : with_header_mended(std::move(other));
}

}  // namespace afterglow::test

// Any text either gives a valid graph or an Error.
#include "base/error.h"
#include "graph/text.h"
#include "graph/verify.h"

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer's
extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace afterglow;
  try {
    const graph::Graph graph = graph::parse({reinterpret_cast<const char*>(data), size});
    graph::verify(graph);
    graph::parse(graph::print(graph));
  } catch (const Error&) {
    return 0;
  }
  return 0;
}

// Changes to model files of which most give valid graphs, as changes to bytes seldom do.
#pragma once

#include <cstddef>
#include <optional>
#include <vector>

#include "random.h"

namespace afterglow::test {

using Bytes = std::vector<std::byte>;

/// A file with a graph like that of `file`, or with a new one. Nothing if the attempt fails.
std::optional<Bytes> with_graph_mutated(const Bytes& file, Random& random);

/// With the length and the checksums that fit its header, so that reading gets past those.
Bytes with_header_mended(Bytes file);

}  // namespace afterglow::test

// Between libFuzzer and a fuzzer of model files.
#pragma once

#include "mutation.h"

namespace afterglow::test {

// Each fuzzer defines these two.
void try_file(const Bytes& file);
/// The result has at most `most` bytes.
Bytes mutated(const Bytes& file, size_t most, Random& random);

/// As libFuzzer would change it by itself.
Bytes with_bytes_mutated(Bytes file, size_t most);

}  // namespace afterglow::test

#include "harness.h"

#include <fmt/format.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>

#include "trial.h"

// NOLINTBEGIN(readability-identifier-naming): libFuzzer's
extern "C" size_t LLVMFuzzerMutate(uint8_t* data, size_t size, size_t most);
// NOLINTEND(readability-identifier-naming)

namespace afterglow::test {
namespace {

Bytes bytes_at(const uint8_t* data, size_t size) {
  const auto bytes = std::as_bytes(std::span(data, size));
  return {bytes.begin(), bytes.end()};
}

void print_tally() {
  fmt::print(stderr, "{} files, {} valid, {} compiled, {} calls\n", tally.files, tally.valid,
             tally.compiled, tally.calls);
}

}  // namespace

Bytes with_bytes_mutated(Bytes file, size_t most) {
  const size_t size = file.size();
  file.resize(std::max(size, most));
  file.resize(LLVMFuzzerMutate(reinterpret_cast<uint8_t*>(file.data()), size, most));
  return file;
}

}  // namespace afterglow::test

using namespace afterglow::test;

// NOLINTBEGIN(readability-identifier-naming): libFuzzer's

extern "C" int LLVMFuzzerInitialize(int* /*argc*/, char*** /*argv*/) {
  return std::atexit(print_tally);
}

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  ++tally.files;
  try_file(bytes_at(data, size));
  return 0;
}

extern "C" size_t LLVMFuzzerCustomMutator(uint8_t* data, size_t size, size_t most, unsigned seed) {
  Random random(seed);
  const Bytes file = mutated(bytes_at(data, size), most, random);
  std::ranges::copy(file, reinterpret_cast<std::byte*>(data));
  return file.size();
}

// NOLINTEND(readability-identifier-naming)

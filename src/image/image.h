// A model as it is compiled for some CPUs: all that a library without LLVM needs to run it. Its
// tensors lie apart, in one stretch of bytes that can be mapped.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "platform/cpu.h"
#include "runtime/overlap.h"
#include "runtime/program.h"
#include "runtime/report.h"

namespace afterglow::image {

/// Row-major elements among the weights.
struct Tensor {
  DType dtype;
  Ints shape;
  int64_t offset;
  uint64_t checksum;
};

struct Variant {
  /// Without its constants. In a bundle it has no code either: the system's linker has placed
  /// that, and launches count through all of the bundle's kernels.
  runtime::Program program;
  std::vector<Tensor> constants;
  runtime::Aliasing aliasing;
  runtime::Report report;
};

/// As serving::Function.
struct Function {
  std::string name;
  std::vector<Variant> variants;
  Ints state;
  Ints replaced;
  std::string description;
  std::vector<std::string> result_names;
};

/// The model for one target.
struct Build {
  std::string target;
  platform::Architecture architecture;
  std::vector<std::string> features;
  std::vector<Function> functions;
};

struct InitialSlot {
  std::string name;
  Ints shape;
  /// It is broadcast to the shape, so a cache of zeros takes one element.
  Tensor value;
};

struct Image {
  /// The first that the CPU runs is taken.
  std::vector<Build> builds;
  std::vector<InitialSlot> state;
  std::map<std::string, Tensor> attachments;
  int64_t weight_bytes = 0;
};

/// Any change to what `encode` writes, or to what that means, needs a new one.
inline constexpr uint32_t kVersion = 1;

/// Throws FormatError.
void require_known_version(uint32_t version);

std::string encode(const Image& image);
/// The bytes come with code, so they are trusted.
Image decode(std::span<const std::byte> bytes);

}  // namespace afterglow::image

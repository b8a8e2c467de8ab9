// The interface of a back end's result.
#pragma once

#include <span>

#include "runtime/signature.h"
#include "runtime/threads.h"

namespace afterglow::runtime {

struct Call {
  /// With any strides.
  std::span<const TensorView> inputs;
  /// Room for each output, row-major, that overlaps nothing else.
  std::span<std::byte* const> outputs;
  Team team;
  /// If not empty, receives each step's duration.
  std::span<double> step_seconds;
  /// The values of the signature's `given_sizes`.
  std::span<const int64_t> given_sizes;
};

/// Immutable, so any number of threads may run it at once.
class Executable {
 public:
  Executable() = default;
  Executable(const Executable&) = delete;
  Executable& operator=(const Executable&) = delete;
  virtual ~Executable() = default;

  virtual const Signature& signature() const = 0;
  /// Checks the inputs against the signature first.
  virtual void run(const Call& call) const = 0;
};

}  // namespace afterglow::runtime

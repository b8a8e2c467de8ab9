// What a compiled model takes and returns.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "base/condition.h"
#include "base/sizes.h"
#include "base/strided.h"

namespace afterglow::runtime {

struct Parameter {
  std::string name;
  TensorType type;
};

struct Signature {
  std::vector<Expr> sizes;
  std::vector<Parameter> inputs;
  std::vector<TensorType> outputs;
  /// The model holds, and stays inside its buffers, only for sizes that meet these.
  std::vector<Condition> conditions;

  /// The sizes that cannot be read off an input's shape, so that the caller has to give them.
  std::vector<Expr> given_sizes() const;

  /// Reads the sizes off the arguments and checks these. Throws InputError, naming the argument,
  /// what was expected and what came.
  Sizes bind(std::span<const TensorView> arguments, std::span<const int64_t> given = {}) const;

  /// For an input that the caller will overwrite with an output. Compiled code reads all its inputs
  /// before that, so another that overlaps it would miss the model's write. Throws InputError.
  void require_unshared(std::span<const TensorView> arguments, size_t written) const;
};

}  // namespace afterglow::runtime

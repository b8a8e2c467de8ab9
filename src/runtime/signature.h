// What a compiled model takes and returns.
#pragma once

#include <optional>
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
  bool is_written = false;
  /// The axes from the outermost in memory. An input that lies otherwise is copied. Empty means
  /// row-major.
  Ints order;

  /// Those of a dense tensor. As in PyTorch, an empty axis counts as 1.
  Ints strides_for(std::span<const int64_t> shape) const;
  bool is_dense(const TensorView& tensor) const;
};

struct Signature {
  std::vector<Expr> sizes;
  /// Those of them that get their values during a call: from the data, or by counting.
  std::vector<Expr> inner_sizes;
  std::vector<Parameter> inputs;
  std::vector<Parameter> outputs;
  /// The model holds, and stays inside its buffers, only for sizes that meet these. The program has
  /// those on inner sizes.
  std::vector<Condition> conditions;

  bool is_inner(const Expr& size) const;
  bool comes_from_data(const TensorType& type) const;

  /// The other sizes that cannot be read off an input's shape, so that the caller has to give them.
  std::vector<Expr> given_sizes() const;

  /// Reads the sizes off the arguments and checks these. Throws InputError, naming the argument,
  /// what was expected and what came.
  Sizes bind(std::span<const TensorView> arguments, std::span<const int64_t> given = {}) const;
  /// Likewise, but gives nothing if only the sizes do not fit.
  std::optional<Sizes> try_bind(std::span<const TensorView> arguments,
                                std::span<const int64_t> given = {}) const;
};

}  // namespace afterglow::runtime

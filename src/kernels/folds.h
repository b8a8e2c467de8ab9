// Folds many terms into one with vectors, and keeps long sums accurate.
#pragma once

#include <functional>

#include "base/shape.h"
#include "loops/builder.h"

namespace afterglow::kernels {

using TermAt = std::function<loops::Value(const Index&, const loops::Mask&)>;

void accumulate(loops::Builder& b, Fn fn, const loops::Variable& total, loops::Value term,
                const loops::Mask& mask = {});

/// A loop for each axis but the last, which lets an interruption end it.
void for_each_row(loops::Builder& b, const Shape& shape,
                  const std::function<void(const Index&)>& body);

/// Folds `term` over all of `shape` into a scalar, with the last axis in vectors.
loops::Value fold(loops::Builder& b, Fn fn, DType dtype, const Shape& shape, const TermAt& term);

}  // namespace afterglow::kernels

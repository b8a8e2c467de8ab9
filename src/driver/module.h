// From a model that suits any CPU to a module for this one, and back.
#pragma once

#include "compiler/compiler.h"
#include "serving/module.h"
#include "storage/model.h"

namespace afterglow::quantize {
struct Trial;
}

namespace afterglow::driver {

/// An empty pool, or null for a model of one graph, whose weights need not have names.
std::shared_ptr<compiler::WeightPool> pool_for(const storage::Model& model);

/// Only specializations read the model's file afterwards. With a `trial`, it has that precision,
/// and none of those.
serving::Module compile_module(const storage::Model& model, compiler::Options options,
                               const quantize::Trial* trial = nullptr);

/// Throws UnsupportedError if it cannot be saved.
storage::Model stored_model(const serving::Module& module, std::vector<Slot> state);

}  // namespace afterglow::driver

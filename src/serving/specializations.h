// The code for calls that none of a function's variants serves, compiled as they come.
#pragma once

#include <list>
#include <mutex>

#include "compiler/compiler.h"
#include "platform/fork.h"
#include "storage/model.h"

namespace afterglow::serving {

/// Any number of threads may use it at once. It keeps those that were used last.
class Specializations {
 public:
  static constexpr size_t kMostKept = 32;

  /// The options' pool of weights is shared as it is now, and never added to.
  Specializations(storage::Specializer specialize, compiler::Options options)
      : specialize_(std::move(specialize)), options_(std::move(options)) {}

  /// Null if there is none yet.
  std::shared_ptr<const compiler::Compiled> find(std::span<const TensorView> inputs);
  /// Calls that have theirs go on meanwhile.
  std::shared_ptr<const compiler::Compiled> compile(std::span<const TensorView> inputs);

 private:
  struct Entry {
    compiler::Compiled compiled;
    std::map<size_t, Array> values;
    /// So that the next one packs no weight again.
    std::shared_ptr<const compiler::WeightPool> weights;

    bool serves(std::span<const TensorView> inputs) const;
  };

  struct Cache {
    std::mutex compiling;
    std::mutex listing;
    std::list<std::shared_ptr<const Entry>> entries;  // from the one that was used last
  };

  storage::Specializer specialize_;
  compiler::Options options_;
  platform::PerProcess<Cache> cache_;
};

}  // namespace afterglow::serving

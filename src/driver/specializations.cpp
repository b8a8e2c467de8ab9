#include "driver/specializations.h"

#include <algorithm>
#include <list>
#include <mutex>

#include "graph/copy.h"
#include "platform/fork.h"

namespace afterglow::driver {
namespace {

constexpr size_t kMostKept = 32;

class Specializations final : public serving::Specializations {
 public:
  Specializations(storage::Specializer specialize, compiler::Options options)
      : specialize_(std::move(specialize)), options_(std::move(options)) {}

  std::shared_ptr<const compiler::Compiled> find(std::span<const TensorView> inputs) override;
  std::shared_ptr<const compiler::Compiled> compile(std::span<const TensorView> inputs) override;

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

bool Specializations::Entry::serves(std::span<const TensorView> inputs) const {
  const runtime::Signature& signature = compiled.executable->signature();
  const auto has_rank = [](const runtime::Parameter& parameter, const TensorView& input) {
    return parameter.type.shape.size() == input.shape.size();
  };
  const auto has_value = [&](const auto& fixed) {
    return std::ranges::equal(Array(inputs[fixed.first], nullptr).clone().view().extent(),
                              fixed.second.view().extent());
  };
  return std::ranges::equal(signature.inputs, inputs, has_rank) && signature.try_bind(inputs) &&
         std::ranges::all_of(values, has_value);
}

std::shared_ptr<const compiler::Compiled> Specializations::find(
    std::span<const TensorView> inputs) {
  Cache& cache = cache_.get();
  const std::scoped_lock lock(cache.listing);
  const auto found =
      std::ranges::find_if(cache.entries, [&](const auto& entry) { return entry->serves(inputs); });
  if (found == cache.entries.end()) return nullptr;
  cache.entries.splice(cache.entries.begin(), cache.entries, found);
  return {*found, &(*found)->compiled};
}

std::shared_ptr<const compiler::Compiled> Specializations::compile(
    std::span<const TensorView> inputs) {
  Cache& cache = cache_.get();
  const std::scoped_lock turn(cache.compiling);
  if (auto found = find(inputs)) return found;  // another thread was first

  // The model's own pool is empty if no graph serves all calls. Then the first one's takes its
  // place.
  std::shared_ptr<const compiler::WeightPool> shared = options_.weights;
  if (const std::scoped_lock lock(cache.listing); shared->arrays.empty() && !cache.entries.empty())
    shared = cache.entries.front()->weights;
  compiler::Options options = options_;
  options.weights = std::make_shared<compiler::WeightPool>(*shared);
  storage::Specialization made = specialize_(inputs);
  const auto entry = std::make_shared<const Entry>(
      Entry{compiler::compile(graph::clone(*made.graph), options), std::move(made.values),
            shared->arrays.empty() ? options.weights : shared});

  const std::scoped_lock lock(cache.listing);
  cache.entries.push_front(entry);
  if (cache.entries.size() > kMostKept) cache.entries.pop_back();
  return {entry, &entry->compiled};
}

}  // namespace

std::shared_ptr<serving::Specializations> make_specializations(storage::Specializer specialize,
                                                               compiler::Options options) {
  return std::make_shared<Specializations>(std::move(specialize), std::move(options));
}

}  // namespace afterglow::driver

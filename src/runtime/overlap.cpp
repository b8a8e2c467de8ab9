#include "runtime/overlap.h"

#include <algorithm>

#include "base/array.h"

namespace afterglow::runtime {
namespace {

struct Extent {
  const std::byte* begin;
  const std::byte* end;
  int64_t input;
};

/// Pairs of inputs that share memory, of which at least one is written to.
std::vector<std::pair<int64_t, int64_t>> find_overlaps(const Signature& signature,
                                                       std::span<const TensorView> inputs) {
  std::vector<Extent> extents;
  extents.reserve(inputs.size());
  for (int64_t i = 0; i < std::ssize(inputs); ++i) {
    const std::span<std::byte> bytes = inputs[i].extent();
    if (!bytes.empty()) extents.push_back({bytes.data(), bytes.data() + bytes.size(), i});
  }
  std::ranges::sort(extents, {}, &Extent::begin);
  std::vector<std::pair<int64_t, int64_t>> pairs;
  for (auto a = extents.begin(); a != extents.end(); ++a) {
    for (auto b = a + 1; b != extents.end() && b->begin < a->end; ++b) {
      if (signature.inputs[a->input].is_written) {
        pairs.emplace_back(a->input, b->input);
      } else if (signature.inputs[b->input].is_written) {
        pairs.emplace_back(b->input, a->input);
      }
    }
  }
  return pairs;
}

class Guarded final : public Executable {
 public:
  Guarded(std::shared_ptr<const Executable> apart, Aliasing aliasing, FollowWrites follow)
      : apart_(std::move(apart)), aliasing_(std::move(aliasing)), follow_(std::move(follow)) {}

  const Signature& signature() const override { return apart_->signature(); }

  void run(const CallFrame& call, Sizes& sizes) const override {
    const auto pairs = find_overlaps(signature(), call.inputs);
    if (pairs.empty()) {
      apart_->run(call, sizes);
      return;
    }
    Ints shared;
    bool sees_a_write = false;
    for (const auto& [written, other] : pairs) {
      const bool is_mutual = signature().inputs[other].is_written;
      sees_a_write = sees_a_write || is_reread(other) || (is_mutual && is_reread(written));
      shared.push_back(other);
      if (is_mutual) shared.push_back(written);
    }
    require<InputError>(
        aliasing_.may_overlap && (follow_ || !sees_a_write),
        "argument '{}': expected memory of its own, because the model writes to it, "
        "got memory shared with '{}'",
        signature().inputs[pairs[0].first].name, signature().inputs[pairs[0].second].name);
    sees_a_write ? follow_(signature(), call, sizes) : run_on_copies(call, sizes, shared);
  }

 private:
  bool is_reread(int64_t input) const { return std::ranges::count(aliasing_.reread, input) > 0; }

  void run_on_copies(CallFrame call, Sizes& sizes, const Ints& shared) const {
    const std::span<const TensorView> own = call.inputs;
    std::vector<TensorView> inputs(own.begin(), own.end());
    std::vector<Array> copies(own.size());
    for (const int64_t input : shared)
      inputs[input] = (copies[input] = Array(own[input], nullptr).clone()).view();
    call.inputs = inputs;
    apart_->run(call, sizes);
    for (const int64_t input : aliasing_.written) {
      if (inputs[input].data != own[input].data) copy(inputs[input], own[input]);
    }
  }

  std::shared_ptr<const Executable> apart_;
  Aliasing aliasing_;
  FollowWrites follow_;
};

}  // namespace

std::shared_ptr<const Executable> guard_overlaps(std::shared_ptr<const Executable> apart,
                                                 Aliasing aliasing, FollowWrites follow) {
  if (aliasing.written.empty()) return apart;
  return std::make_shared<const Guarded>(std::move(apart), std::move(aliasing), std::move(follow));
}

}  // namespace afterglow::runtime

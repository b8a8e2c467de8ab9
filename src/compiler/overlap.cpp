#include "compiler/overlap.h"

#include <algorithm>

#include "compiler/backends.h"

namespace afterglow::compiler {
namespace {

struct Extent {
  const std::byte* begin;
  const std::byte* end;
  int64_t input;
};

/// Pairs of inputs that share memory, of which at least one is written to.
std::vector<std::pair<int64_t, int64_t>> find_overlaps(const runtime::Signature& signature,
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

class Guarded final : public runtime::Executable {
 public:
  Guarded(std::shared_ptr<const runtime::Executable> apart,
          std::shared_ptr<const graph::Graph> graph, graph::Writes writes, Ints reread)
      : apart_(std::move(apart)),
        graph_(std::move(graph)),
        writes_(std::move(writes)),
        reread_(std::move(reread)) {}

  const runtime::Signature& signature() const override { return apart_->signature(); }

  void run(const runtime::CallFrame& call, Sizes& sizes) const override {
    const auto pairs = find_overlaps(signature(), call.inputs);
    if (pairs.empty()) {
      apart_->run(call, sizes);
      return;
    }
    require<InputError>(
        writes_.may_overlap,
        "argument '{}': expected memory of its own, because the model writes to it, "
        "got memory shared with '{}'",
        signature().inputs[pairs[0].first].name, signature().inputs[pairs[0].second].name);
    Ints shared;
    bool sees_a_write = false;
    for (const auto& [written, other] : pairs) {
      const bool is_mutual = signature().inputs[other].is_written;
      sees_a_write = sees_a_write || is_reread(other) || (is_mutual && is_reread(written));
      shared.push_back(other);
      if (is_mutual) shared.push_back(written);
    }
    // Without a graph, its work on constants has failed, and so will the call.
    if (sees_a_write && graph_) {
      interpret(*graph_, signature(), call, sizes, /*follows_overlap=*/true);
    } else {
      run_on_copies(call, sizes, shared);
    }
  }

 private:
  bool is_reread(int64_t input) const { return std::ranges::count(reread_, input) > 0; }

  void run_on_copies(runtime::CallFrame call, Sizes& sizes, const Ints& shared) const {
    const std::span<const TensorView> own = call.inputs;
    std::vector<TensorView> inputs(own.begin(), own.end());
    std::vector<Array> copies(own.size());
    for (const int64_t input : shared)
      inputs[input] = (copies[input] = Array(own[input], nullptr).clone()).view();
    call.inputs = inputs;
    apart_->run(call, sizes);
    for (const int64_t input : writes_.inputs) {
      if (inputs[input].data != own[input].data) copy(inputs[input], own[input]);
    }
  }

  std::shared_ptr<const runtime::Executable> apart_;
  std::shared_ptr<const graph::Graph> graph_;
  graph::Writes writes_;
  Ints reread_;
};

}  // namespace

Overlaps::Overlaps(const graph::Graph& graph) : writes_(graph.writes()) {
  for (const graph::Value node : graph.nodes()) {
    if (node.is(graph::Op::Reread)) reread_.push_back(node->attributes.axes[0]);
  }
}

std::shared_ptr<const runtime::Executable> Overlaps::guard(
    std::shared_ptr<const runtime::Executable> apart, const graph::CompactGraph* graph) const {
  if (writes_.inputs.empty()) return apart;
  auto whole = need_the_graph() && graph != nullptr
                   ? std::make_shared<const graph::Graph>(graph->expanded())
                   : nullptr;
  return std::make_shared<const Guarded>(std::move(apart), std::move(whole), writes_, reread_);
}

}  // namespace afterglow::compiler

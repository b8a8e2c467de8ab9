#include "bundle/bundle.h"

#include <algorithm>
#include <cctype>
#include <map>

#include "base/hash.h"
#include "bundle/c_text.h"
#include "graph/copy.h"
#include "schedule/schedule.h"

namespace afterglow::bundle {
namespace {

void check(const storage::Function& function, const std::string& name) {
  const auto is_word = [](unsigned char c) { return std::isalnum(c) != 0 || c == '_'; };
  require(!name.empty() && std::isalpha(static_cast<unsigned char>(name[0])) != 0 &&
              std::ranges::all_of(name, is_word),
          "a bundle's name must be a C identifier that starts with a letter, not '{}'", name);
  const graph::Graph& graph = *function.variants[0];
  const runtime::Signature signature = schedule::signature_of(graph);
  require<UnsupportedError>(
      signature.sizes.size() == signature.inner_sizes.size(),
      "a bundle's memory has a fixed size: compile the model without dynamic shapes");
  require<UnsupportedError>(graph.writes().inputs.empty() && function.state.empty(),
                            "a bundle cannot hold a model that writes to its inputs or buffers");
}

void require_fixed_memory(const runtime::Program& program) {
  const auto varies = [&](const runtime::Parameter& output) {
    return program.signature.comes_from_data(output.type);
  };
  require<UnsupportedError>(
      program.arenas.size() == 1 && std::ranges::none_of(program.signature.outputs, varies),
      "a bundle's memory has a fixed size, but this model's depends on its data");
}

std::vector<const Target*> fastest_first(const std::vector<std::string>& names) {
  require(!names.empty(), "a bundle needs at least one target");
  std::vector<const Target*> targets;
  for (const std::string& name : names) {
    const Target* target = &find_target(name);
    require(targets.empty() || target->architecture == targets[0]->architecture,
            "the targets {} and {} are of different architectures, and need a bundle each",
            names[0], name);
    if (std::ranges::count(targets, target) == 0) targets.push_back(target);
  }
  std::ranges::sort(targets);
  return targets;
}

/// Lays tensors out in the order of their use, which prefetching counts on. One that an earlier
/// target has too is not written again.
class WeightWriter {
 public:
  explicit WeightWriter(const Sink& sink) : sink_(&sink) {}

  int64_t add(const Array& tensor) {
    const std::span<const std::byte> bytes(tensor.view().data, byte_size(tensor.type()).value());
    const auto [entry, is_new] = offsets_.try_emplace(digest(bytes), size_);
    if (is_new) {
      write(bytes);
      write(std::vector<std::byte>(aligned(size_) - size_));
    }
    return entry->second;
  }

  void write(std::span<const std::byte> bytes) {
    if (!bytes.empty()) (*sink_)(bytes);
    size_ += std::ssize(bytes);
  }

  int64_t size() const { return size_; }
  std::string stamp() const { return digest(fmt::format("{}", offsets_)); }

 private:
  const Sink* sink_;
  std::map<std::string, int64_t> offsets_;
  int64_t size_ = 0;
};

}  // namespace

Bundle make_bundle(const storage::Function& function, const std::string& name,
                   const std::vector<std::string>& targets, compiler::Options options,
                   const Sink& sink) {
  check(function, name);
  Bundle bundle{};
  Contents contents{.name = name};
  WeightWriter weights(sink);
  for (const Target* target : fastest_first(targets)) {
    options.target = target->name;
    auto [program, objects] = compiler::compile_ahead(graph::clone(*function.variants[0]), options,
                                                      kernel_prefix(name, *target));
    require_fixed_memory(program);
    Ints offsets;
    for (const Array& constant : std::exchange(program.constants, {}))
      offsets.push_back(weights.add(constant));
    contents.variants.push_back({target, std::move(program), objects.size(), std::move(offsets)});
    bundle.objects = joined(std::move(bundle.objects), objects);
    bundle.is_for_arm = target->architecture == Architecture::Arm;
  }
  contents.calls_float16_conversions =
      std::ranges::any_of(bundle.objects, [](const std::string& object) {
        return object.find("__extendhfsf2") != std::string::npos ||
               object.find("__truncsfhf2") != std::string::npos;
      });
  contents.stamp = weights.stamp();
  weights.write(std::as_bytes(std::span(contents.stamp)));
  contents.weight_bytes = weights.size();
  bundle.header = write_header(contents);
  bundle.source = write_source(contents);
  return bundle;
}

}  // namespace afterglow::bundle

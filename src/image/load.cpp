#include "image/load.h"

#include "base/hash.h"
#include "runtime/parallel.h"
#include "runtime/runner.h"

namespace afterglow::image {
namespace {

Build& choose(std::vector<Build>& builds) {
  std::vector<std::string> reasons;
  for (Build& build : builds) {
    std::vector<std::string> lacking = build.features;
    std::erase_if(lacking, platform::host_has);
    if (build.architecture != platform::kHostArchitecture)
      lacking = {std::string(to_string(build.architecture))};
    if (lacking.empty()) return build;
    reasons.push_back(fmt::format("'{}' needs {}", build.target, fmt::join(lacking, ", ")));
  }
  fail<CpuError>("the model was compiled for other CPUs than this: {}", fmt::join(reasons, "; "));
}

/// Hands out tensors, and then checks all of those at once.
class Weights {
 public:
  explicit Weights(const platform::Mapping& mapping) : mapping_(&mapping) {}

  Array take(const Tensor& tensor) {
    const int64_t bytes = byte_size({tensor.dtype, to_shape(tensor.shape)}).value();
    const std::span<const std::byte> place = mapping_->bytes.subspan(tensor.offset, bytes);
    if (bytes > 0) taken_.try_emplace(tensor.offset, place, tensor.checksum);
    // NOLINTNEXTLINE(cppcoreguidelines-pro-type-const-cast): it is only read
    auto* data = const_cast<std::byte*>(place.data());
    return {{tensor.dtype, data, tensor.shape, contiguous_strides(tensor.shape)}, mapping_->owner};
  }

  /// It also brings in their pages, which the first call would have to do otherwise.
  void check(runtime::Team team) const {
    std::vector<Piece> pieces;
    for (const auto& [offset, piece] : taken_) pieces.push_back(piece);
    runtime::parallel_for(team, pieces.size(), [&](size_t i) {
      require<FormatError>(hash(pieces[i].first) == pieces[i].second,
                           "the weights fail their checksum: they are damaged, or another model's");
    });
  }

 private:
  using Piece = std::pair<std::span<const std::byte>, uint64_t>;

  const platform::Mapping* mapping_;
  std::map<int64_t, Piece> taken_;
};

runtime::Compiled make_ready(Variant variant, Weights& weights,
                             std::span<const KernelFunction> linked) {
  runtime::Program& program = variant.program;
  for (const Tensor& constant : variant.constants)
    program.constants.push_back(weights.take(constant));
  platform::LoadedCode code = linked.empty()
                                  ? platform::LoadedCode(std::exchange(program.kernels, {}))
                                  : platform::LoadedCode(linked);
  return {guard_overlaps(runtime::load(std::move(program), std::move(code)),
                         std::move(variant.aliasing)),
          std::move(variant.report)};
}

}  // namespace

serving::Module load(Image image, const platform::Mapping& weights, runtime::Team team,
                     std::span<const KernelFunction> linked) {
  Build& build = choose(image.builds);
  require<FormatError>(
      std::ssize(weights.bytes) == image.weight_bytes,
      "expected {} bytes of weights, got {}: they are cut short, or another model's",
      image.weight_bytes, weights.bytes.size());
  Weights tensors(weights);
  serving::Module module{.has_graphs = false};
  for (auto& [name, variants, state, replaced, description, result_names] : build.functions) {
    serving::Function& function = module.functions.emplace_back(
        serving::Function{name, {}, state, replaced, description, result_names});
    for (Variant& variant : variants)
      function.variants.push_back(make_ready(std::move(variant), tensors, linked));
  }
  std::vector<Slot> slots;
  for (const auto& [name, shape, value] : image.state)
    slots.push_back({name, tensors.take(value).broadcast_to(shape)});
  module.initial_state = std::make_shared<const serving::InitialState>(slots);
  for (const auto& [name, text] : image.attachments) {
    const std::span<const std::byte> bytes = tensors.take(text).view().extent();
    module.attachments[name].assign(reinterpret_cast<const char*>(bytes.data()), bytes.size());
  }
  tensors.check(team);
  return module;
}

}  // namespace afterglow::image

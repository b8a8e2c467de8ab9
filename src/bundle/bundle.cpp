#include "bundle/bundle.h"

#include <algorithm>
#include <cctype>

#include "bundle/c_text.h"
#include "bundle/kernel_text.h"
#include "bundle/loader_text.h"
#include "codegen/codegen.h"
#include "generate/layout.h"
#include "runtime/parallel.h"
#include "schedule/schedule.h"

namespace afterglow::bundle {
namespace {

void check(const Order& order) {
  const std::string& name = order.name;
  const auto is_word = [](unsigned char c) { return std::isalnum(c) != 0 || c == '_'; };
  require(!name.empty() && std::isalpha(static_cast<unsigned char>(name[0])) != 0 &&
              std::ranges::all_of(name, is_word),
          "a bundle's name must be a C identifier that starts with a letter, not '{}'", name);
  require(order.targets.front().architecture == order.targets.back().architecture,
          "the targets {} and {} are of different architectures, and need a bundle each",
          order.targets.front().name, order.targets.back().name);
}

bool generates(const storage::Model& model) {
  return model.attachments.contains(generate::kDescription);
}

void require_fixed(bool holds, std::string_view otherwise) {
  require<UnsupportedError>(holds, "the bundle needs the runtime, because the model {}", otherwise);
}

void require_fixed(const storage::Function& function) {
  const graph::Graph& graph = *function.variants[0];
  const runtime::Signature signature = schedule::signature_of(graph);
  require_fixed(signature.sizes.size() == signature.inner_sizes.size(), "has dynamic shapes");
  require_fixed(graph.writes().inputs.empty() && function.state.empty(),
                "writes to its inputs or buffers");
}

void require_fixed(const runtime::Program& program) {
  const auto varies = [&](const runtime::Parameter& output) {
    return program.signature.comes_from_data(output.type);
  };
  require_fixed(
      program.arenas.size() == 1 && std::ranges::none_of(program.signature.outputs, varies),
      "takes the size of its memory from its data");
}

/// Launches then count through all of the objects.
void add_objects(compiler::Assembled& compiled, const Target& target, const Order& order,
                 std::vector<std::string>& objects) {
  const size_t first = objects.size();
  objects.resize(first + compiled.kernels.size());
  runtime::parallel_for(order.options.team, compiled.kernels.size(), [&](size_t i) {
    objects[first + i] =
        codegen::generate_object(compiled.kernels[i], target, kernel_name(order.name, first + i));
  });
  for (runtime::Instruction& instruction : compiled.program.instructions) {
    if (auto* launch = std::get_if<runtime::Launch>(&instruction)) launch->kernel += first;
  }
}

}  // namespace

Bundle make_fixed_bundle(Order order) {
  check(order);
  require_fixed(!generates(order.model), "generates");
  order.model = {.functions = {order.model.functions.at(order.function)},
                 .winograd = order.model.winograd};
  require_fixed(order.model.functions[0]);
  Bundle bundle;
  image::WeightWriter weights(order.sink);
  Contents contents{.name = order.name};
  contents.image = driver::compile_image(order.model, order.targets, order.options, weights,
                                         [&](compiler::Assembled& compiled, const Target& target) {
                                           require_fixed(compiled.program);
                                           add_objects(compiled, target, order, bundle.objects);
                                         });
  contents.stamp = weights.stamp();
  order.sink(std::as_bytes(std::span(contents.stamp)));
  bundle.header = write_header(contents);
  bundle.source = write_source(contents, kernel_text(order.name, bundle.objects));
  return bundle;
}

Bundle make_loadable_bundle(Order order) {
  check(order);
  require(order.name != "afterglow" && order.name != "afterglow_generator",
          "the C API has its own {}_load: give the bundle another name", order.name);
  const auto chosen = order.model.functions.begin() + static_cast<int64_t>(order.function);
  std::rotate(order.model.functions.begin(), chosen, chosen + 1);
  Bundle bundle;
  image::WeightWriter weights(order.sink);
  const image::Image image =
      driver::compile_image(order.model, order.targets, order.options, weights,
                            [&](compiler::Assembled& compiled, const Target& target) {
                              add_objects(compiled, target, order, bundle.objects);
                            });
  const LoaderText text{order.name, &image, generates(order.model)};
  bundle.header = text.header();
  bundle.source = text.source(bundle.objects);
  return bundle;
}

}  // namespace afterglow::bundle

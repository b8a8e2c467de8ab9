#include "bundle/c_text.h"

#include <algorithm>
#include <cctype>

#include "base/error.h"
#include "bundle/kernel_text.h"
#include "bundle/program_text.h"
#include "bundle_texts.h"

namespace afterglow::bundle {
namespace {

using fmt::arg;

constexpr std::string_view kHeader =
    R"(/* The model "{name}", compiled by Afterglow for {targets}. */
#ifndef {NAME}_BUNDLE_H
#define {NAME}_BUNDLE_H

{types}
/* The size of {name}.weights. */
#define {NAME}_WEIGHT_BYTES ((size_t){weight_bytes})
/* The memory that one call writes to, apart from its outputs. */
#define {NAME}_WORKSPACE_BYTES(threads) ((size_t){shared_bytes} + (size_t)(threads) * {thread_bytes})

{sizes}
#ifdef __cplusplus
extern "C" {{
#endif

/* The target whose code runs on this CPU, or null if there is none. */
const char* {name}_target(void);

/* Returns one of the AFTERGLOW_BUNDLE_ codes. `weights` is the contents of {name}.weights, and is
   only read. With a null `threads` the calling thread works alone. Calls may overlap if each has its
   own workspace. Tensors are row-major, and outputs must overlap nothing else. */
int {name}_run(const void* weights, size_t weight_bytes, void* workspace, size_t workspace_bytes,
    const struct afterglow_threads* threads{parameters});

#ifdef __cplusplus
}}
#endif

#endif
)";

constexpr std::string_view kSource = R"(#include "{name}.h"

#define AFTERGLOW_IN_BUNDLE
{runtime}
{kernels}
{programs}
static const struct program* best_program(void) {{
  __attribute__((unused)) const uint64_t features = host_features();
{choices}  return NULL;
}}

/* Asking the CPU takes microseconds in a virtual machine. */
static const struct program* choose(void) {{
  static const struct program* _Atomic chosen;
  if (chosen == NULL) chosen = best_program();
  return chosen;
}}

const char* {name}_target(void) {{ return choose() ? choose()->target : NULL; }}

int {name}_run(const void* weights, size_t weight_bytes, void* workspace, size_t workspace_bytes,
    const struct afterglow_threads* threads{parameters}) {{
  static const char stamp[] = "{stamp}";
  static const struct afterglow_threads alone = {{1, NULL, NULL}};
  void* const tensors[] = {{{tensors}NULL}};
  const struct program* program = choose();
  if (threads == NULL) threads = &alone;
  if (program == NULL) return AFTERGLOW_BUNDLE_UNSUPPORTED_CPU;
  if (!weights || !workspace || threads->count < 1{nulls} ||
      workspace_bytes < {NAME}_WORKSPACE_BYTES(threads->count)) {{
    return AFTERGLOW_BUNDLE_BAD_ARGUMENT;
  }}
  if (weight_bytes != {NAME}_WEIGHT_BYTES ||
      memcmp((const char*)weights + weight_bytes - strlen(stamp), stamp, strlen(stamp)) != 0) {{
    return AFTERGLOW_BUNDLE_WRONG_WEIGHTS;
  }}
  int64_t sizes[{sizes}] = {{0}};
  void* buffers[{buffers}];
  struct call call = {{program, tensors, (char*)weights, NULL, sizes, buffers, 0, 0}};
  return run(&call, workspace, threads);
}}
)";

struct Parameter {
  std::string name;
  TensorType type;
  bool is_input;
  std::string remark;
};

const image::Variant& variant_of(const image::Build& build) {
  return build.functions[0].variants[0];
}

const runtime::Signature& signature_of(const Contents& contents) {
  return variant_of(contents.image.builds[0]).program.signature;
}

std::vector<Parameter> parameters_of(const Contents& contents) {
  const runtime::Signature& signature = signature_of(contents);
  std::vector<Parameter> parameters;
  for (const runtime::Parameter& input : signature.inputs) {
    std::string name = input.name;
    // The name comes from a file, and must not be able to end its comment.
    std::ranges::replace_if(name, [](unsigned char c) { return std::isalnum(c) == 0; }, '_');
    parameters.push_back(
        {fmt::format("input{}", parameters.size()), input.type, true, name + ": "});
  }
  for (const runtime::Parameter& output : signature.outputs)
    parameters.push_back({output.name, output.type, false});
  return parameters;
}

std::string declared(const std::vector<Parameter>& parameters) {
  std::string text;
  for (const auto& [name, type, is_input, remark] : parameters) {
    text += fmt::format(",\n    {}{}* {} /* {}{} */", is_input ? "const " : "",
                        row_of(type.dtype).c_type, name, remark, type);
  }
  return text;
}

std::string choice_text(const image::Build& build) {
  std::string condition = "1";
  for (const std::string& feature : build.features)
    condition += fmt::format(" &&\n      has_feature(features, \"{}\")", feature);
  return fmt::format("  if ({}) return &{};\n", condition, build.target);
}

}  // namespace

std::string write_header(const Contents& contents) {
  int64_t shared_bytes = 0;
  int64_t thread_bytes = 0;
  for (const image::Build& build : contents.image.builds) {
    const runtime::Arena& arena = variant_of(build).program.arenas[0];
    shared_bytes = std::max(shared_bytes, kAlignment + aligned(arena.bytes.value()));
    thread_bytes = std::max(thread_bytes, aligned(arena.scratch_bytes.value()));
  }
  const std::vector<Parameter> parameters = parameters_of(contents);
  std::string sizes;
  for (const Parameter& parameter : parameters) {
    sizes += fmt::format("#define {}_ELEMENTS {}\n", upper(contents.name + "_" + parameter.name),
                         numel(parameter.type.shape));
  }
  return fmt::format(kHeader, arg("name", contents.name), arg("NAME", upper(contents.name)),
                     arg("targets", target_names(contents.image)), arg("types", kTypesText),
                     arg("weight_bytes", contents.image.weight_bytes + contents.stamp.size()),
                     arg("shared_bytes", shared_bytes), arg("thread_bytes", thread_bytes),
                     arg("sizes", sizes), arg("parameters", declared(parameters)));
}

std::string write_source(const Contents& contents, const std::string& kernels) {
  std::string programs;
  std::string choices;
  size_t buffers = 1;  // C has no empty arrays
  for (const image::Build& build : contents.image.builds) {
    programs += program_text(variant_of(build), build.target, contents.name);
    for (const runtime::Instruction& instruction : variant_of(build).program.instructions) {
      if (const auto* launch = std::get_if<runtime::Launch>(&instruction))
        buffers = std::max(buffers, launch->buffers.size());
    }
    choices += choice_text(build);
  }
  const std::vector<Parameter> parameters = parameters_of(contents);
  std::string tensors;
  std::string nulls;
  for (const Parameter& parameter : parameters) {
    tensors += fmt::format("(void*){}, ", parameter.name);
    if (numel(parameter.type.shape) != 0) nulls += " || !" + parameter.name;
  }
  return fmt::format(kSource, arg("name", contents.name), arg("NAME", upper(contents.name)),
                     arg("runtime", kRuntimeText), arg("programs", programs),
                     arg("kernels", kernels), arg("choices", choices),
                     arg("parameters", declared(parameters)), arg("stamp", contents.stamp),
                     arg("tensors", tensors), arg("nulls", nulls), arg("buffers", buffers),
                     arg("sizes", signature_of(contents).sizes.size() + 1));
}

}  // namespace afterglow::bundle

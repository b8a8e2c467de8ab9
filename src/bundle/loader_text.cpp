#include "bundle/loader_text.h"

#include "base/format.h"
#include "bundle/kernel_text.h"
#include "bundle_texts.h"

namespace afterglow::bundle {
namespace {

using fmt::arg;

constexpr std::string_view kLoaderHeader =
    R"(/* The {kind} "{name}", compiled by Afterglow for {targets}.
   {name}_load is at the end, after the C API that then serves it. */
#ifndef {NAME}_BUNDLE_H
#define {NAME}_BUNDLE_H

{api}
#ifdef __cplusplus
extern "C" {{
#endif

/* Maps {name}.weights from this path, and checks it. `pool` may be null. */
afterglow_status {name}_load(const char* weights, const afterglow_thread_pool* pool,
    afterglow_{kind}** {kind});

#ifdef __cplusplus
}}
#endif

#endif
)";

constexpr std::string_view kLoaderSource = R"(#include "{name}.h"

typedef void kernel_function(void);
{kernels}
static kernel_function* const kernels[] = {{{table}NULL}};
static const unsigned char steps[] = {{{steps}}};

afterglow_status {name}_load(const char* weights, const afterglow_thread_pool* pool,
    afterglow_{kind}** {kind}) {{
  static const afterglow_bundle bundle = {{{version}, steps, sizeof steps, kernels, {count}}};
  return {load}(&bundle, weights, pool, {kind});
}}
)";

}  // namespace

std::string LoaderText::header() const {
  return fmt::format(kLoaderHeader, arg("name", name), arg("NAME", upper(name)),
                     arg("kind", generates ? "generator" : "model"),
                     arg("targets", target_names(*image)), arg("api", kApiText));
}

std::string LoaderText::source(std::span<const std::string> objects) const {
  std::string table;
  for (size_t i = 0; i < objects.size(); ++i) table += kernel_name(name, i) + ", ";
  std::string steps;
  for (const unsigned char byte : encode(*image)) steps += fmt::format("{},", byte);
  return fmt::format(
      kLoaderSource, arg("name", name), arg("kind", generates ? "generator" : "model"),
      arg("kernels", kernel_text(name, objects)), arg("table", table), arg("steps", steps),
      arg("version", image::kVersion), arg("count", objects.size()),
      arg("load", generates ? "afterglow_generator_load_bundle" : "afterglow_load_bundle"));
}

}  // namespace afterglow::bundle

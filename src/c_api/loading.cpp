#include "c_api/loading.h"

#include "c_api/support.h"
#include "image/file.h"
#include "image/load.h"

namespace afterglow::c_api {

Pool::Pool(const afterglow_thread_pool* given)
    : given_(given == nullptr ? afterglow_thread_pool{} : *given) {
  require<InputError>(given_.count >= 0, "the number of threads is negative");
  team_ = {given_.run != nullptr ? static_cast<Threads*>(this) : &runtime::own_threads(),
           given_.count > 0 ? given_.count : runtime::default_thread_count()};
}

Loader from_compiled_file(const char* path) {
  require_pointer(path, "the path");
  return [path](runtime::Team team) { return image::load_file(path, team); };
}

Loader from_bundle(const afterglow_bundle* bundle, const char* weights) {
  require_pointer(bundle, "the bundle");
  require_pointer(weights, "the path");
  return [bundle, weights](runtime::Team team) {
    image::require_known_version(bundle->format_version);
    std::vector<KernelFunction> kernels;
    for (const auto kernel : std::span(bundle->kernels, bundle->kernel_count))
      kernels.push_back(reinterpret_cast<KernelFunction>(kernel));
    return image::load(
        image::decode({static_cast<const std::byte*>(bundle->steps), bundle->step_bytes}),
        platform::Mapping(platform::File(weights)), team, kernels);
  };
}

}  // namespace afterglow::c_api

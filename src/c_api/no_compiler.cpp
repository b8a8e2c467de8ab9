// How libafterglow_runtime refuses what holds no code.
#include "c_api/loading.h"

namespace afterglow::c_api {

[[noreturn]] static void refuse_source() {
  fail<UnsupportedError>(
      "this is Afterglow's runtime, which has no compiler, so only its load_compiled functions "
      "work. They take an .agx file, which `afterglow compile MODEL -o model.agx` makes");
}

Loader from_source_file(const char* /*path*/) { refuse_source(); }
Loader from_source_bytes(const void* /*bytes*/, size_t /*size*/) { refuse_source(); }

}  // namespace afterglow::c_api

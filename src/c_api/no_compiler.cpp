// How libafterglow_runtime refuses what holds no code.
#include "c_api/loading.h"

namespace afterglow::c_api {

[[noreturn]] static void refuse_source() {
  fail<UnsupportedError>(
      "this is Afterglow's runtime, which has no compiler: make an .agx file with `afterglow "
      "compile MODEL -o model.agx` and open it with `load_compiled`, or link libafterglow");
}

Loader from_source_file(const char* /*path*/) { refuse_source(); }
Loader from_source_bytes(const void* /*bytes*/, size_t /*size*/) { refuse_source(); }

}  // namespace afterglow::c_api

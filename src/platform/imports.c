#include "platform/imports.h"

#include <math.h>
#include <string.h>

#define ONE(name) {#name, (void*)(name)}
#define BOTH(name) ONE(name), ONE(name##f)

static const struct {
  const char* name;
  void* address;
} imports[] = {
    /* Those that kernels name. */
    BOTH(acos), BOTH(acosh), BOTH(asin), BOTH(asinh), BOTH(atan), BOTH(atan2), BOTH(atanh),
    BOTH(cos), BOTH(cosh), BOTH(erf), BOTH(erfc), BOTH(exp), BOTH(expm1), BOTH(fmod), BOTH(hypot),
    BOTH(lgamma), BOTH(log), BOTH(log10), BOTH(log1p), BOTH(log2), BOTH(pow), BOTH(sin), BOTH(sinh),
    BOTH(tan), BOTH(tanh),
    /* Those that LLVM may put in the place of an instruction or of other calls. */
    BOTH(cbrt), BOTH(ceil), BOTH(exp2), BOTH(floor), BOTH(fma), BOTH(fmax), BOTH(fmin), BOTH(ldexp),
    BOTH(nearbyint), BOTH(rint), BOTH(round), BOTH(sincos), BOTH(sqrt), BOTH(trunc), ONE(memcpy),
    ONE(memmove), ONE(memset)};

AFTERGLOW_EMBEDDED void* find_import(const char* name) {
  for (size_t i = 0; i < sizeof imports / sizeof imports[0]; ++i) {
    if (strcmp(name, imports[i].name) == 0) return imports[i].address;
  }
  return NULL;
}

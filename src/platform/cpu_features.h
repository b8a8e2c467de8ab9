/* What this CPU has. The vendor plays no part, whereas libgcc reports no features for one that it
   does not know. cpuinfo would not do, since a bundle needs nothing but libc. */
#ifndef AFTERGLOW_PLATFORM_CPU_FEATURES_H
#define AFTERGLOW_PLATFORM_CPU_FEATURES_H

#include <stdint.h> /* NOLINT(modernize-deprecated-headers): this is C */

#include "platform/embedded.h"

/* The set of features that both the CPU and the operating system support. Keep the result: in a
   virtual machine it takes a tenth of a millisecond. */
AFTERGLOW_EMBEDDED uint64_t host_features(void);

/* Whether the set has the feature that LLVM calls `name`. */
AFTERGLOW_EMBEDDED int has_feature(uint64_t features, const char* name);

#endif

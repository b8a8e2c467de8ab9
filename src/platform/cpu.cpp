#include "platform/cpu.h"

#include <string>

#include "platform/cpu_features.h"

namespace afterglow::platform {

bool host_has(std::string_view feature) {
  static const uint64_t kFeatures = host_features();
  return has_feature(kFeatures, std::string(feature).c_str()) != 0;
}

}  // namespace afterglow::platform

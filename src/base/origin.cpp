#include "base/origin.h"

namespace afterglow {

std::string to_string(const Origin& origin) {
  std::string text = origin.op.empty() ? "an operator" : origin.op;
  if (!origin.layer.empty()) text += " in " + origin.layer;
  if (!origin.source.empty()) text += " at " + origin.source;
  return text;
}

Origin without_folders(Origin origin) {
  origin.source.erase(0, origin.source.find_last_of("/\\") + 1);
  return origin;
}

}  // namespace afterglow

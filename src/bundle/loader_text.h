// The C of a bundle that holds the runtime.
#pragma once

#include <span>
#include <string>

#include "image/image.h"

namespace afterglow::bundle {

struct LoaderText {
  std::string name;
  const image::Image* image;
  bool generates;

  std::string header() const;
  std::string source(std::span<const std::string> objects) const;
};

}  // namespace afterglow::bundle

// The C of a bundle whose memory has a fixed size.
#pragma once

#include <string>

#include "image/image.h"

namespace afterglow::bundle {

struct Contents {
  std::string name;
  /// Of one function with one variant.
  image::Image image;
  /// It follows the image's weights, and tells whether they are this bundle's.
  std::string stamp;
};

std::string write_header(const Contents& contents);
std::string write_source(const Contents& contents, const std::string& kernels);

}  // namespace afterglow::bundle

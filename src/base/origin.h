#pragma once

#include <string>

namespace afterglow {

/// Where in the user's model a node comes from. Any field may be empty.
struct Origin {
  std::string op;      // "aten::conv2d"
  std::string layer;   // "layer1.0.conv1"
  std::string source;  // "resnet.py:97"

  bool operator==(const Origin&) const = default;
};

/// Such as "aten::conv2d in layer1.0.conv1 at resnet.py:97".
std::string to_string(const Origin& origin);

/// For a file. They would tell of the machine that made it, and mean nothing on another.
Origin without_folders(Origin origin);

}  // namespace afterglow

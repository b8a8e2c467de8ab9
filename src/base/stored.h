// What each kind of model file holds beside its functions, and where its bytes go.
#pragma once

#include <functional>
#include <map>
#include <span>
#include <string>

#include "base/array.h"

namespace afterglow {

/// A tensor that the model keeps from call to call.
struct Slot {
  std::string name;
  Array value;
};

/// Texts that travel with a model, such as its tokenizer, by name.
using Attachments = std::map<std::string, std::string, std::less<>>;

using Sink = std::function<void(std::span<const std::byte>)>;

}  // namespace afterglow

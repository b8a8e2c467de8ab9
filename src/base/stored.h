// What saved and compiled model files have in common.
#pragma once

#include <functional>
#include <map>
#include <span>
#include <string>

#include "base/array.h"

namespace afterglow {

/// As in PNG, the first and last bytes show a transfer that has treated the file as text.
inline constexpr std::string_view kSavedMagic =
    "\x89"
    "AFTERGLOW\r\n";
/// Of a file that holds code.
inline constexpr std::string_view kCompiledMagic =
    "\x89"
    "AGLOWCODE\r\n";

/// A tensor that the model keeps from call to call.
struct Slot {
  std::string name;
  Array value;
};

/// Texts that travel with a model, such as its tokenizer, by name.
using Attachments = std::map<std::string, std::string, std::less<>>;

using Sink = std::function<void(std::span<const std::byte>)>;

}  // namespace afterglow

// Every failure is an exception, and its type says whose mistake it was.
#pragma once

#include <source_location>
#include <stdexcept>
#include <string_view>
#include <utility>

#include "base/format.h"

namespace afterglow {

/// The user asked for something that is wrong in itself, such as a bad broadcast.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// A dimension or an element index is out of range.
class IndexError : public Error {
 public:
  using Error::Error;
};

/// The arguments of a call do not fit what was compiled.
class InputError : public Error {
 public:
  using Error::Error;
};

/// The program is valid, but Afterglow cannot compile it.
class UnsupportedError : public Error {
 public:
  using Error::Error;
};

/// It could, if a size or a number did not vary from call to call.
class VaryingError : public UnsupportedError {
 public:
  using UnsupportedError::UnsupportedError;
};

/// This CPU runs none of a compiled model's code.
class CpuError : public UnsupportedError {
 public:
  using UnsupportedError::UnsupportedError;
};

/// A saved model is damaged, too new, or no model at all.
class FormatError : public Error {
 public:
  using Error::Error;
};

/// One of our own invariants is broken.
class InternalError : public std::logic_error {
 public:
  using std::logic_error::logic_error;
};

template <typename E = Error, typename... Args>
[[noreturn]] void fail(fmt::format_string<Args...> message, Args&&... args) {
  throw E(fmt::format(message, std::forward<Args>(args)...));
}

template <typename E = Error, typename... Args>
void require(bool condition, fmt::format_string<Args...> message, Args&&... args) {
  if (!condition) fail<E>(message, std::forward<Args>(args)...);
}

[[noreturn]] void unreachable(std::string_view what = "unreachable code",
                              std::source_location where = std::source_location::current());

/// Checks an invariant, in every build type.
inline void ensure(bool condition, std::string_view invariant,
                   std::source_location where = std::source_location::current()) {
  if (!condition) unreachable(invariant, where);
}

}  // namespace afterglow

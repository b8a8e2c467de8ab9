#include "frontend/torchscript/settings.h"

#include <mutex>

namespace afterglow::torchscript {
namespace {

std::mutex mutex;
Settings global;

}  // namespace

Settings current_settings() {
  const std::scoped_lock lock(mutex);
  return global;
}

void set_settings(Settings settings) {
  const std::scoped_lock lock(mutex);
  global = std::move(settings);
}

}  // namespace afterglow::torchscript

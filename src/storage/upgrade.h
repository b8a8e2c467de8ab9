// The one place that knows earlier versions of the format.
#pragma once

#include <nlohmann/json.hpp>

#include <cstdint>

namespace afterglow::storage {

/// The header as today's version would have it. Throws Error or a json::exception.
nlohmann::json upgraded(nlohmann::json header, uint32_t version);

}  // namespace afterglow::storage

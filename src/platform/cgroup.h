#pragma once

#include <cstdint>
#include <optional>
#include <string>

namespace afterglow::platform {

/// The tightest CPU quota, rounded up, on this process's cgroups and those above them, of either
/// version. `root` holds `proc` and `sys`.
std::optional<int64_t> cgroup_cpus(const std::string& root = "");

}  // namespace afterglow::platform

#pragma once

#include <filesystem>
#include <optional>

namespace afterglow::platform {

/// The tightest CPU quota, rounded up, on this process's cgroups and those above them, of either
/// version. `root` holds `proc` and `sys`.
std::optional<int64_t> cgroup_cpus(const std::filesystem::path& root = "/");

}  // namespace afterglow::platform

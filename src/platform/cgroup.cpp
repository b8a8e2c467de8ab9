#include "platform/cgroup.h"

#include <algorithm>
#include <fstream>
#include <string>

namespace afterglow::platform {

std::optional<int64_t> cgroup_cpus(const std::filesystem::path& root) {
  namespace fs = std::filesystem;
  std::optional<int64_t> cpus;
  const auto limit = [&](std::istream& quota_file, std::istream& period_file) {
    int64_t quota = 0;
    int64_t period = 0;
    if (quota_file >> quota && period_file >> period && quota > 0 && period > 0) {
      cpus = std::min(cpus.value_or(INT64_MAX), (quota + period - 1) / period);
    }
  };

  // A line is "4:cpu,cpuacct:/path" in version 1, and "0::/path" in version 2. A container may have
  // its own group mounted as the top one, and then the path leads nowhere until its last step.
  const fs::path mounts = root / "sys/fs/cgroup";
  std::ifstream lines(root / "proc/self/cgroup");
  for (std::string number, controllers, path; std::getline(lines, number, ':') &&
                                              std::getline(lines, controllers, ':') &&
                                              std::getline(lines, path);) {
    for (fs::path group = fs::path(path).relative_path();; group = group.parent_path()) {
      if (controllers.empty()) {
        std::ifstream both(mounts / group / "cpu.max");
        limit(both, both);
      } else if (("," + controllers + ",").find(",cpu,") != std::string::npos) {
        for (const fs::path& mount : {mounts / controllers, mounts / "cpu"}) {
          std::ifstream quota(mount / group / "cpu.cfs_quota_us");
          std::ifstream period(mount / group / "cpu.cfs_period_us");
          limit(quota, period);
        }
      }
      if (group.empty()) break;
    }
  }
  return cpus;
}

}  // namespace afterglow::platform

#include "platform/cgroup.h"

#include <algorithm>
#include <cstdlib>
#include <string_view>

#include "platform/files.h"

namespace afterglow::platform {
namespace {

/// Takes what comes before the next `end` off the text.
std::string take_until(std::string_view& text, char end) {
  std::string field(text.substr(0, text.find(end)));
  text.remove_prefix(std::min(field.size() + 1, text.size()));
  return field;
}

}  // namespace

std::optional<int64_t> cgroup_cpus(const std::string& root) {
  std::optional<int64_t> cpus;
  const auto limit = [&](const std::string& quota_and_period) {
    char* rest = nullptr;
    const int64_t quota = std::strtoll(quota_and_period.c_str(), &rest, 10);
    const int64_t period = std::strtoll(rest, nullptr, 10);
    if (quota > 0 && period > 0)
      cpus = std::min(cpus.value_or(INT64_MAX), (quota + period - 1) / period);
  };

  // A line is "4:cpu,cpuacct:/path" in version 1, and "0::/path" in version 2. A container may have
  // its own group mounted as the top one, and then the path leads nowhere until its last step.
  const std::string mounts = root + "/sys/fs/cgroup/";
  const std::string membership = read_text(root + "/proc/self/cgroup");
  for (std::string_view lines = membership; !lines.empty();) {
    take_until(lines, ':');
    const std::string controllers = take_until(lines, ':');
    for (std::string group = take_until(lines, '\n') + "/"; group.starts_with('/');) {
      group.resize(group.rfind('/'));
      if (controllers.empty()) {
        limit(read_text(mounts + group + "/cpu.max"));
      } else if (("," + controllers + ",").find(",cpu,") != std::string::npos) {
        for (const std::string& mount : {mounts + controllers, mounts + "cpu"}) {
          const std::string folder = mount + group;
          limit(read_text(folder + "/cpu.cfs_quota_us") + read_text(folder + "/cpu.cfs_period_us"));
        }
      }
    }
  }
  return cpus;
}

}  // namespace afterglow::platform

#include "platform/fork.h"

#include <pthread.h>

#include <cstdio>
#include <string>

#include "platform/files.h"

namespace afterglow::platform {
namespace {

std::atomic<int> forks = 0;
std::mutex mutex;

const int kHandlers = pthread_atfork([] { mutex.lock(); }, [] { mutex.unlock(); },
                                     [] {
                                       ++forks;
                                       mutex.unlock();
                                     });

/// The kernel's PF_FORKNOEXEC, from the ninth field of the process's status.
bool has_forked_without_exec() {
  constexpr unsigned kFlag = 0x40;
  const std::string status = read_text("/proc/self/stat");
  const char* third = &status[status.rfind(')') + 1];  // the second may hold spaces
  unsigned flags = 0;
  // NOLINTNEXTLINE(bugprone-unchecked-string-to-number-conversion): no flags then
  std::sscanf(third, "%*s %*s %*s %*s %*s %*s %u", &flags);
  return (flags & kFlag) != 0;
}

const bool kWasLoadedInChild = has_forked_without_exec();

}  // namespace

int forks_since_loading() { return forks; }

bool is_forked() { return kWasLoadedInChild || forks > 0; }

std::mutex& process_mutex() { return mutex; }

}  // namespace afterglow::platform

#include "platform/fork.h"

#include <pthread.h>

#include <fstream>
#include <sstream>
#include <string>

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
  std::string line;
  std::getline(std::ifstream("/proc/self/stat"), line, '\0');
  std::istringstream fields(line.substr(line.rfind(')') + 1));  // the second may hold spaces
  std::string skipped;
  for (int field = 3; field < 9; ++field) fields >> skipped;
  unsigned flags = 0;
  fields >> flags;
  return (flags & kFlag) != 0;
}

const bool kWasLoadedInChild = has_forked_without_exec();

}  // namespace

int forks_since_loading() { return forks; }

bool is_forked() { return kWasLoadedInChild || forks > 0; }

std::mutex& process_mutex() { return mutex; }

}  // namespace afterglow::platform

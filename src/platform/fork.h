// A child process has one of its parent's threads, and whatever locks the others held.
#pragma once

#include <atomic>
#include <memory>
#include <mutex>

namespace afterglow::platform {

/// How many forks lie between this process and the one that loaded the library.
int forks_since_loading();

/// Whether this process is a fork's child, even one that loaded the library afterwards.
bool is_forked();

/// A lock that `fork` waits for, so that a child finds what it guards whole. There is only this
/// one: hold it for a moment, and take no other meanwhile.
std::mutex& process_mutex();

/// A T of which each process makes its own. The parent's is abandoned, as it may be in use.
template <typename T>
class PerProcess {
 public:
  PerProcess() = default;
  PerProcess(const PerProcess&) = delete;
  PerProcess& operator=(const PerProcess&) = delete;
  ~PerProcess() {
    if (const Entry* entry = entry_; is_ours(entry)) delete entry;
  }

  T& get() {
    Entry* entry = entry_;
    if (!is_ours(entry)) {
      auto fresh = std::make_unique<Entry>();
      if (entry_.compare_exchange_strong(entry, fresh.get())) entry = fresh.release();
    }
    return entry->value;
  }

 private:
  struct Entry {
    T value;
    int birth = forks_since_loading();
  };

  static bool is_ours(const Entry* entry) {
    return entry != nullptr && entry->birth == forks_since_loading();
  }

  std::atomic<Entry*> entry_ = nullptr;
};

}  // namespace afterglow::platform

#pragma once

#include <algorithm>
#include <list>
#include <memory>
#include <mutex>

namespace afterglow::torchscript {

/// The code for the signatures that were used last. Callers share it, and compile one at a time.
template <typename Key, typename Code>
class BoundedCache {
 public:
  static constexpr size_t kCapacity = 32;

  /// Calls `make()` if there is no entry, or if `is_stale` says so of the one there is.
  std::shared_ptr<const Code> get(const Key& key, const auto& make, const auto& is_stale) {
    const std::scoped_lock lock(mutex_);
    const auto found = std::ranges::find(entries_, key, &Entry::first);
    if (found != entries_.end() && !is_stale(*found->second)) {
      entries_.splice(entries_.begin(), entries_, found);
      return found->second;
    }
    if (found != entries_.end()) entries_.erase(found);
    entries_.emplace_front(key, make());
    if (entries_.size() > kCapacity) entries_.pop_back();
    return entries_.front().second;
  }

 private:
  using Entry = std::pair<Key, std::shared_ptr<const Code>>;

  std::mutex mutex_;
  std::list<Entry> entries_;
};

}  // namespace afterglow::torchscript

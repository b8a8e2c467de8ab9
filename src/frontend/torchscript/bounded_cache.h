#pragma once

#include <algorithm>
#include <list>
#include <memory>
#include <mutex>
#include <ranges>

namespace afterglow::torchscript {

/// The code for the signatures that were used last. Callers share it, and compile one at a time.
template <typename Key, typename Code>
class BoundedCache {
 public:
  static constexpr size_t kMostEntries = 32;
  /// Besides the newest entry. `Code::bytes()` counts weights that entries share for each of them.
  static constexpr int64_t kMostBytes = int64_t{4} << 30;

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
    int64_t bytes = 0;
    size_t kept = 1;
    for (const auto& [unused, code] : entries_ | std::views::drop(1)) {
      bytes += code->bytes();
      if (bytes <= kMostBytes && kept < kMostEntries) ++kept;
    }
    entries_.erase(std::next(entries_.begin(), kept), entries_.end());
    return entries_.front().second;
  }

 private:
  using Entry = std::pair<Key, std::shared_ptr<const Code>>;

  std::mutex mutex_;
  std::list<Entry> entries_;
};

}  // namespace afterglow::torchscript

// An entry is a file that is named after its key. It holds the digest of the key and the payload,
// and then the payload. Kernels are in CBOR.
#include "compiler/code_cache.h"

#include <nlohmann/json.hpp>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <optional>
#include <sstream>

#include "base/hash.h"
#include "codegen/codegen.h"
#include "compiler/build_id.h"
#include "loops/identity.h"
#include "runtime/parallel.h"

namespace afterglow::compiler {
namespace {

namespace fs = std::filesystem;
using nlohmann::json;

constexpr std::string_view kSuffix = ".code";

/// Entries get run, so nobody else may be able to write them.
bool is_private(const fs::path& path) {
  struct stat status{};
  return stat(path.c_str(), &status) == 0 && status.st_uid == geteuid() &&
         (status.st_mode & (S_IWGRP | S_IWOTH)) == 0;
}

bool open_folder(const fs::path& folder) {
  std::error_code ignored;
  fs::create_directories(folder.parent_path(), ignored);
  mkdir(folder.c_str(), S_IRWXU);
  return is_private(folder);
}

std::string encode(const std::vector<MachineCode>& kernels) {
  json items = json::array();
  for (const auto& [bytes, entry, imports] : kernels) {
    const auto* start = reinterpret_cast<const uint8_t*>(bytes.data());
    json slots = json::array();
    for (const auto& [name, offset] : imports) slots.push_back(json::array({name, offset}));
    items.push_back(json::array({json::binary({start, start + bytes.size()}), entry, slots}));
  }
  std::string payload;
  json::to_cbor(items, payload);
  return payload;
}

std::vector<MachineCode> decode(std::string_view payload) {
  std::vector<MachineCode> kernels;
  for (const json& item : json::from_cbor(payload)) {
    const auto bytes = std::as_bytes(std::span(item[0].get_binary()));
    kernels.push_back({{bytes.begin(), bytes.end()}, item[1]});
    for (const json& slot : item[2]) kernels.back().imports.push_back({slot[0], slot[1]});
  }
  return kernels;
}

std::optional<std::string> read_entry(const fs::path& path, const std::string& key) {
  std::error_code ignored;
  if (!is_private(path) || !fs::is_regular_file(path, ignored)) return std::nullopt;
  std::ostringstream contents;
  contents << std::ifstream(path, std::ios::binary).rdbuf();
  const std::string_view text = contents.view();
  std::string payload(text.substr(std::min(key.size(), text.size())));
  if (!text.starts_with(digest(key + payload))) return std::nullopt;
  fs::last_write_time(path, fs::file_time_type::clock::now(), ignored);  // it has been used
  return payload;
}

/// Readers see the whole entry or none. After a crash the digest tells.
void write_entry(const fs::path& path, const std::string& key, const std::string& payload) {
  std::string temporary = fmt::format("{}.XXXXXX{}", path.string(), kSuffix);
  const int file = mkstemps(temporary.data(), kSuffix.size());  // for its owner alone
  if (file < 0) return;
  const std::string text = digest(key + payload) + payload;
  const bool is_whole = write(file, text.data(), text.size()) == std::ssize(text);
  if (close(file) != 0 || !is_whole || std::rename(temporary.c_str(), path.c_str()) != 0) {
    unlink(temporary.c_str());
  }
}

/// Removes the entries that were used longest ago.
void trim(const fs::path& folder, int64_t most_bytes) try {
  constexpr size_t kMostEntries = 1024;  // so that listing them stays quick
  std::vector<std::pair<fs::file_time_type, fs::directory_entry>> entries;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder)) {
    if (entry.path().extension() == kSuffix) entries.emplace_back(entry.last_write_time(), entry);
  }
  std::ranges::sort(entries, std::greater());
  for (size_t i = 0; i < entries.size(); ++i) {
    most_bytes -= static_cast<int64_t>(entries[i].second.file_size());
    if (most_bytes < 0 || i >= kMostEntries) fs::remove(entries[i].second);
  }
} catch (const fs::filesystem_error&) {
  return;  // another process is trimming too
}

}  // namespace

std::string cached(const std::string& subject, const Options& options,
                   const std::function<std::string()>& compute) {
  const fs::path& folder = options.cache_folder;
  if (build_id().empty() || folder.empty() || !open_folder(folder)) return compute();
  const std::string key = digest(fmt::format("{} {}", build_id(), subject));
  const fs::path path = folder / fmt::format("{}{}", key, kSuffix);
  if (auto found = read_entry(path, key)) return std::move(*found);
  std::string payload = compute();
  write_entry(path, key, payload);
  trim(folder, options.cache_bytes);
  return payload;
}

std::vector<MachineCode> cached_machine_code(std::span<const loops::Kernel> kernels,
                                             const Target& target, const Options& options) {
  if (kernels.empty()) return {};
  std::string subject = fmt::format("{}\n", target.name);
  for (const loops::Kernel& kernel : kernels) subject += digest(loops::identity(kernel));
  return decode(cached(subject, options, [&] {
    std::vector<MachineCode> code(kernels.size());
    runtime::parallel_for(options.team, code.size(),
                          [&](size_t i) { code[i] = codegen::generate(kernels[i], target); });
    return encode(code);
  }));
}

}  // namespace afterglow::compiler

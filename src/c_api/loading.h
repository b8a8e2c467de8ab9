// Where the C API's modules and their threads come from.
#pragma once

#include "afterglow/afterglow.h"
#include "serving/module.h"

namespace afterglow::c_api {

/// The caller's threads, or else our own.
class Pool final : private runtime::Threads {
 public:
  /// Takes null.
  explicit Pool(const afterglow_thread_pool* given);

  runtime::Team team() const { return team_; }

 private:
  void run(int count, Work work, void* job) override {
    given_.run(given_.context, count, work, job);
  }

  afterglow_thread_pool given_;
  runtime::Team team_;
};

using Loader = std::function<serving::Module(runtime::Team)>;

Loader from_compiled_file(const char* path);
Loader from_bundle(const afterglow_bundle* bundle, const char* weights);

// Each library defines these in its own way: compiler.cpp or no_compiler.cpp.

Loader from_source_file(const char* path);
Loader from_source_bytes(const void* bytes, size_t size);

}  // namespace afterglow::c_api

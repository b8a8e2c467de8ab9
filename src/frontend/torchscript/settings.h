// torch_glow's process-wide switches. They stop here: the compiler takes plain options.
#pragma once

#include <cstdint>
#include <set>
#include <string>

namespace afterglow::torchscript {

struct FuserOptions {
  std::set<std::string> blocklist;
  /// Only nodes numbered from `start_index` to `end_index - 1` fuse. Negative means open.
  int64_t start_index = -1;
  int64_t end_index = -1;
  /// In nodes of a group's subgraph. Zero or less means no limit.
  int64_t min_group_size = 0;
  int64_t max_merge_size = 0;
  bool remove_mutation = true;
  bool print_node_indices = false;
  bool dump_operator_inventory = false;
};

struct Settings {
  bool fusion_pass = false;
  FuserOptions fuser;

  // For fused groups. A lowered module has these from its spec.
  std::string backend = "Interpreter";
  bool convert_to_fp16 = false;
  bool clip_fp16 = false;
  bool skip_bias_conversion = false;

  bool lazy_compile = false;
  bool randomize_constants = false;

  bool compare_with_pytorch = false;
  bool dump_imported_graph = false;
  bool dump_final_graph = false;
  bool tracing = false;
  bool kernel_tracing = false;
  int64_t traces_per_dump = 1;
  bool write_to_onnx = false;
  bool onnx_zip_mode = false;
  bool write_without_randomize = false;
  std::string onnx_prefix;
};

/// A copy, so that another thread's change cannot be seen half made.
Settings current_settings();
void set_settings(Settings settings);

}  // namespace afterglow::torchscript

// torch.classes.glow: what to compile a method for.
//
// A spec is stored as one JSON string, {"_bc_version": 0, "_object": {fields}}. The names that
// `fields` gives are both that format's and the accessors', so they can never change.
#pragma once

#include <ATen/core/ivalue.h>

#include <map>
#include <string>
#include <vector>

#include "frontend/torchscript/tensors.h"

namespace afterglow::torchscript {

template <typename T>
using Ref = c10::intrusive_ptr<T>;

struct InputSpec : torch::CustomClassHolder {
  TensorSpec tensor;

  void validate() const;
};

struct CompilationSpecSettings : torch::CustomClassHolder {
  std::string glow_backend;
  bool enable_fuser = false;
  bool use_max_size_compilation = false;
  // Only stored.
  bool enable_serialize = false;
  bool enable_deserialize = false;
  bool use_dag_optimizer = false;
  std::string apl_parallelization_alg = "ParallelizeCVHeuristicData";
  int64_t apl_num_parallel_chunks = 2;

  void validate() const;
  static void fields(const auto& visit) {
    using Self = CompilationSpecSettings;
    visit("glow_backend", &Self::glow_backend);
    visit("enable_fuser", &Self::enable_fuser);
    visit("use_max_size_compilation", &Self::use_max_size_compilation);
    visit("enable_serialize", &Self::enable_serialize);
    visit("enable_deserialize", &Self::enable_deserialize);
    visit("use_dag_optimizer", &Self::use_dag_optimizer);
    visit("apl_parallelization_alg", &Self::apl_parallelization_alg);
    visit("apl_num_parallel_chunks", &Self::apl_num_parallel_chunks);
  }
};

struct FuserSettings : torch::CustomClassHolder {
  int64_t min_fusion_group_size = -1;
  int64_t max_fusion_merge_size = -1;
  int64_t fusion_start_index = -1;
  int64_t fusion_end_index = -1;
  std::vector<std::string> op_blacklist;

  void validate() const {}
  static void fields(const auto& visit) {
    using Self = FuserSettings;
    visit("min_fusion_group_size", &Self::min_fusion_group_size);
    visit("max_fusion_merge_size", &Self::max_fusion_merge_size);
    visit("fusion_start_index", &Self::fusion_start_index);
    visit("fusion_end_index", &Self::fusion_end_index);
    visit("op_blacklist", &Self::op_blacklist);
  }
};

struct CompilationGroupSettings : torch::CustomClassHolder {
  bool convert_to_fp16 = false;
  bool clip_fp16 = false;
  bool convert_fused_to_fp16 = false;
  bool enable_convert_8bit_fused_to_fp32 = false;
  bool enable_convert_4bit_fused_to_fp32 = false;
  bool skip_bias_fp32tofp16_convert = false;
  int64_t num_devices_to_use = -1;
  int64_t replication_count = 1;
  std::map<std::string, std::string> backend_specific_opts;

  void validate() const;
  static void fields(const auto& visit) {
    using Self = CompilationGroupSettings;
    visit("convert_to_fp16", &Self::convert_to_fp16);
    visit("clip_fp16", &Self::clip_fp16);
    visit("convert_fused_to_fp16", &Self::convert_fused_to_fp16);
    visit("enable_convert_8bit_fused_to_fp32", &Self::enable_convert_8bit_fused_to_fp32);
    visit("enable_convert_4bit_fused_to_fp32", &Self::enable_convert_4bit_fused_to_fp32);
    visit("skip_bias_fp32tofp16_convert", &Self::skip_bias_fp32tofp16_convert);
    visit("num_devices_to_use", &Self::num_devices_to_use);
    visit("replication_count", &Self::replication_count);
    visit("backend_specific_opts", &Self::backend_specific_opts);
  }
};

struct CompilationGroup : torch::CustomClassHolder {
  Ref<CompilationGroupSettings> settings = c10::make_intrusive<CompilationGroupSettings>();
  std::vector<std::vector<Ref<InputSpec>>> input_sets;

  void validate() const;
  static void fields(const auto& visit) {
    visit("settings", &CompilationGroup::settings);
    visit("input_sets", &CompilationGroup::input_sets);
  }
};

struct CompilationSpec : torch::CustomClassHolder {
  Ref<CompilationSpecSettings> settings = c10::make_intrusive<CompilationSpecSettings>();
  Ref<FuserSettings> fuser_settings = c10::make_intrusive<FuserSettings>();
  Ref<CompilationGroupSettings> default_compilation_group_settings =
      c10::make_intrusive<CompilationGroupSettings>();
  std::vector<Ref<CompilationGroup>> compilation_groups;

  /// Throws Error. Setters do not check, so that fields can be set in any order.
  void validate() const;
  static void fields(const auto& visit) {
    using Self = CompilationSpec;
    visit("settings", &Self::settings);
    visit("fuser_settings", &Self::fuser_settings);
    visit("default_compilation_group_settings", &Self::default_compilation_group_settings);
    visit("compilation_groups", &Self::compilation_groups);
  }
};

}  // namespace afterglow::torchscript

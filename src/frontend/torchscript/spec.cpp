#include "frontend/torchscript/spec.h"

#include <nlohmann/json.hpp>
#include <torch/custom_class.h>

namespace afterglow::torchscript {

void InputSpec::validate() const {
  require(tensor.dtype != c10::ScalarType::Undefined, "an InputSpec has not been set");
  for (const int64_t size : tensor.shape) require(size >= 0, "an InputSpec has the size {}", size);
}

void CompilationSpecSettings::validate() const {
  require(!glow_backend.empty(), R"(glow_backend is not set; use "CPU" or "Interpreter")");
}

void CompilationGroupSettings::validate() const {
  require(replication_count > 0, "replication_count must be positive, not {}", replication_count);
}

void CompilationGroup::validate() const {
  settings->validate();
  for (const auto& inputs : input_sets) {
    for (const Ref<InputSpec>& input : inputs) input->validate();
  }
}

void CompilationSpec::validate() const {
  settings->validate();
  default_compilation_group_settings->validate();
  for (const Ref<CompilationGroup>& group : compilation_groups) group->validate();
}

namespace {

using Json = nlohmann::json;
constexpr int64_t kSpecVersion = 0;

template <typename T>
constexpr bool kIsRef = false;
template <typename T>
constexpr bool kIsRef<Ref<T>> = true;
template <typename T>
constexpr bool kIsVector = false;
template <typename T>
constexpr bool kIsVector<std::vector<T>> = true;

template <typename T>
Json encode(const T& value) {
  Json json;
  if constexpr (std::is_same_v<T, Ref<InputSpec>>) {
    const TensorSpec& tensor = value->tensor;
    json = {{"elem_type", static_cast<int>(tensor.dtype)},
            {"dims", tensor.shape},
            {"scale", tensor.scale},
            {"offset", tensor.zero_point}};
  } else if constexpr (kIsRef<T>) {
    T::element_type::fields(
        [&](const char* name, auto member) { json[name] = encode((*value).*member); });
  } else if constexpr (kIsVector<T>) {
    json = Json::array();
    for (const auto& item : value) json.push_back(encode(item));
  } else {
    json = value;
  }
  return json;
}

c10::ScalarType scalar_type(int64_t number) {
  require(0 <= number && number < static_cast<int64_t>(c10::ScalarType::Undefined),
          "{} is not a dtype", number);
  return static_cast<c10::ScalarType>(number);
}

template <typename T>
void decode(const Json& json, T& value) {
  if constexpr (std::is_same_v<T, Ref<InputSpec>>) {
    value = c10::make_intrusive<InputSpec>();
    value->tensor = {scalar_type(json.at("elem_type")), json.at("dims"), json.at("scale"),
                     json.at("offset")};
  } else if constexpr (kIsRef<T>) {
    value = c10::make_intrusive<typename T::element_type>();
    T::element_type::fields(
        [&](const char* name, auto member) { decode(json.at(name), (*value).*member); });
  } else if constexpr (kIsVector<T>) {
    for (const Json& item : json.get_ref<const Json::array_t&>())
      decode(item, value.emplace_back());
  } else {
    json.get_to(value);
  }
}

template <typename Spec>
std::string save_spec(const Ref<Spec>& spec) {
  spec->validate();
  return Json{{"_bc_version", kSpecVersion}, {"_object", encode(spec)}}.dump();
}

template <typename Spec>
Ref<Spec> load_spec(const std::string& state) try {
  const Json json = Json::parse(state);
  const int64_t version = json.at("_bc_version");
  require(version == kSpecVersion,
          "the stored spec has version {}, and this torch_glow reads version {}", version,
          kSpecVersion);
  Ref<Spec> spec;
  decode(json.at("_object"), spec);
  spec->validate();
  return spec;
} catch (const Json::exception& error) {
  fail("the stored spec is damaged: {}", error.what());
}

template <typename Spec>
torch::class_<Spec> define_spec(const char* name) {
  torch::class_<Spec> spec("glow", name);
  spec.def(torch::init<>());
  spec.def_pickle([](const Ref<Spec>& self) { return save_spec(self); },
                  [](const std::string& state) { return load_spec<Spec>(state); });
  if constexpr (!std::is_same_v<Spec, InputSpec>) {
    Spec::fields([&]<typename Field>(const std::string& field, Field Spec::* member) {
      if constexpr (!std::is_same_v<Field, std::map<std::string, std::string>>) {
        spec.def("get_" + field, [member](const Ref<Spec>& self) { return (*self).*member; });
        spec.def("set_" + field, [member](const Ref<Spec>& self, Field value) {
          (*self).*member = std::move(value);
        });
      }
    });
  }
  return spec;
}

template <typename Spec, typename Item>
void define_list(torch::class_<Spec> spec, const std::string& field,
                 std::vector<Item> Spec::* member) {
  spec.def(field + "_append", [member](const Ref<Spec>& self, Item item) {
    ((*self).*member).push_back(std::move(item));
  });
  spec.def(field + "_at", [=](const Ref<Spec>& self, int64_t i) {
    const std::vector<Item>& items = (*self).*member;
    TORCH_CHECK_INDEX(0 <= i && i < std::ssize(items), field, " has no item ", i);
    return items[i];
  });
}

void define_input_spec() {
  using Self = const Ref<InputSpec>&;
  define_spec<InputSpec>("InputSpec")
      .def("set_same_as",
           [](Self self, const at::Tensor& t) { self->tensor = TensorSpec::of(t, "tensor"); })
      .def("set_non_quantized_tensor",
           [](Self self, Ints dims, int64_t dtype) {
             require(!c10::isQIntType(scalar_type(dtype)),
                     "a quantized dtype needs set_quantized_tensor");
             self->tensor = {scalar_type(dtype), std::move(dims)};
           })
      .def("set_quantized_tensor",
           [](Self self, Ints dims, int64_t dtype, double scale, int64_t offset) {
             require(c10::isQIntType(scalar_type(dtype)),
                     "set_quantized_tensor needs a quantized dtype");
             self->tensor = {scalar_type(dtype), std::move(dims), scale, offset};
           })
      .def("get_dims", [](Self self) { return self->tensor.shape; })
      .def("get_elem_type", [](Self self) { return static_cast<int64_t>(self->tensor.dtype); });
}

void define_group_settings() {
  using Self = const Ref<CompilationGroupSettings>&;
  define_spec<CompilationGroupSettings>("CompilationGroupSettings")
      .def("backend_specific_opts_insert",
           [](Self self, const std::string& key, std::string value) {
             self->backend_specific_opts[key] = std::move(value);
           })
      .def("backend_specific_opts_at", [](Self self, const std::string& key) {
        TORCH_CHECK_INDEX(self->backend_specific_opts.contains(key), "there is no backend option '",
                          key, "'");
        return self->backend_specific_opts[key];
      });
}

// A class must be defined before any that holds it.
const bool kSpecsDefined = [] {
  define_input_spec();
  define_spec<CompilationSpecSettings>("CompilationSpecSettings");
  define_list(define_spec<FuserSettings>("FuserSettings"), "op_blacklist",
              &FuserSettings::op_blacklist);
  define_group_settings();
  define_list(define_spec<CompilationGroup>("CompilationGroup"), "input_sets",
              &CompilationGroup::input_sets);
  define_list(define_spec<CompilationSpec>("CompilationSpec"), "compilation_groups",
              &CompilationSpec::compilation_groups);
  return true;
}();

}  // namespace
}  // namespace afterglow::torchscript

// The messages of onnx.proto, as far as running a model needs them.
#pragma once

#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "storage/model.h"

namespace afterglow::onnx {

inline constexpr int64_t kNewestOpset = 29;
/// Of graphs in nodes, and of calls of local functions.
inline constexpr int kMostNesting = 32;

struct TensorProto {
  std::string name;
  int64_t element_type = 0;
  /// Elements of 4 bits are widened to bytes.
  TensorType type;
  /// Null for an element type that the compiler lacks.
  graph::Fetch fetch;
  /// Tells it from the model's other tensors, which its name need not.
  std::string identity;
};

struct Dimension {
  std::optional<int64_t> size;
  std::string name;
};

struct ValueInfoProto {
  std::string name;
  /// From the outermost, such as "optional" and "seq". A tensor has none.
  std::vector<std::string> containers;
  int64_t element_type = 0;
  std::optional<std::vector<Dimension>> shape;

  /// Such as "seq(tensor(float))".
  std::string type_name() const;
};

struct GraphProto;

/// A single number or string is a list of one.
struct AttributeProto {
  std::string name;
  /// In a function's body, the attribute of the call that this stands for.
  std::string reference;
  Ints integers;
  std::vector<double> numbers;
  std::vector<std::string> texts;
  std::optional<TensorProto> tensor;
  std::shared_ptr<const GraphProto> graph;
};

struct NodeProto {
  std::string name;
  /// Empty for the standard's own.
  std::string domain;
  std::string op_type;
  std::string overload;
  /// An empty name stands for one that is left out.
  std::vector<std::string> inputs;
  std::vector<std::string> outputs;
  std::vector<AttributeProto> attributes;

  /// Such as "Conv" or "com.microsoft::Attention".
  std::string qualified_type() const;
  /// Its name, or else that of its first output.
  const std::string& label() const { return name.empty() && !outputs.empty() ? outputs[0] : name; }
};

struct GraphProto {
  std::string name;
  std::string description;
  /// Each comes after those whose outputs it reads. Those that no output needs are left out.
  std::vector<NodeProto> nodes;
  std::vector<TensorProto> initializers;
  /// Without those that an initializer gives a value.
  std::vector<ValueInfoProto> inputs;
  std::vector<ValueInfoProto> outputs;
  /// The names that it reads from the graphs around it.
  std::vector<std::string> captures;
};

/// Versions by domain.
using Opsets = std::map<std::string, int64_t, std::less<>>;

struct FunctionProto {
  GraphProto body;
  std::vector<AttributeProto> defaults;
  Opsets opsets;
};

struct ModelProto {
  GraphProto graph;
  Opsets opsets;
  std::map<std::string, FunctionProto> functions;
  std::string producer;
  std::string domain;
  std::string description;
  int64_t version = 0;
  std::map<std::string, std::string> metadata;

  /// Null unless the node calls one.
  const FunctionProto* function_for(const NodeProto& node) const;
};

/// Whether the first bytes are those of a ModelProto.
bool is_model(const storage::Source& source);

/// `path` is where the source came from, for external data, and may be empty. Large tensors are
/// read when they are fetched. Throws FormatError.
ModelProto read_model(const storage::Source& source, const std::filesystem::path& path);

}  // namespace afterglow::onnx

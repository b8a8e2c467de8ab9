// A model apart from any CPU and any framework, and its file. docs/format.md describes that.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "base/stored.h"
#include "graph/graph.h"
#include "platform/files.h"

namespace afterglow::storage {

inline constexpr uint32_t kFormatVersion = 3;

/// A graph that was made for one call. It also serves the others that meet its conditions, and
/// whose inputs at some positions have these values.
struct Specialization {
  std::shared_ptr<const graph::Graph> graph;
  std::map<size_t, Array> values;
};

/// Takes a call's inputs. Throws InputError if the model cannot.
using Specializer = std::function<Specialization(std::span<const TensorView>)>;

struct Function {
  std::string name;
  /// A call runs the first whose conditions its sizes meet. Each takes the arguments and then the
  /// `state`. After what it writes to those, it returns the results and then what is `replaced`.
  std::vector<std::shared_ptr<const graph::Graph>> variants;
  /// Numbers of slots.
  Ints state;
  /// The slots that get another tensor, which may have another shape.
  Ints replaced;
  /// For Python: how arguments and results are nested, and so on.
  std::string description;
  /// One for each result, or none.
  std::vector<std::string> result_names;

  // An ONNX model has these, and no file holds them.
  /// For the calls that no variant serves. May be null.
  Specializer specialize;
  /// A call whose sizes do not meet these is specialized, even if the one variant accepts it.
  std::vector<Condition> preferred;
  /// If not empty, the one variant only declares the types, for this reason.
  std::string why_only_declared;
};

/// Deferred constants of one name are one weight, which is stored and packed once.
struct Model {
  std::vector<Function> functions;
  std::vector<Slot> state;
  bool winograd = true;
  Attachments attachments;
};

/// Holds one large weight at a time beyond what the model does. If `read_model` would refuse the
/// file, it throws UnsupportedError before it writes anything.
void write_model(const Model& model, const Sink& sink);

/// Bytes that can be read in any order, from any thread.
struct Source {
  int64_t size;
  std::function<void(int64_t offset, std::span<std::byte> into)> read;
};

/// Reading throws std::system_error.
Source file_source(std::shared_ptr<const platform::File> file);
Source memory_source(std::span<const std::byte> bytes, std::shared_ptr<const void> owner = {});

/// Large weights are deferred, and are checked when they are fetched. Both throw FormatError.
Model read_model(const Source& source);

}  // namespace afterglow::storage

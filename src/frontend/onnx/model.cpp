#include "frontend/onnx/model.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <random>

#include "base/sizes.h"
#include "frontend/onnx/element_types.h"
#include "frontend/onnx/importer.h"
#include "frontend/onnx/patterns.h"
#include "graph/control_flow.h"
#include "graph/scopes.h"
#include "graph/text.h"

namespace afterglow::onnx {
namespace {

using json = nlohmann::ordered_json;

ValueInfoProto& input_named(GraphProto& graph, const std::string& name) {
  const auto found = std::ranges::find(graph.inputs, name, &ValueInfoProto::name);
  require<InputError>(found != graph.inputs.end(), "the model has no input '{}'", name);
  return *found;
}

/// Changes the declarations as if the file had said so.
void apply(const ImportOptions& options, GraphProto& graph) {
  for (const auto& [name, size] : options.sizes) {
    require<InputError>(size >= 0, "the size of '{}' is negative", name);
    int64_t uses = 0;
    for (ValueInfoProto& input : graph.inputs) {
      for (Dimension& dimension : input.shape ? std::span(*input.shape) : std::span<Dimension>()) {
        if (dimension.size || dimension.name != name) continue;
        dimension.size = size;
        ++uses;
      }
    }
    require<InputError>(uses > 0, "no input has a dimension '{}'", name);
  }
  for (const auto& [name, shape] : options.shapes) {
    ValueInfoProto& input = input_named(graph, name);
    check_argument(input, required_dtype(input.element_type), shape);
    std::vector<Dimension>& fixed = input.shape.emplace();
    for (const int64_t size : shape) fixed.push_back({size});
  }
  for (const auto& [name, value] : options.constants) {
    check_argument(input_named(graph, name), value.dtype(), value.shape());
    std::erase_if(graph.inputs, [&name = name](const auto& input) { return input.name == name; });
    graph.initializers.push_back({name, element_type_of(value.dtype()), value.type(),
                                  [own = value.clone()] { return own; }, name + "#given"});
  }
}

/// For each output, how many tensors it has if it is a sequence.
using Lengths = std::vector<std::optional<size_t>>;

struct Imported {
  storage::Specialization specialization;
  Lengths lengths;
  std::vector<Condition> preferred;
};

class Source {
 public:
  explicit Source(ModelProto model) : model_(std::move(model)), survey_(model_) {}

  const GraphProto& declared() const { return model_.graph; }
  const Survey& survey() const { return survey_; }

  Imported import(const Shapes& shapes, Generality generality,
                  std::span<const TensorView> arguments = {}) const {
    std::vector<TensorType> types = input_types(declared().inputs, shapes, generality);
    for (;;) {
      Workspace workspace(arguments);
      if (generality == Generality::Exact) workspace.folder.fix_all_it_can();
      const Results outputs =
          import_graph(model_, workspace, add_inputs(workspace, types), survey_.blockers);
      if (merge_sizes(types, workspace.broadcaster.merged())) continue;
      if (generality != Generality::Declared) {
        for (const Condition& wish : workspace.broadcaster.preferred())
          workspace.graph.add_condition(wish);
      } else if (allow_empty_caches(types, workspace.graph) ||
                 lengthen_waveforms(types, workspace.graph)) {
        continue;
      }
      return finish(workspace, outputs);
    }
  }

  /// A graph with the declared types, as far as there are any, that serves no call.
  Imported declaration() const {
    std::vector<ValueInfoProto> inputs = declared().inputs;
    for (ValueInfoProto& input : inputs)
      input.shape = input.shape.value_or(std::vector<Dimension>());
    Workspace workspace({});
    add_inputs(workspace, input_types(inputs, Shapes(inputs.size()), Generality::Declared));
    Results outputs;
    Blockers blockers;
    for (const ValueInfoProto& output : declared().outputs) {
      if (!output.containers.empty() || !dtype_of(output.element_type))
        blockers.add({"output", output.name, "its type or its length is known only in a call"});
      Shape shape;
      for (const auto& [size, name] : output.shape.value_or(std::vector<Dimension>()))
        shape.push_back(
            size ? *size : bind_size(scalar(workspace.graph, DType::I64, 0), "size", {.low = 0}));
      outputs.emplace_back(
          full(workspace.graph, {dtype_of(output.element_type).value_or(DType::F32), shape}, 0));
      check_limits(outputs.back().tensor.type());
    }
    blockers.require_none();
    return finish(workspace, outputs);
  }

  storage::Specialization specialize(std::span<const TensorView> arguments,
                                     const Lengths& lengths) const {
    Shapes shapes;
    for (const ValueInfoProto& input : declared().inputs) {
      const TensorView& argument = arguments[shapes.size()];
      check_argument(input, argument.dtype, argument.shape);
      shapes.emplace_back(Ints(argument.shape.begin(), argument.shape.end()));
    }
    std::optional<Imported> found;
    try {
      found = import(shapes, Generality::Pattern, arguments);
      if (!serves(*found->specialization.graph, arguments)) found.reset();
    } catch (const Error&) {
      found.reset();  // with the exact shapes it works, or fails with a plainer message
    }
    try {
      if (!found) found = import(shapes, Generality::Exact, arguments);
    } catch (const UnsupportedError&) {
      throw;
    } catch (const FormatError&) {
      throw;
    } catch (const Error& error) {
      fail<InputError>("the model cannot take these arguments: {}", error.what());
    }
    require<UnsupportedError>(found->lengths == lengths,
                              "a sequence among the outputs has another length in this call");
    return std::move(found->specialization);
  }

 private:
  std::vector<Item> add_inputs(Workspace& workspace, const std::vector<TensorType>& types) const {
    std::vector<Item> items;
    for (const ValueInfoProto& input : declared().inputs) {
      check_limits(types[items.size()]);
      items.emplace_back(workspace.graph.add_input(input.name, types[items.size()]));
    }
    if (survey_.is_random) workspace.seed = workspace.graph.add_input("seed", {DType::I64, {}});
    return items;
  }

  Imported finish(Workspace& workspace, const Results& outputs) const {
    Graph& graph = workspace.graph;
    Lengths lengths;
    for (const Item& output : outputs) {
      const ValueInfoProto& info = declared().outputs[lengths.size()];
      if (!output) throw BlockedError({{"output", info.name, "it is an empty optional"}});
      lengths.push_back(output.sequence ? std::optional(output.sequence->size()) : std::nullopt);
      for (const Value tensor : output.sequence.value_or(Item::Sequence{output.tensor})) {
        require(dtype_of(info.element_type).value_or(tensor.dtype()) == tensor.dtype(),
                "the output '{}' is declared as {}, but is {}", info.name, info.type_name(),
                long_name(tensor.dtype()));
        graph.add_output(tensor);
      }
    }
    if (workspace.seed) graph.add_output(workspace.seed + 1);
    skip_float16_between_operators(graph, workspace.casts);
    recognize_patterns(graph);
    return {{std::make_shared<const Graph>(std::move(graph)), workspace.folder.fixed_inputs()},
            lengths,
            workspace.broadcaster.preferred()};
  }

  /// Whether the call has the graph's shapes and meets the conditions on those.
  static bool serves(const Graph& graph, std::span<const TensorView> arguments) {
    Shape symbols;
    Ints values;
    for (size_t i = 0; i < arguments.size(); ++i) {
      symbols = joined(symbols, graph.inputs()[i].shape());
      values.insert(values.end(), arguments[i].shape.begin(), arguments[i].shape.end());
    }
    const Sizes sizes{symbols, values};
    const Scopes scopes(graph);
    return sizes(symbols) == values &&
           std::ranges::all_of(all_conditions(graph, scopes), [&](const Condition& condition) {
             return scopes.binder_of(condition.margin) || sizes.meet(condition);
           });
  }

  ModelProto model_;
  Survey survey_;
};

/// As docs/format.md has it. Several outputs come as a named tuple.
std::string describe(const GraphProto& graph, const Lengths& lengths) {
  json arguments = json::object();
  json order = json::array();
  for (const ValueInfoProto& input : graph.inputs) {
    arguments[input.name] = "tensor";
    order.push_back(input.name);
  }
  json names = json::array();
  json items = json::array();
  for (const std::optional<size_t>& length : lengths) {
    const std::string& name = graph.outputs[names.size()].name;
    const bool repeats = std::ranges::count(names, json(name)) > 0;
    names.push_back(repeats ? fmt::format("{}#{}", name, names.size()) : name);
    items.push_back(
        length ? json{{"kind", "list"}, {"items", std::vector<std::string>(*length, "tensor")}}
               : json("tensor"));
  }
  const json results =
      items.size() == 1
          ? items[0]
          : json{{"kind", "namedtuple"}, {"class", "Outputs"}, {"keys", names}, {"items", items}};
  const json description{{"arguments", arguments},
                         {"order", order},
                         {"results", results},
                         {"accuracy", {{"precision", "float32"}, {"layers", json::array()}}}};
  return description.dump(-1, ' ', false, json::error_handler_t::replace);
}

std::vector<std::string> result_names(const GraphProto& graph, const Lengths& lengths) {
  std::vector<std::string> names;
  for (size_t i = 0; i < lengths.size(); ++i) {
    const std::string& name = graph.outputs[i].name;
    if (!lengths[i]) names.push_back(name);
    for (size_t part = 0; part < lengths[i].value_or(0); ++part)
      names.push_back(fmt::format("{}[{}]", name, part));
  }
  return names;
}

}  // namespace

storage::Model import_model(ModelProto proto, const ImportOptions& options) {
  apply(options, proto.graph);
  Shapes example(proto.graph.inputs.size());
  for (const auto& [name, shape] : options.example) {
    const ValueInfoProto& input = input_named(proto.graph, name);
    if (const auto dtype = dtype_of(input.element_type)) check_argument(input, *dtype, shape);
    example[&input - proto.graph.inputs.data()] = shape;
  }
  const auto source = std::make_shared<const Source>(std::move(proto));
  const auto varies = [](const ValueInfoProto& input) {
    return !input.shape || !std::ranges::all_of(
                               *input.shape, [](const Dimension& x) { return x.size.has_value(); });
  };
  const bool has_varying_shapes = std::ranges::any_of(source->declared().inputs, varies);

  storage::Function function{.name = "forward"};
  Imported general;
  try {
    general = source->import(example, Generality::Declared);
  } catch (const BlockedError&) {
    throw;
  } catch (const FormatError&) {
    throw;
  } catch (const Error& error) {
    source->survey().blockers.require_none();
    // What fails for unknown sizes may well work for those of a call.
    require<FormatError>(has_varying_shapes || dynamic_cast<const VaryingError*>(&error) != nullptr,
                         "the model is not valid: {}", error.what());
    function.why_only_declared = error.what();
    general = source->declaration();
  }
  function.variants = {general.specialization.graph};
  function.preferred = general.preferred;
  function.description = describe(source->declared(), general.lengths);
  function.result_names = result_names(source->declared(), general.lengths);
  if (has_varying_shapes || !function.why_only_declared.empty()) {
    function.specialize = [source,
                           lengths = general.lengths](std::span<const TensorView> arguments) {
      return source->specialize(arguments, lengths);
    };
  }
  storage::Model model;
  if (source->survey().is_random) {
    function.state = function.replaced = {0};
    model.state = {{"seed", Array::scalar(DType::I64, int64_t{std::random_device()()} << 30)}};
  }
  model.functions = {std::move(function)};
  return model;
}

}  // namespace afterglow::onnx

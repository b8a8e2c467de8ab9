#include "frontend/onnx/importer.h"

#include <algorithm>
#include <unordered_map>

#include "base/interrupt.h"
#include "frontend/onnx/element_types.h"
#include "frontend/onnx/operators.h"
#include "graph/text.h"

namespace afterglow::onnx {
namespace {

using AttributeList = std::vector<Operation::Attribute>;

/// Functions that call each other twice make a small file stand for very many.
constexpr int64_t kMostNodes = 250'000;

/// Ends a node that depends on an unsupported one, about which nothing more can be said.
struct Blocked {};
/// Not an Error, which a definition might take for a reason to try another way.
struct TooLarge {
  std::string limit;
};

/// The names of one graph, and what it inherits from the function that it is in.
struct Scope {
  /// A name that an unsupported node would have defined is missing.
  std::unordered_map<std::string_view, Item> items;
  const Opsets* opsets;
  const AttributeList* of_call = nullptr;
  std::string path;
  int depth = 0;

  Item operator[](const std::string& name) const {
    if (name.empty()) return {};
    const auto found = items.find(name);
    if (found == items.end()) throw Blocked();
    return found->second;
  }

  AttributeList attributes_of(const NodeProto& node) const {
    AttributeList all;
    for (const AttributeProto& attribute : node.attributes) {
      if (attribute.reference.empty()) {
        all.push_back({attribute.name, &attribute});
        continue;
      }
      require(of_call != nullptr, "the attribute '{}' refers to no function's", attribute.name);
      const auto given =
          std::ranges::find(*of_call, attribute.reference, &Operation::Attribute::name);
      if (given != of_call->end()) all.push_back({attribute.name, given->value});
    }
    return all;
  }
};

/// As explain and float_layers know layers: "encoder.layer.0.MatMul" for "/encoder/layer.0/MatMul".
std::string layer_name(std::string label) {
  if (label.starts_with('/')) label.erase(0, 1);
  std::ranges::replace(label, '/', '.');
  return label;
}

class Importer {
 public:
  Importer(const ModelProto& model, Workspace& workspace, Blockers& blockers)
      : model_(&model), workspace_(&workspace), blockers_(&blockers) {}

  Results import(const GraphProto& graph, const std::vector<Item>& arguments, Scope scope) {
    if (++scope.depth > kMostNesting)
      throw TooLarge{
          fmt::format("its graphs and functions are nested more than {} deep", kMostNesting)};
    require(arguments.size() == graph.inputs.size(), "graph '{}' takes {} inputs, and not {}",
            graph.name, graph.inputs.size(), arguments.size());
    for (size_t i = 0; i < arguments.size(); ++i) scope.items[graph.inputs[i].name] = arguments[i];
    for (const TensorProto& tensor : graph.initializers) {
      count_node();
      if (!tensor.fetch) continue;
      Item& item = scope.items[tensor.name] = workspace_->weight(tensor);
      item.has_4_bits = !dtype_of(tensor.element_type);
    }
    count_node();
    for (const NodeProto& node : graph.nodes) add(node, scope);
    Results results;
    for (const ValueInfoProto& output : graph.outputs) {
      require<UnsupportedError>(!results.emplace_back(scope[output.name]).has_4_bits,
                                "the output '{}' has elements of 4 bits", output.name);
    }
    return results;
  }

 private:
  void count_node() {
    check_interrupt();
    if (++nodes_ > kMostNodes)
      throw TooLarge{fmt::format("it expands to more than {} nodes", kMostNodes)};
  }

  void add(const NodeProto& node, Scope& scope) {
    count_node();
    const std::string type = node.qualified_type();
    const auto where = [&] { return fmt::format("{} in {}", type, node.label()); };
    try {
      const Results results = apply(node, scope);
      for (size_t i = 0; i < node.outputs.size(); ++i) {
        if (node.outputs[i].empty()) continue;
        require<UnsupportedError>(i < results.size(), "output {} is not supported", i);
        scope.items[node.outputs[i]] = results[i];
      }
    } catch (const Blocked&) {
      return;
    } catch (const VaryingError& error) {
      if (blockers_->all().empty()) fail<VaryingError>("{}: {}", where(), error.what());
    } catch (const UnsupportedError& error) {
      blockers_->add({type, node.label(), error.what()});
    } catch (const FormatError&) {
      throw;
    } catch (const Error& error) {
      if (blockers_->all().empty()) fail("{}: {}", where(), error.what());
    }
  }

  Results apply(const NodeProto& node, const Scope& scope) {
    std::vector<Item> inputs;
    for (const std::string& name : node.inputs) inputs.push_back(scope[name]);
    AttributeList attributes = scope.attributes_of(node);
    const std::string layer = scope.path + layer_name(node.label());
    if (const FunctionProto* function = model_->function_for(node)) {
      require(function->body.captures.empty(), "its function reads a name that nothing defines");
      for (const AttributeProto& fallback : function->defaults)
        attributes.push_back({fallback.name, &fallback});
      inputs.resize(std::max(inputs.size(), function->body.inputs.size()));
      return import(function->body, inputs,
                    {{}, &function->opsets, &attributes, layer + ".", scope.depth});
    }

    const Operators::Entry* entry = Operators::instance().find(node.qualified_type());
    if (entry == nullptr) throw Blocked();
    require<UnsupportedError>(
        entry->takes_4_bits || std::ranges::none_of(inputs, &Item::has_4_bits),
        "elements of 4 bits can only be dequantized");
    const auto opset = scope.opsets->find(node.domain);
    require(opset != scope.opsets->end(), "no opset is imported for its domain");
    const auto origin = std::make_shared<const Origin>(Origin{node.qualified_type(), layer});
    const auto import_inner = [&](const GraphProto& body, const std::vector<Item>& arguments,
                                  const Capture& capture) {
      Results results = import(body, arguments, inner_scope(scope, body, capture));
      workspace_->graph.set_origin(origin);
      return results;
    };
    const auto captures = [&](const GraphProto& body) {
      std::vector<Value> tensors;
      inner_scope(scope, body, [&](Value x) { return tensors.emplace_back(x); });
      return tensors;
    };
    const Subgraphs subgraphs{import_inner, captures};
    workspace_->graph.set_origin(origin);
    const Operation operation(*workspace_, node, opset->second, std::move(inputs), attributes,
                              subgraphs);
    Results results = entry->definition(operation);
    operation.require_all_read();
    for (Item& result : results) {
      if (!result.tensor) continue;
      check_limits(result.tensor.type());
      result.tensor = workspace_->folder.with_short_sizes(workspace_->folder.folded(result.tensor));
    }
    return results;
  }

  static Scope inner_scope(const Scope& outer, const GraphProto& body, const Capture& capture) {
    Scope scope{{}, outer.opsets, outer.of_call, outer.path, outer.depth};
    for (const std::string& name : body.captures) {
      const auto found = outer.items.find(name);
      if (found == outer.items.end()) continue;
      Item& item = scope.items[name] = found->second;
      if (capture && item.tensor) item.tensor = capture(item.tensor);
      if (capture && item.sequence)
        std::ranges::transform(*item.sequence, item.sequence->begin(), capture);
    }
    return scope;
  }

  const ModelProto* model_;
  Workspace* workspace_;
  Blockers* blockers_;
  int64_t nodes_ = 0;
};

}  // namespace

Results import_graph(const ModelProto& model, Workspace& workspace, const std::vector<Item>& inputs,
                     Blockers known) {
  Results results;
  try {
    results =
        Importer(model, workspace, known).import(model.graph, inputs, {.opsets = &model.opsets});
  } catch (const TooLarge& excess) {
    fail<FormatError>("{}", excess.limit);
  } catch (const Blocked&) {
    if (known.all().empty())
      known.add({"graph", model.graph.name, "a tensor's type is not supported"});
  }
  known.require_none();
  return results;
}

}  // namespace afterglow::onnx

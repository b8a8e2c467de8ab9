#include "frontend/aten/importer.h"

#include <algorithm>
#include <ranges>

#include "frontend/aten/call.h"
#include "frontend/aten/promotion.h"
#include "graph/copy.h"

namespace afterglow::aten {
namespace {

/// "aten::add" for "aten::add_", and "aten::__and__" for "aten::__iand__".
std::string out_of_place_name(std::string_view name) {
  std::string result(name);
  if (const size_t at = result.find("::__i"); at != std::string::npos)
    return result.erase(at + 4, 1);
  if (name.ends_with('_')) result.pop_back();
  return result;
}

/// Options that many operators share, and that say where a result lives and not what it is.
void check_placement(const Call& call) {
  call.ignore({"pin_memory", "non_blocking", "memory_format"});
  if (const Argument& device = call["device"]) {
    require<UnsupportedError>(device.text() == "cpu", "device {} is not the CPU", device.text());
  }
  const Argument& layout = call["layout"];
  require<UnsupportedError>(!layout || layout.size() == 0, "only strided tensors are supported");
}

void share_sizes(Graph& graph, const Argument& argument) {
  if (argument.is<Expr>()) graph.share_sizes(argument.size());
  if (argument.is<Real>()) {
    for (const Expr& integer : argument.real().integers()) graph.share_sizes(integer);
  }
  if (argument.is<Argument::List>()) {
    for (const Argument& item : argument.list()) share_sizes(graph, item);
  }
}

/// Stated here, since the passes drop a tensor that nothing reads, and its error with it.
void require_valid_sizes(Graph& graph, const Argument& result) {
  if (!result.is<Tensor>()) return;
  for (const Expr& size : result.value().shape()) {
    if (size.range().low < 0) require_sizes(graph, at_least(size, 0), "a size is negative");
  }
}

void write_result(const Tensor& target, Value result) {
  const TensorType type = target.value().type();
  require(can_cast(result.dtype(), type.dtype),
          "result type {} can't be cast to the output type {}", long_name(result.dtype()),
          long_name(type.dtype));
  require(result.shape() == type.shape, "an output of shape {} cannot hold a result of shape {}",
          type.shape, result.shape());
  target.write(convert(result, type.dtype));
}

Argument dispatch(std::string_view name, const Call& call, bool has_out) {
  const auto& entries = Library::instance().entries();
  auto entry = entries.find(name);
  const bool in_place = entry == entries.end();
  if (in_place) entry = entries.find(out_of_place_name(name));
  require<UnsupportedError>(entry != entries.end(), "the operator is not implemented");

  check_placement(call);
  const bool is_quantized = call.has_quantized();
  const Definition& definition =
      is_quantized ? entry->second.for_quantized : entry->second.definition;
  require<UnsupportedError>(static_cast<bool>(definition), "it is not implemented for {} tensors",
                            is_quantized ? "quantized" : "plain");
  Argument result = definition(call);
  const Argument& target = in_place ? call[0] : call["out"];
  call.require_all_read();
  require_valid_sizes(call.graph(), result);
  if (!target || !(in_place || has_out)) return result;

  // Only now, so that a call that is refused has changed nothing.
  if (!target.tensor().is(result.tensor())) {
    if (in_place && entry->second.kind == Library::Kind::Views) {
      target.tensor().become(result.tensor());
    } else {
      require<UnsupportedError>(in_place || target.value().shape() == result.value().shape(),
                                "it resizes its out= argument");
      require<UnsupportedError>(in_place || !is_quantized, "its out= argument is quantized");
      write_result(target.tensor(), result.value());
    }
  }
  return target;
}

}  // namespace

Tensor Importer::input(std::string name, const TensorType& type) {
  return inputs_.emplace_back(graph_.add_input(std::move(name), type));
}

Tensor Importer::changing_weight(std::string name, const TensorType& type) {
  return inputs_.emplace_back(graph_.add_weight(std::move(name), type));
}

Tensor Importer::weight(Array data) { return Tensor::weight(graph_.add_constant(std::move(data))); }

Tensor Importer::deferred_weight(const TensorType& type, Fetch fetch) {
  return is_small(type) ? weight(fetch())
                        : Tensor::weight(graph_.add_deferred(type, std::move(fetch)));
}

std::vector<Tensor> Importer::call(const Graph& callee, std::span<const Tensor> arguments) {
  std::vector<Value> inputs;
  for (const Tensor& argument : arguments)
    inputs.push_back(conformed(argument.value(), callee.inputs().at(inputs.size()).shape()));
  const std::vector<Value> outputs = graph::call(callee, graph_, inputs);
  return {outputs.begin(), outputs.end()};
}

Argument Importer::call(std::string_view name, std::span<const NamedArgument> arguments,
                        Origin origin) {
  origin.op = name;
  const auto shared = std::make_shared<const Origin>(std::move(origin));
  graph_.set_origin(shared);
  for (const NamedArgument& argument : arguments) share_sizes(graph_, argument.value);
  try {
    // An earlier argument of that name is a forward pass's result, given to its backward.
    const bool has_out = !arguments.empty() && arguments.back().name == "out";
    return dispatch(name, Call(graph_, default_float_, arguments), has_out);
  } catch (const UnsupportedError&) {
    throw;  // front ends collect these, and add the origin themselves
  } catch (const IndexError& error) {
    fail<IndexError>("{}: {}", *shared, error.what());
  } catch (const Error& error) {
    fail("{}: {}", *shared, error.what());
  }
}

Imported Importer::finish(std::span<const Tensor> results) && {
  Epilogue epilogue;
  const auto add_output = [&](const Tensor& tensor) {
    const Quantization* quantization = tensor.quantization();
    epilogue.quantizations.push_back(quantization == nullptr ? Quantization() : *quantization);
    graph_.add_output(tensor.value());
    return graph_.outputs().size() - 1;
  };
  for (size_t i = 0; i < inputs_.size(); ++i) {
    require<UnsupportedError>(inputs_[i].is_base(), "argument '{}' is reshaped in place",
                              graph_.inputs()[i]->name);
    if (inputs_[i].value() != graph_.inputs()[i])
      epilogue.write_backs.push_back({i, add_output(inputs_[i])});
  }
  for (const Tensor& result : results) {
    const auto is_result = std::bind_front(&Tensor::is, result);
    const size_t input = std::ranges::find_if(inputs_, is_result) - inputs_.begin();
    const size_t first = std::ranges::find_if(results, is_result) - results.begin();
    if (input < inputs_.size()) {
      epilogue.results.push_back({true, input});
    } else if (first < epilogue.results.size()) {
      epilogue.results.push_back(epilogue.results[first]);
    } else {
      epilogue.results.push_back({false, add_output(result)});
    }
  }
  return {std::move(graph_), std::move(epilogue)};
}

bool is_defined(std::string_view name) {
  const auto& entries = Library::instance().entries();
  return entries.contains(name) || entries.contains(out_of_place_name(name));
}

std::vector<std::string> operator_names() {
  const auto names = std::views::keys(Library::instance().entries());
  return {names.begin(), names.end()};
}

}  // namespace afterglow::aten

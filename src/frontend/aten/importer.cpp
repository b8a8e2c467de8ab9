#include "frontend/aten/importer.h"

#include <algorithm>
#include <ranges>

#include "frontend/aten/call.h"
#include "frontend/aten/promotion.h"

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

void write_part(const Tensor& target, Value result) {
  const TensorType type = target.value().type();
  require(can_cast(result.dtype(), type.dtype),
          "result type {} can't be cast to the output type {}", long_name(result.dtype()),
          long_name(type.dtype));
  require(result.shape() == type.shape, "an output of shape {} cannot hold a result of shape {}",
          type.shape, result.shape());
  target.write(convert(result, type.dtype));
}

void write_result(const Tensor& target, const Tensor& result) {
  require(target.is_complex() || !result.is_complex(),
          "a complex result can't be cast to a real output");
  // Both parts are read first, since the result may be made of views of the target.
  const Value real = result.value();
  if (target.is_complex())
    write_part(target.imaginary(), result.is_complex() ? result.imaginary().value()
                                                       : full(real.graph(), real.type(), 0));
  write_part(target, real);
}

const Definition& definition_for(const Library::Entry& entry, const Call& call) {
  const bool is_quantized = call.has_quantized();
  const bool is_complex = call.has_complex();
  const Definition& special = is_quantized ? entry.for_quantized : entry.for_complex;
  const Definition& definition = is_quantized || is_complex ? special : entry.definition;
  const std::string_view kind = is_quantized ? "quantized" : "complex";
  require<UnsupportedError>(static_cast<bool>(definition), "it is not implemented for {} tensors",
                            is_quantized || is_complex ? kind : "plain");
  return definition;
}

Argument dispatch(std::string_view name, const Call& call, const Dialect& dialect, bool has_out) {
  const auto& entries = Library::instance().entries();
  auto entry = entries.find(name);
  const bool in_place = entry == entries.end();
  if (in_place) entry = entries.find(out_of_place_name(name));
  require<UnsupportedError>(is_defined(name, dialect), "the operator is not implemented");

  check_placement(call);
  const bool is_quantized = call.has_quantized();
  Argument result = definition_for(entry->second, call)(call);
  require<UnsupportedError>(!dialect.is_traced || !result.has_quantized(),
                            "quantized tensors are compiled only by torch_glow");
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
      write_result(target.tensor(), result.tensor());
    }
  }
  return target;
}

}  // namespace

Tensor Importer::input(std::string name, const TensorType& type) {
  return inputs_.add(graph_.add_input(std::move(name), type));
}

Tensor Importer::state(std::string name, const TensorType& type) {
  const Tensor tensor = input(std::move(name), type);
  inputs_.mark_last_as_state();
  return tensor;
}

Tensor Importer::changing_weight(std::string name, const TensorType& type) {
  return inputs_.add(graph_.add_weight(std::move(name), type));
}

Tensor Importer::weight(Array data) { return Tensor::weight(graph_.add_constant(std::move(data))); }

Tensor Importer::deferred_weight(const TensorType& type, Fetch fetch, std::string name) {
  return is_small(type)
             ? weight(fetch())
             : Tensor::weight(graph_.add_deferred(type, std::move(fetch), std::move(name)));
}

Argument Importer::call(std::string_view name, std::span<const NamedArgument> arguments,
                        Origin origin) {
  origin.op = name;
  const auto shared = std::make_shared<const Origin>(std::move(origin));
  graph_.set_origin(shared);
  for (const NamedArgument& argument : arguments) share_sizes(graph_, argument.value);
  const auto for_each_tensor = [&](void (Inputs::*visit)(const Tensor&)) {
    for (const NamedArgument& argument : arguments)
      argument.value.for_each_tensor(std::bind_front(visit, &inputs_));
  };
  if (dialect_.is_traced) for_each_tensor(&Inputs::prepare);
  try {
    // An earlier argument of that name is a forward pass's result, given to its backward.
    const bool has_out = !arguments.empty() && arguments.back().name == "out";
    Argument result = dispatch(name, Call(graph_, dialect_, arguments), dialect_, has_out);
    for_each_tensor(&Inputs::note_writes);
    return result;
  } catch (const UnsupportedError&) {
    throw;  // front ends collect these, and add the origin themselves
  } catch (const IndexError& error) {
    fail<IndexError>("{}: {}", *shared, error.what());
  } catch (const Error& error) {
    fail("{}: {}", *shared, error.what());
  }
}

Imported Importer::finish(std::span<const Tensor> tensors) && {
  std::vector<Imported::Result> results;
  std::vector<Quantization> quantizations;
  std::vector<Value> outputs;
  for (const Tensor& tensor : tensors) {
    const size_t first =
        std::ranges::find_if(tensors, std::bind_front(&Tensor::is, tensor)) - tensors.begin();
    if (const std::optional<size_t> input = inputs_.position_of(tensor)) {
      results.push_back({true, *input});
    } else if (first < results.size()) {
      results.push_back(results[first]);
    } else {
      if (dialect_.is_traced) inputs_.prepare(tensor);
      results.push_back({false, outputs.size()});
      outputs.push_back(tensor.value());
      quantizations.push_back(tensor.quantization() == nullptr ? Quantization()
                                                               : *tensor.quantization());
    }
  }
  inputs_.finish(graph_, dialect_.is_traced);
  for (const Value output : outputs) graph_.add_output(output);
  return {std::move(graph_), std::move(results), std::move(quantizations)};
}

bool is_defined(std::string_view name, const Dialect& dialect) {
  const auto& entries = Library::instance().entries();
  auto found = entries.find(name);
  if (found == entries.end()) found = entries.find(out_of_place_name(name));
  if (found == entries.end()) return false;
  const Library::Entry& entry = found->second;
  return dialect.is_traced ||
         (entry.kind != Library::Kind::Traced && (entry.definition || entry.for_quantized));
}

std::vector<std::string> operator_names() {
  const auto names = std::views::keys(Library::instance().entries());
  return {names.begin(), names.end()};
}

}  // namespace afterglow::aten

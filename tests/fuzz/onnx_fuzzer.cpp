// Any ONNX file gives an Error, or valid graphs that can be tried: its own, and one for a call.
#include <protozero/pbf_writer.hpp>

#include <algorithm>

#include "base/hash.h"
#include "frontend/onnx/element_types.h"
#include "frontend/onnx/model.h"
#include "frontend/onnx/operators.h"
#include "frontend/onnx/wire.h"
#include "graph/verify.h"
#include "harness.h"
#include "trial.h"

namespace afterglow::test {
namespace {

using onnx::WireType;

/// Nothing if the declared ones are large.
std::optional<std::vector<Array>> arguments_for(const onnx::GraphProto& graph, Random& random) {
  constexpr double kMostElements = 1e5;
  std::vector<Array> arguments;
  for (const onnx::ValueInfoProto& input : graph.inputs) {
    Ints shape;
    double elements = 1;
    for (const onnx::Dimension& axis : input.shape.value_or(std::vector<onnx::Dimension>(2))) {
      shape.push_back(axis.size.value_or(random.between(0, 3)));
      elements *= std::max(static_cast<double>(shape.back()), 1.0);
    }
    if (elements > kMostElements) return std::nullopt;
    arguments.push_back(random.array(onnx::required_dtype(input.element_type), shape));
  }
  return arguments;
}

void try_graph(const graph::Graph& graph, Random& random) {
  graph::verify(graph);
  if (random.one_in(16)) compile_and_run(graph, random);  // which takes far longer than importing
}

/// A field of a message. Changing these keeps the lengths around them right, as changing bytes does
/// not.
struct Field {
  uint32_t tag;
  std::optional<int64_t> integer;
  std::optional<float> number;
  std::string bytes;
  std::vector<Field> fields;  // in place of the bytes, if those are a message
};

/// None unless it is a message.
std::vector<Field> fields_in(std::string_view bytes, int depth) try {
  constexpr int kMostDepth = 24;
  constexpr uint32_t kHighestTag = 26;
  std::vector<Field> fields;
  for (onnx::Message message(bytes.data(), bytes.size()); message.next();) {
    Field& field = fields.emplace_back(Field{message.tag()});
    if (field.tag > kHighestTag || depth > kMostDepth || message.wire_type() == WireType::fixed64)
      return {};
    if (message.wire_type() == WireType::varint) {
      field.integer = message.get_int64();
    } else if (message.wire_type() == WireType::fixed32) {
      field.number = message.get_float();
    } else {
      field.bytes = onnx::text_in(message);
      const bool is_text = std::ranges::all_of(field.bytes, [](char c) { return c >= ' '; });
      if (!is_text) field.fields = fields_in(field.bytes, depth + 1);
    }
  }
  return fields;
} catch (const protozero::exception&) {
  return {};
}

std::string encoded(const std::vector<Field>& fields) {
  std::string bytes;
  protozero::pbf_writer writer(bytes);
  for (const Field& field : fields) {
    if (field.integer) {
      writer.add_int64(field.tag, *field.integer);
    } else if (field.number) {
      writer.add_float(field.tag, *field.number);
    } else {
      writer.add_bytes(field.tag, field.fields.empty() ? field.bytes : encoded(field.fields));
    }
  }
  return bytes;
}

/// Each field as its list and its position there.
void list(std::vector<Field>& fields, std::vector<std::pair<std::vector<Field>*, size_t>>& places) {
  for (size_t i = 0; i < fields.size(); ++i) {
    places.emplace_back(&fields, i);
    list(fields[i].fields, places);
  }
}

int64_t awkward_integer(Random& random) {
  if (!random.one_in(4)) return random.between(-3, 12);
  return random.among<int64_t>(
      {INT64_MAX, INT64_MIN, INT32_MAX, int64_t{1} << 40, 65536, 29, -100});
}

void mutate(std::vector<Field>& model, Random& random) {
  static const std::vector<std::string> kTypes = onnx::Operators::instance().types();
  std::vector<std::pair<std::vector<Field>*, size_t>> places;
  list(model, places);
  const auto [siblings, position] = random.among(places);
  const auto [others, other_position] = random.among(places);
  const Field other = (*others)[other_position];
  Field& field = (*siblings)[position];
  const int64_t choice = random.between(0, 9);
  if (choice == 0) {
    siblings->erase(siblings->begin() + static_cast<int64_t>(position));
  } else if (choice == 1) {
    siblings->push_back(random.one_in(2) ? Field(field) : other);
  } else if (field.integer) {
    field.integer = awkward_integer(random);
  } else if (field.number) {
    field.number = random.among<float>({0, -1, 0.5F, 1e30F, INFINITY, NAN});
  } else if (std::ranges::count(kTypes, field.bytes) > 0) {
    field.bytes = random.among(kTypes);
  } else if (field.fields.empty() && field.bytes.size() % 8 == 0 && !field.bytes.empty()) {
    const int64_t integer = awkward_integer(random);
    std::memcpy(&field.bytes[8 * random.between(0, (std::ssize(field.bytes) / 8) - 1)], &integer,
                8);
  } else if (field.tag == other.tag || field.fields.empty()) {
    std::tie(field.bytes, field.fields) = std::tie(other.bytes, other.fields);
  }
}

}  // namespace

void try_file(const Bytes& file) try {
  const onnx::ModelProto proto = onnx::read_model(storage::memory_source(file), {});
  const storage::Function function = onnx::import_model(proto).functions.at(0);
  ++tally.valid;
  Random random(hash(file));
  try_graph(*function.variants.at(0), random);
  const auto arguments = function.specialize ? arguments_for(proto.graph, random) : std::nullopt;
  if (!arguments) return;
  std::vector<TensorView> views;
  for (const Array& argument : *arguments) views.push_back(argument.view());
  try_graph(*function.specialize(views).graph, random);
} catch (const Error&) {
  return;
}

Bytes mutated(const Bytes& file, size_t most, Random& random) {
  std::vector<Field> model =
      fields_in({reinterpret_cast<const char*>(file.data()), file.size()}, 0);
  if (model.empty() || random.one_in(8)) return with_bytes_mutated(file, most);
  mutate(model, random);
  const std::string text = encoded(model).substr(0, most);
  const auto bytes = std::as_bytes(std::span(text));
  return {bytes.begin(), bytes.end()};
}

}  // namespace afterglow::test

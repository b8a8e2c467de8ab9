#include "frontend/onnx/inputs.h"

#include <algorithm>
#include <set>

#include "base/error.h"
#include "frontend/onnx/element_types.h"

namespace afterglow::onnx {
namespace {

constexpr int64_t kTokens = 128;
constexpr int64_t kPixels = 256;
constexpr int64_t kSamples = 16000;

/// Some exporters spell every unknown size alike.
bool is_anonymous(std::string_view name) {
  return name.empty() || name == "?" || name == "None" || name == "-1";
}

/// Kernels are planned for this where there is no example. A leading axis is most often a batch.
int64_t usual_size(size_t axis, size_t rank) {
  if (axis == 0) return 1;
  return rank >= 4 ? kPixels : kTokens;
}

class Symbols {
 public:
  /// `identity` tells sizes apart, and `name` is for people.
  Expr get(const std::string& identity, std::string name, int64_t least, int64_t typical) {
    if (const auto found = symbols_.find(identity); found != symbols_.end()) return found->second;
    // The graph's text has to spell it.
    std::ranges::replace_if(
        name, [](unsigned char c) { return c > 127 || std::isalnum(c) == 0; }, '_');
    if (std::isdigit(name.front()) != 0) name.insert(name.begin(), '_');
    while (!names_.insert(name).second) name += fmt::format("_{}", names_.size());
    return symbols_[identity] = Expr::symbol(std::move(name), {.low = least}, typical);
  }

 private:
  std::map<std::string, Expr> symbols_;
  std::set<std::string> names_;
};

/// Whether any type had the size.
bool replace_size(std::vector<TensorType>& types, const Expr& size, const Expr& by) {
  const std::vector<TensorType> before = types;
  for (TensorType& type : types) std::ranges::replace(type.shape, size, by);
  return types != before;
}

}  // namespace

std::vector<TensorType> input_types(std::span<const ValueInfoProto> inputs, const Shapes& call,
                                    Generality generality) {
  Symbols symbols;
  std::vector<TensorType> types;
  for (const ValueInfoProto& input : inputs) {
    const size_t number = types.size();
    const std::optional<Ints>& given = call.at(number);
    require<VaryingError>(input.shape || given, "the input '{}' has no declared shape", input.name);
    const std::vector<Dimension> declared =
        input.shape.value_or(std::vector<Dimension>(given ? given->size() : 0));
    // An input of a type that is refused still lets what follows it be checked.
    Shape& shape =
        types.emplace_back(TensorType{dtype_of(input.element_type).value_or(DType::F32)}).shape;
    for (const auto& [size, name] : declared) {
      const size_t axis = shape.size();
      const int64_t typical = given ? given->at(axis) : usual_size(axis, declared.size());
      const bool follows_call = generality != Generality::Declared;
      if (size || generality == Generality::Exact || (follows_call && typical <= 1)) {
        shape.emplace_back(size.value_or(typical));
      } else if (is_anonymous(name)) {
        shape.push_back(symbols.get(fmt::format("{} {}", number, axis),
                                    fmt::format("{}_{}", input.name, axis), follows_call ? 2 : 1,
                                    typical));
      } else {
        shape.push_back(symbols.get(fmt::format("={} {}", name, follows_call ? typical : 0), name,
                                    follows_call ? 2 : 1, typical));
      }
    }
  }
  return types;
}

bool merge_sizes(std::vector<TensorType>& types, std::vector<std::pair<Expr, Expr>> pairs) {
  for (auto [kept, dropped] : pairs) {  // NOLINT(performance-for-range-copy): they are changed
    if (dropped.age() < kept.age()) std::swap(kept, dropped);
    replace_size(types, dropped, kept);
    for (auto& [a, b] : pairs) {
      if (a == dropped) a = kept;
      if (b == dropped) b = kept;
    }
  }
  return !pairs.empty();
}

bool allow_empty_caches(std::vector<TensorType>& types, const graph::Graph& graph) {
  bool has_changed = false;
  for (const graph::Value node : graph.nodes()) {
    if (!node.is(graph::Op::Concat) || node->attributes.axes[0] == 0) continue;
    graph::Value first = node.operand(0);
    while (first.is(graph::Op::Convert) || is_view(first)) first = first.operand(0);
    const Expr& size = node.operand(0).size(node->attributes.axes[0]);
    const Atom* symbol = size.as_symbol();
    if (first.is(graph::Op::Input) && symbol != nullptr && symbol->range.low == 1)
      has_changed |=
          replace_size(types, size, Expr::symbol(symbol->name, {.low = 0}, symbol->typical));
  }
  return has_changed;
}

bool lengthen_waveforms(std::vector<TensorType>& types, const graph::Graph& graph) {
  bool has_changed = false;
  for (const Expr& size : graph.sizes()) {
    const Atom& symbol = *size.as_symbol();
    const auto needs_more = [&](const Condition& c) {
      return c.margin.symbols() == Shape{size} && estimate(c.margin) < 0 &&
             estimate(c.margin.substitute(size, kSamples)) >= 0;
    };
    if (symbol.typical == kTokens && std::ranges::any_of(graph.conditions(), needs_more))
      has_changed |= replace_size(types, size, Expr::symbol(symbol.name, symbol.range, kSamples));
  }
  return has_changed;
}

void check_argument(const ValueInfoProto& input, DType dtype, std::span<const int64_t> shape) {
  const DType expected = required_dtype(input.element_type);
  require<InputError>(dtype == expected, "argument '{}': expected dtype {}, got {}", input.name,
                      long_name(expected), long_name(dtype));
  const auto fits = [](const Dimension& dimension, int64_t size) {
    return size >= 0 && dimension.size.value_or(size) == size;
  };
  if (!input.shape || std::ranges::equal(*input.shape, shape, fits)) return;
  std::vector<std::string> spelled;
  for (const auto& [size, name] : *input.shape) {
    const std::string varying = name.empty() ? "?" : name;
    spelled.push_back(size ? std::to_string(*size) : varying);
  }
  fail<InputError>("argument '{}': expected shape ({}), got ({})", input.name,
                   fmt::join(spelled, ", "), fmt::join(shape, ", "));
}

}  // namespace afterglow::onnx

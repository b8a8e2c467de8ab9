#include "quantize/layer_precision.h"

#include <fnmatch.h>

#include <algorithm>
#include <unordered_map>
#include <unordered_set>

#include "base/error.h"
#include "graph/scopes.h"
#include "target/tuning.h"

namespace afterglow::quantize {
namespace {

using namespace graph;

bool is_layer(Value node) {
  if (!is_product(node) || node.dtype() != DType::F32 || node->attributes.exact != 0) return false;
  const Value weight = node.operand(1);
  return node.operand(0)->known == Known::WhenCalled && weight->known != Known::WhenCalled &&
         (node.is(Op::Conv) || numel(trimmed(weight.shape(), 0, 2)) == 1);
}

bool keeps_channels(Value x) {
  if (x.is(Op::Transpose)) return x->attributes.axes.back() == x.rank() - 1;
  return x.is(Op::Reshape) && x.operand(0).rank() > 0 && x.operand(0).size(-1) == x.size(-1);
}

/// A layer's input is narrowed here, where its producer can do so and other layers can share it.
Value activation_of(Value layer) {
  Value x = layer.operand(0);
  while (keeps_channels(x)) x = x.operand(0);
  return x;
}

/// What `input` would be if its activation were `narrow`.
Value viewed_like(Value input, Value narrow) {
  return keeps_channels(input) ? with_operands(input, {viewed_like(input.operand(0), narrow)})
                               : narrow;
}

/// Rounds below the views, where the producer can do it.
Value rounded_to_bfloat16(Value x) {
  if (is_view(x)) return with_operands(x, {rounded_to_bfloat16(x.operand(0))});
  return convert(convert(x, DType::BF16), DType::F32);
}

Value with_bfloat16_operands(Value attention) {
  std::vector<Value> operands = attention->operands;
  for (Value& x : std::span(operands).first(3)) x = rounded_to_bfloat16(x);
  return with_operands(attention, std::move(operands));
}

Value with_int8_rows(Value product) {
  return multiply(product, quantize_rows(product.operand(0)), quantize_weight_in_pairs(product));
}

Value with_int8_weights(Value product) {
  const Levels weight = quantize_weight(product);
  return matmul(product.operand(0), weight.centred(DType::F32)) * weight.scale;
}

class Lowering {
 public:
  Lowering(Graph& graph, const PrecisionOptions& options, const Calibration& calibration)
      : graph_(graph), options_(options), calibration_(calibration) {
    const Scopes scopes(graph);
    size_t measured_activations = 0;
    size_t measured_sites = 0;
    for (const Value node : graph.nodes()) {
      if (!is_layer(node)) continue;
      const auto [entry, is_new] =
          activation_numbers_.try_emplace(activation_of(node), activations_.size());
      if (is_new)
        activations_.push_back(
            {.value = entry->first, .is_measured = !scopes.loop_around(entry->first)});
      Activation& activation = activations_[entry->second];
      if (is_new && is_calibrated(activation))
        activation.range = calibration.range(measured_activations++);
      activation.readers.push_back(sites_.size());
      site_numbers_.emplace(node, sites_.size());
      Site& site = sites_.emplace_back(
          Site{node, entry->second, decide(node, activation), !scopes.loop_around(node)});
      if (site.is_measured) site.layer.error = calibration.error(measured_sites++);
    }
  }

  std::vector<Layer> lower() {
    const std::unordered_set<Value> outputs(graph_.outputs().begin(), graph_.outputs().end());
    const std::unordered_set<Value> attentions = attentions_to_lower();
    graph_.wrap([&](const Value node) {
      Value result = node;
      if (const auto site = site_numbers_.find(node); site != site_numbers_.end()) {
        result = lowered(sites_[site->second]);
      } else if (attentions.contains(node)) {
        result = with_bfloat16_operands(node);
      } else if (is_half_precision() && looks_up_weights(node)) {
        std::vector<Value> operands = node->operands;
        operands[0] = to_half(operands[0]);
        result = convert(with_operands(node, std::move(operands)), DType::F32);
      }
      const auto number = activation_numbers_.find(node);
      if (number == activation_numbers_.end()) return result;
      Activation& activation = activations_[number->second];
      const bool is_shared = replaces_float(activation) && !outputs.contains(node);
      narrow(activation, result, is_shared || node->uses == 1);
      return is_shared ? widened(activation) : result;
    });
    graph_.erase_unused();
    std::vector<Layer> layers;
    for (const Site& site : sites_) layers.push_back(site.layer);
    return layers;
  }

  void probe(Probe probe, Calibration& calibration) {
    size_t number = 0;
    for (Activation& activation : activations_) {
      if (!activation.is_measured) continue;
      const std::string& reader = sites_[activation.readers[0]].layer.name;
      switch (probe) {
        case Probe::Channels:
          graph_.add_output(calibration.measure_channels(number++, activation.value, reader));
          break;
        case Probe::Histograms:
          graph_.add_output(calibration.measure_histogram(number++, activation.value));
          break;
        case Probe::Errors: narrow(activation, activation.value, false); break;
      }
    }
    if (probe != Probe::Errors) return;
    for (const Site& site : sites_) {
      if (site.is_measured)
        graph_.add_output(Calibration::measure_error(lowered(site), site.product));
    }
    graph_.erase_unused();
  }

 private:
  struct Activation {
    Value value;
    bool is_measured;             // what is inside a loop cannot be an output
    std::vector<size_t> readers;  // among the sites
    std::optional<FixedRange> range;
    Levels narrow;  // for 16-bit floats, only the `levels`
  };

  struct Site {
    Value product;
    size_t activation;
    Layer layer;
    bool is_measured;
  };

  bool is_half_precision() const {
    return options_.precision == Precision::BFloat16 || options_.precision == Precision::Float16;
  }
  bool is_calibrated(const Activation& activation) const {
    return options_.precision == Precision::Int8 && calibration_.has_ranges() &&
           activation.is_measured;
  }
  bool is_lowered(size_t site) const { return sites_[site].layer.precision != Precision::Float32; }

  static std::string name_of(const Origin& origin) {
    return origin.layer.empty() ? origin.source : origin.layer;
  }

  bool is_kept(const std::string& layer) const {
    return std::ranges::any_of(options_.float_layers, [&](const std::string& pattern) {
      return names_layer(pattern, layer);
    });
  }

  Layer decide(Value product, const Activation& activation) const {
    Layer layer{
        .name = name_of(*product->origin),
        .multiply_adds = multiply_adds(product),
        .weights = numel(product.operand(1).shape()).value(),
        .suits_winograd = !is_depthwise(product) && product->attributes.window == Ints{3, 3}};
    layer.remark = reason_to_stay(product, layer.name, activation);
    if (!layer.remark.empty()) return layer;
    layer.precision = options_.precision;
    if (layer.precision == Precision::Int8 && !is_calibrated(activation)) layer.remark = "dynamic";
    if (layer.precision == Precision::Int4Weights &&
        int4_group(product.operand(0).size(-1).value(), options_.group_size) == 0) {
      layer.precision = Precision::Int8Weights;
      layer.remark = "its inputs do not divide into groups";
    }
    return layer;
  }

  std::string reason_to_stay(Value product, const std::string& name,
                             const Activation& activation) const {
    if (is_kept(name)) return "kept";
    if (is_half_precision()) return "";
    if (options_.precision != Precision::Int8)
      return product.is(Op::Conv) ? "not a linear layer" : "";
    if (product.is(Op::Conv)) {
      // As in squeeze-and-excite: little work, and each error scales a whole channel.
      if (numel(trimmed(product.operand(0).shape(), 1, 1)) == 1) return "has one pixel";
      if (!activation.is_measured) return "is in a loop or a branch";
      if (!is_calibrated(activation)) return std::string(kNeedsCalibration);
    }
    if (!always_le(numel(pick(product.operand(1).shape(), summed_axes(product))),
                   kMostIntegerTerms))
      return "its sums could overflow";
    return is_calibrated(activation) && !activation.range ? "calibration showed no range" : "";
  }

  /// Attention follows the layer that reads it. With few queries, as in decoding, rounding the keys
  /// and values would cost more than it saves.
  std::unordered_set<Value> attentions_to_lower() const {
    std::unordered_set<Value> found;
    for (const Site& site : sites_) {
      const Value x = below_views(site.product.operand(0));
      if (site.layer.precision == Precision::BFloat16 && x.is(Op::Attention) &&
          !always_le(x.size(-2), tuning::kFewQueries) && !is_kept(name_of(*x->origin)))
        found.insert(x);
    }
    return found;
  }

  bool looks_up_weights(Value node) const {
    return node.is(Op::Gather) && node.dtype() == DType::F32 && node->known == Known::WhenCalled &&
           node.operand(0)->known != Known::WhenCalled && node->attributes.embeds != 0 &&
           !is_kept(name_of(*node->origin));
  }

  /// Between convolutions only the narrow form is stored, which is most of their gain in memory. A
  /// transformer's residual stream gathers errors from layer to layer, and stays in float32.
  bool replaces_float(const Activation& activation) const {
    const Category kind = category(activation.value->op);
    return (kind == Category::Computed || kind == Category::Anchor) &&
           std::ranges::all_of(activation.readers, [&](size_t site) {
             return is_lowered(site) && sites_[site].product.is(Op::Conv);
           });
  }

  Value to_half(Value x) const {
    constexpr double kLargestFloat16 = 65504;
    if (options_.precision == Precision::BFloat16) return convert(x, DType::BF16);
    return convert(options_.clips ? clamp(x, -kLargestFloat16, kLargestFloat16) : x, DType::F16);
  }

  void narrow(Activation& activation, Value x, bool absorbs) const {
    if (std::ranges::none_of(activation.readers, [&](size_t site) { return is_lowered(site); }))
      return;
    if (is_half_precision()) activation.narrow = {to_half(x)};
    if (activation.range) activation.narrow = quantize_activation(x, *activation.range, absorbs);
  }

  Value widened(const Activation& activation) const {
    Levels narrow = activation.narrow;
    if (!activation.range) return convert(narrow.levels, DType::F32);
    narrow.scale = scales_of(graph_, *activation.range);
    return narrow.decoded();
  }

  Value lowered(const Site& site) const {
    const Value product = site.product;
    const Activation& activation = activations_[site.activation];
    const auto input = [&] { return viewed_like(product.operand(0), activation.narrow.levels); };
    switch (site.layer.precision) {
      case Precision::Float32: return product;
      case Precision::BFloat16:
      case Precision::Float16:
        return with_operands(product, {convert(input(), DType::F32),
                                       convert(to_half(product.operand(1)), DType::F32)});
      case Precision::Int8:
        if (!activation.range) return with_even_weights(product, with_int8_rows);
        return multiply(product, {input(), activation.narrow.zero_point},
                        quantize_weight_in_pairs(product, scales_of(graph_, *activation.range)));
      case Precision::Int8Weights: return with_even_weights(product, with_int8_weights);
      case Precision::Int4Weights:
        return with_even_weights(
            product, [&](Value even) { return with_int4_weights(even, options_.group_size); });
    }
    unreachable();
  }

  Graph& graph_;
  const PrecisionOptions& options_;
  const Calibration& calibration_;
  std::vector<Activation> activations_;
  std::vector<Site> sites_;
  std::unordered_map<Value, size_t> activation_numbers_;
  std::unordered_map<Value, size_t> site_numbers_;
};

}  // namespace

std::string_view to_string(Precision precision) {
  switch (precision) {
    case Precision::Float32: return "float32";
    case Precision::BFloat16: return "bfloat16";
    case Precision::Float16: return "float16";
    case Precision::Int8: return "int8";
    case Precision::Int8Weights: return "int8_weights";
    case Precision::Int4Weights: return "int4_weights";
  }
  unreachable();
}

bool names_layer(const std::string& pattern, const std::string& layer) {
  return layer == pattern || layer.starts_with(pattern + ".") ||
         fnmatch(pattern.c_str(), layer.c_str(), 0) == 0;
}

std::vector<Layer> lower_precision(Graph& graph, const PrecisionOptions& options,
                                   const Calibration& calibration) {
  if (options.precision == Precision::Float32) return {};
  return Lowering(graph, options, calibration).lower();
}

void add_probe(Graph& graph, Probe probe, const PrecisionOptions& options,
               Calibration& calibration) {
  Lowering(graph, options, calibration).probe(probe, calibration);
}

}  // namespace afterglow::quantize

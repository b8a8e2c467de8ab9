#include "quantize/layer_precision.h"

#include <fnmatch.h>

#include <algorithm>
#include <unordered_map>
#include <unordered_set>

#include "base/error.h"
#include "graph/recipes.h"
#include "graph/scopes.h"
#include "quantize/padding.h"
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

bool is_embedding(Value node) {
  return node.is(Op::Gather) && node->attributes.embeds != 0 && node.dtype() == DType::F32 &&
         node->known == Known::WhenCalled && node.operand(0)->known != Known::WhenCalled &&
         node->operands.size() == 2 && node.operand(0).rank() == 2;
}

bool rearranges(Value x) { return x.is(Op::Reshape) || x.is(Op::Transpose); }

/// As the model holds it, which is the same for all layers that share it.
Value weight_of(Value layer) {
  Value weight = layer.operand(layer.is(Op::Gather) ? 0 : 1);
  while (rearranges(weight)) weight = weight.operand(0);
  return weight;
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

/// Whether it is a value times a gate, as from SiLU, GELU or hardswish. Most of those lie near 0
/// and a few far out, and a depthwise layer has too few terms to average their errors. With its
/// input in 8 bits, pretrained EfficientNet-B0 was off by 18%, and without by 10%.
bool is_gated(Value x) {
  x = below_views(x);
  if (!x.is(Fn::Mul) && !x.is(Fn::Div)) return false;
  if (x.operand(1).rank() == 0) return is_gated(x.operand(0));
  return x.operand(1)->known == Known::WhenCalled && x.operand(0).shape() == x.operand(1).shape();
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

Value with_int8_weights(Value product) {
  const Levels weight = quantize_weight(product);
  return matmul(product.operand(0), weight.centred(DType::F32)) * weight.scale;
}

class Lowering {
 public:
  Lowering(Graph& graph, const PrecisionOptions& options, const Calibration& calibration)
      : graph_(graph),
        scopes_(graph),
        options_(options),
        calibration_(calibration),
        findings_(calibration.findings()),
        lookups_(findings_.lookups),
        products_(findings_.products) {
    for (const Value node : graph.nodes()) {
      if (is_layer(node) || is_embedding(node)) add_site(node);
    }
    for (size_t number = 0; number < sites_.size(); ++number) {
      Site& site = sites_[number];
      decide(site);
      site.layer.error = calibration.error(number, site.form);
    }
  }

  std::vector<LayerReport> lower() {
    const std::unordered_set<Value> outputs(graph_.outputs().begin(), graph_.outputs().end());
    const std::unordered_set<Value> attentions = attentions_to_lower();
    graph_.wrap([&](const Value node) {
      Value result = node;
      if (const auto site = site_numbers_.find(node); site != site_numbers_.end()) {
        result = lowered(sites_[site->second]);
      } else if (attentions.contains(node)) {
        result = with_bfloat16_operands(node);
      }
      const auto number = activation_numbers_.find(node);
      if (number == activation_numbers_.end()) return result;
      Activation& activation = activations_[number->second];
      const bool is_shared = replaces_float(activation) && !outputs.contains(node);
      narrow(activation, result, is_shared || node->uses == 1);
      return is_shared ? widened(activation) : result;
    });
    graph_.erase_unused();
    std::vector<LayerReport> layers;
    for (const Site& site : sites_) layers.push_back(site.layer);
    return layers;
  }

  void probe(Probe probe, Calibration& calibration) {
    calibration.begin_probe();
    calibration.findings().lookups = lookups_;
    calibration.findings().products = products_;
    const Padding padding(graph_, scopes_);
    if (probe == Probe::Errors) probe_results(padding, calibration);
    for (size_t number = 0; number < activations_.size(); ++number) {
      Activation& activation = activations_[number];
      if (!activation.is_measured) continue;
      const Value real = padding.cleared(activation.value);
      switch (probe) {
        case Probe::Channels:
          calibration.measure_channels(real, activation.key,
                                       sites_[activation.readers[0]].layer.name,
                                       readers_of(activation));
          break;
        case Probe::Histograms: calibration.measure_histogram(number, real, activation.key); break;
        case Probe::Errors: narrow(activation, activation.value, false); break;
      }
    }
    if (probe == Probe::Errors) probe_layers(padding, calibration);
    graph_.erase_unused();
  }

 private:
  struct Activation {
    Value value;
    /// Of its findings: its first reader's weight, and the number of its channels.
    std::string key;
    bool is_measured;             // what is inside a loop cannot be an output
    std::vector<size_t> readers;  // among the sites
    std::optional<FixedRange> range;
    Levels narrow;  // for 16-bit floats, only the `levels`
  };

  /// A product, or an embedding.
  struct Site {
    Value node;
    std::string weight;     // its recipe
    size_t activation = 0;  // a product's
    LayerReport layer;
    Form form = Form::Uncalibrated;
  };

  void add_site(Value node) {
    const Value weight = weight_of(node);
    Site site{node, weight->known == Known::WhenCompiled
                        ? recipes_.of(weight)
                        : fmt::to_string(fmt::ptr(weight.operator->()))};
    site.layer = {.name = name_of(*node->origin),
                  .multiply_adds = multiply_adds(node),
                  .weights = numel(weight.shape()).value()};
    if (is_product(node)) {
      site.layer.suits_winograd = !is_depthwise(node) && node->attributes.window == Ints{3, 3};
      site.activation = add_activation(activation_of(node), site.weight);
      activations_[site.activation].readers.push_back(sites_.size());
    }
    if (node.is(Op::MatMul)) products_[site.weight].insert(site.layer.name);
    if (node.is(Op::Gather) && !is_small(weight.type()))
      lookups_[site.weight].insert(site.layer.name);
    site_numbers_.emplace(node, sites_.size());
    sites_.push_back(std::move(site));
  }

  size_t add_activation(Value x, const std::string& weight) {
    const auto [entry, is_new] = activation_numbers_.try_emplace(x, activations_.size());
    if (!is_new) return entry->second;
    Activation& activation = activations_.emplace_back(
        Activation{x, fmt::format("{} {}", weight, x.size(-1)), !scopes_.loop_around(x)});
    if (is_calibrated(activation))
      activation.range = calibration_.range(entry->second, activation.key);
    return entry->second;
  }

  Readers readers_of(const Activation& activation) const {
    const auto all_are = [&](bool (*is_so)(Value)) {
      return std::ranges::all_of(activation.readers,
                                 [&](size_t site) { return is_so(sites_[site].node); });
    };
    if (all_are(is_depthwise)) return Readers::Depthwise;
    return all_are([](Value node) { return node.is(Op::Conv); }) ? Readers::Convolutions
                                                                 : Readers::Any;
  }

  void probe_results(const Padding& padding, Calibration& calibration) const {
    const auto is_from_data = [&](const Expr& size) {
      return static_cast<bool>(scopes_.binder_of(size));
    };
    for (const Value result : trimmed(graph_.outputs(), std::ssize(graph_.writes().inputs), 0)) {
      const Value is_real = padding.is_real(result);
      if (is_real && std::ranges::none_of(result.shape(), is_from_data))
        calibration.measure_padding(result, is_real);
    }
  }

  /// Where there are tokens, a few have far larger values than the rest. There a calibrated linear
  /// layer is tried uncalibrated too, and later trials take the better form. Other models keep to
  /// fixed ranges, which give the same bits on every CPU.
  void probe_layers(const Padding& padding, Calibration& calibration) {
    const bool has_tokens = std::ranges::any_of(graph_.nodes(), [](Value node) {
      return is_embedding(node) || node.is(Op::Attention) || node.is(Op::Normalize);
    });
    for (size_t number = 0; number < sites_.size(); ++number) {
      Site site = sites_[number];
      if (scopes_.loop_around(site.node)) continue;
      const Value is_real = padding.is_real(site.node);
      const auto real = [&](Value x) { return is_real ? select(is_real, x, 0) : x; };
      const auto measure = [&] {
        calibration.measure_error(number, site.weight, site.form, real(lowered(site) - site.node),
                                  real(site.node));
      };
      measure();
      if (!has_tokens || site.form != Form::Calibrated || !site.node.is(Op::MatMul)) continue;
      site.form = Form::Uncalibrated;
      measure();
    }
  }

  bool is_half_precision() const {
    return options_.precision == Precision::BFloat16 || options_.precision == Precision::Float16;
  }
  bool is_calibrated(const Activation& activation) const {
    return options_.precision == Precision::Int8 && calibration_.has_ranges() &&
           activation.is_measured;
  }
  bool is_lowered(size_t site) const { return sites_[site].layer.precision != Precision::Float32; }
  /// Whether its weight is both a table and a linear layer's.
  bool is_tied(const Site& site) const {
    return lookups_.contains(site.weight) && products_.contains(site.weight);
  }

  static std::string name_of(const Origin& origin) {
    return origin.layer.empty() ? origin.source : origin.layer;
  }

  bool is_kept(const std::string& layer) const {
    return std::ranges::any_of(options_.float_layers, [&](const std::string& pattern) {
      return names_layer(pattern, layer);
    });
  }

  void decide(Site& site) const {
    LayerReport& layer = site.layer;
    layer.remark = reason_to_stay(site);
    if (!layer.remark.empty()) return;
    layer.precision = options_.precision;
    if (layer.precision == Precision::Int4Weights) layer.remark = reason_for_8_bits(site);
    if (!layer.remark.empty()) layer.precision = Precision::Int8Weights;
    if (site.node.is(Op::Gather)) {
      layer.remark = "embedding";
    } else if (layer.precision == Precision::Int8) {
      const Activation& activation = activations_[site.activation];
      const bool does_without =
          is_tied(site) || findings_.is_better_uncalibrated(site.weight, activation.key);
      if (findings_.largest.contains(activation.key) && (site.node.is(Op::Conv) || !does_without))
        site.form = Form::Calibrated;
      if (site.form == Form::Uncalibrated || !activation.range) layer.remark = "dynamic";
    }
  }

  std::string reason_to_stay(const Site& site) const {
    if (is_kept(site.layer.name)) return "kept";
    const auto keeps = [&](const std::string& name) { return is_kept(name); };
    if (is_tied(site) && (std::ranges::any_of(lookups_.at(site.weight), keeps) ||
                          std::ranges::any_of(products_.at(site.weight), keeps)))
      return "is tied to a layer that is kept";
    if (is_half_precision()) return "";
    const Value node = site.node;
    if (node.is(Op::Gather)) return lookups_.contains(site.weight) ? "" : std::string(kSmallTable);
    if (options_.precision != Precision::Int8) return node.is(Op::Conv) ? "not a linear layer" : "";
    const Activation& activation = activations_[site.activation];
    if (node.is(Op::Conv)) {
      // As in squeeze-and-excite: little work, and each error scales a whole channel.
      if (numel(trimmed(node.operand(0).shape(), 1, 1)) == 1) return "has one pixel";
      if (!activation.is_measured) return "is in a loop or a branch";
      if (!is_calibrated(activation)) return std::string(kNeedsCalibration);
      if (findings_.needs_more_bits(site.weight) ||
          (is_depthwise(node) && is_gated(activation.value)))
        return "8 bits lose too much";
    }
    if (!always_le(numel(pick(node.operand(1).shape(), summed_axes(node))), kMostIntegerTerms))
      return "its sums could overflow";
    return is_calibrated(activation) && !activation.range ? "calibration showed no range" : "";
  }

  std::string reason_for_8_bits(const Site& site) const {
    if (site.node.is(Op::Gather) || is_tied(site)) return "its weights are an embedding's";
    const bool divides = int4_group(site.node.operand(0).size(-1).value(), options_.group_size) > 0;
    return divides ? "" : "its inputs do not divide into groups";
  }

  /// Attention follows the layer that reads it. With few queries, as in decoding, rounding the keys
  /// and values would cost more than it saves. int8 also leaves alone what may be a long cache.
  std::unordered_set<Value> attentions_to_lower() const {
    std::unordered_set<Value> found;
    for (const Site& site : sites_) {
      const Value x = below_views(site.node.operand(0));
      if (!x.is(Op::Attention) || always_le(x.size(-2), tuning::kFewQueries) ||
          is_kept(name_of(*x->origin)))
        continue;
      if (site.layer.precision == Precision::BFloat16 ||
          (site.layer.precision == Precision::Int8 && x.operand(1).size(-2) == x.size(-2)))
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
             return is_lowered(site) && sites_[site].node.is(Op::Conv);
           });
  }

  Value to_half(Value x) const {
    constexpr double kLargestFloat16 = 65504;
    if (options_.precision == Precision::BFloat16) return convert(x, DType::BF16);
    return convert(options_.clips ? clamp(x, -kLargestFloat16, kLargestFloat16) : x, DType::F16);
  }

  /// Below its views, so that the layers which share it get the same one.
  Value half_of_weight(Value weight) const {
    return rearranges(weight) ? with_operands(weight, {half_of_weight(weight.operand(0))})
                              : to_half(weight);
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

  Value lowered(const Site& site) {
    const Value node = site.node;
    if (node.is(Op::Gather)) return lowered_embedding(site);
    switch (site.layer.precision) {
      case Precision::Float32: return node;
      case Precision::BFloat16:
      case Precision::Float16:
        return with_operands(node, {convert(narrow_input(site), DType::F32),
                                    convert(half_of_weight(node.operand(1)), DType::F32)});
      case Precision::Int8:
        return site.form == Form::Calibrated ? calibrated(site) : with_int8_rows(node);
      case Precision::Int8Weights: return with_even_weights(node, with_int8_weights);
      case Precision::Int4Weights:
        return with_even_weights(
            node, [&](Value even) { return with_int4_weights(even, options_.group_size); });
    }
    unreachable();
  }

  Value lowered_embedding(const Site& site) const {
    const Value node = site.node;
    if (site.layer.precision == Precision::Float32) return node;
    if (is_half_precision())
      return convert(with_operands(node, {half_of_weight(node.operand(0)), node.operand(1)}),
                     DType::F32);
    return is_tied(site) ? with_table_of_head(node, options_.precision == Precision::Int8)
                         : with_int8_table(node);
  }

  Value narrow_input(const Site& site) const {
    return viewed_like(site.node.operand(0), activations_[site.activation].narrow.levels);
  }

  /// The weight's levels do not depend on the range, so all its readers have the same. One that the
  /// data has not reached has no range, and scales each row in each call.
  Value calibrated(const Site& site) {
    const Activation& activation = activations_[site.activation];
    Value& factors = factors_[activation.key];
    if (!factors) factors = vector_of(graph_, findings_.channel_factors(activation.key));
    const Levels weight = is_depthwise(site.node) ? quantize_depthwise_weight(site.node, factors)
                                                  : quantize_weight_in_pairs(site.node, factors);
    if (!activation.range)
      return multiply(site.node, quantize_rows(site.node.operand(0), 1 / factors), weight);
    const Value result = multiply(site.node, {narrow_input(site), activation.narrow.zero_point},
                                  scaled(weight, activation.range->step));
    const std::vector<double> means = findings_.channel_means(activation.key);
    if (means.empty() || is_depthwise(site.node) || !site.node.is(Op::Conv)) return result;
    return result + bias_correction(site.node, factors, weight, vector_of(graph_, means));
  }

  Graph& graph_;
  const Scopes scopes_;
  const PrecisionOptions& options_;
  const Calibration& calibration_;
  const Findings& findings_;
  // As in the findings, with this graph's own.
  std::map<std::string, std::set<std::string>> lookups_;
  std::map<std::string, std::set<std::string>> products_;
  Recipes recipes_;
  std::map<std::string, Value> factors_;
  std::vector<Activation> activations_;
  std::vector<Site> sites_;
  std::unordered_map<Value, size_t> activation_numbers_;
  std::unordered_map<Value, size_t> site_numbers_;
};

}  // namespace

bool names_layer(const std::string& pattern, const std::string& layer) {
  return layer == pattern || layer.starts_with(pattern + ".") ||
         fnmatch(pattern.c_str(), layer.c_str(), 0) == 0;
}

std::vector<LayerReport> lower_precision(Graph& graph, const PrecisionOptions& options,
                                         const Calibration& calibration) {
  if (options.precision == Precision::Float32) return {};
  return Lowering(graph, options, calibration).lower();
}

void add_probe(Graph& graph, Probe probe, const PrecisionOptions& options,
               Calibration& calibration) {
  Lowering(graph, options, calibration).probe(probe, calibration);
}

}  // namespace afterglow::quantize

// Beyond rounding each block well, four things keep the model's answers. The figures are KL
// divergences from float32, for SmolLM2-135M unless they name GPT-2.
// - In 8 bits the error comes from outliers among the inputs, which a rotation spreads over their
//   block: 0.0052 becomes 0.0022. In 4 bits it comes from the weights, and rotating them harms.
// - An input is scaled up where its weights are large, and down where it is large itself: 0.23
//   becomes 0.21 without data, and 0.12 with it.
// - The head's weights lose their mean over the tokens, since GPT-2 gives it huge inputs whose
//   weights hardly differ: 0.017 becomes 0.0007. It always has 8 bits.
// - The smallest matrices get 8 bits too. They are those of keys, values and routers, where a bit
//   buys the most: 0.23 becomes 0.16.
#include "quantize/block_layers.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <unordered_map>
#include <unordered_set>

#include "base/error.h"
#include "graph/blocks.h"
#include "graph/builders.h"
#include "graph/products.h"
#include "quantize/block_weights.h"
#include "quantize/layer_precision.h"

namespace afterglow::quantize {
namespace {

using namespace graph;

constexpr double kShareForMoreBits = 0.03;
constexpr double kPowerOfImportance = 0.2;
constexpr double kLeastShare = 1e-3;  // of the mean, so that no scale is extreme

/// A product with weights, or a lookup in them.
struct Site {
  Value node;
  /// [matrix..., output, input]
  Value weights;
  /// The same in each of a model's graphs.
  std::string name;
  /// A product's rows, and the matrix of each if there are several.
  Value rows;
  Value choices;
};

std::optional<Site> site_at(Value node) {
  if (node.dtype() != DType::F32 || node->known != Known::WhenCalled) return std::nullopt;
  Site site{node};
  if (node.is(Op::Gather) && node->attributes.embeds != 0 && node.operand(0).rank() == 2) {
    site.weights = node.operand(0);
  } else if (node.is(Op::MatMul) && node->attributes.exact == 0) {
    const Value right = node.operand(1);
    site.rows = below_reshapes(node.operand(0));
    if (const std::optional<PickedMatrices> picked = as_picked_matrices(right)) {
      site.weights = swap_axes(picked->all, 1, 2);
      site.choices = picked->choices;
    } else if (right->known == Known::WhenCompiled && numel(trimmed(right.shape(), 0, 2)) == 1) {
      site.weights = swap_axes(reshape(right, {right.size(-2), right.size(-1)}), 0, 1);
    }
  }
  if (!site.weights || site.weights->known != Known::WhenCompiled ||
      site.weights.size(-1).value() < kBlock || site.weights.size(-2).value() < kPanel)
    return std::nullopt;
  const Value source = below_views(site.weights);
  const void* address = source.is(Op::Constant) ? static_cast<const void*>(source->data.view().data)
                                                : source.operator->();
  site.name = fmt::format("{} {}", source.is(Op::Deferred) ? source->name : fmt::to_string(address),
                          site.weights.type());
  return site;
}

std::vector<Site> sites_of(const Graph& graph) {
  std::vector<Site> sites;
  for (const Value node : graph.nodes()) {
    if (std::optional<Site> site = site_at(node)) sites.push_back(std::move(*site));
  }
  return sites;
}

/// The rows as [any, input].
Value flat_rows(const Site& site) {
  const Value x = site.node.operand(0);
  return reshape(site.rows, {numel(trimmed(x.shape(), 0, 1)), x.size(-1)});
}

/// What holds for a weight in every graph.
class Choices {
 public:
  Choices(const std::vector<Site>& sites, const Site* head, const BlockOptions& options)
      : options_(&options),
        head_(head != nullptr ? head->name : ""),
        tokens_(head != nullptr ? head->weights.size(0).value() : 0) {
    for (const std::string& pattern : options.float_layers) {
      const auto is_named = [&](const Site& site) {
        return names_layer(pattern, site.node->origin->layer);
      };
      require<InputError>(std::ranges::any_of(sites, is_named),
                          "float_layers: '{}' names no linear layer or embedding", pattern);
    }
    std::vector<std::pair<int64_t, std::string>> by_size;
    double all_bits = 0;
    for (const Site& site : sites) {
      if (!is_lowered(site)) continue;
      const int64_t size = numel(site.weights.shape()).value();
      const auto [entry, is_new] =
          bits_.try_emplace(site.name, site.name == head_ ? 8 : options.bits);
      if (is_new) all_bits += static_cast<double>(size * entry->second);
      if (is_new && entry->second < 8) by_size.emplace_back(size, site.name);
    }
    std::ranges::stable_sort(by_size, {}, [](const auto& entry) { return entry.first; });
    double spare = all_bits * kShareForMoreBits;
    for (const auto& [size, name] : by_size) {
      spare -= static_cast<double>(size * 4);
      if (spare >= 0) bits_[name] = 8;
    }
  }

  /// The head, or the table of tokens.
  bool is_table(const Site& site) const {
    return site.rows ? site.name == head_ : site.weights.size(0) == tokens_;
  }

  bool is_lowered(const Site& site) const {
    const auto keeps = [&](const std::string& pattern) {
      return names_layer(pattern, site.node->origin->layer);
    };
    return (site.rows || is_table(site)) && std::ranges::none_of(options_->float_layers, keeps);
  }

  bool rotates() const { return options_->bits == 8; }

  BlockWeights rounded(const Site& site, Value weights, Value importance = {}) const {
    return BlockWeights::of(weights, bits_.at(site.name), rotates(), importance);
  }

  /// With a mean of 1. Null if it has not been measured.
  Value importance_of(const Site& site) const {
    const auto found = options_->importance.find(site.name);
    if (found == options_->importance.end()) return {};
    std::vector<double> numbers = found->second;
    const double mean =
        std::reduce(numbers.begin(), numbers.end()) / static_cast<double>(numbers.size());
    if (!std::isnormal(mean)) return {};
    for (double& number : numbers) number = (number / mean) + kLeastShare;
    return site.node.graph().add_constant(Array::from(DType::F32, {std::ssize(numbers)}, numbers));
  }

 private:
  const BlockOptions* options_;
  std::string head_;
  int64_t tokens_;
  std::map<std::string, int64_t> bits_;
};

Value squares_by_input(Value weights) {
  const Value rows = reshape(weights, {numel(trimmed(weights.shape(), 0, 1)), weights.size(-1)});
  return remove_axes(sum(rows * rows, {0}), {0});
}

/// Relative to their mean, to some power.
Value evened(Value squares, double power) {
  const Value typical = maximum(mean(squares, {0}), 1e-30);
  return map(Fn::Pow, {squares / typical + (kLeastShare * kLeastShare), power});
}

Value multiply_blocks(const Site& site, Value rows, const BlockWeights& weights) {
  std::vector<Value> operands{rows, weights.levels, weights.scales};
  if (site.choices) {
    const Shape own = trimmed(site.node.operand(0).shape(), 0, 1);
    const Shape block = trimmed(rows.shape(), 1, 0);
    const Value choices = broadcast(site.choices, trimmed(site.node.shape(), 0, 2));
    operands = {broadcast(reshape(rows, joined(own, block)),
                          joined(trimmed(site.node.shape(), 0, 1), block)),
                gather(weights.levels, {choices}), gather(weights.scales, {choices})};
  }
  return rows.graph().add(Op::BlockMatMul, std::move(operands), {.columns = site.node.size(-1)});
}

/// It follows from the table alone, so a lookup and a tied head come out as the same nodes.
Value lowered_table(const Site& site, const Choices& choices) {
  const Value centre = remove_axes(mean(site.weights, {0}), {0});
  const Value centred = site.weights - centre;
  const Value spread = evened(squares_by_input(centred), 0.5);
  const BlockWeights weights = choices.rounded(site, centred / spread);
  if (!site.rows) {
    // The padding has levels too, so the table's own length checks the index.
    const Value index = gather(iota(centre.graph(), site.weights.size(0)), {site.node.operand(1)});
    return weights.rows(index) * spread + centre;
  }
  const Value x = flat_rows(site);
  return multiply_blocks(site, quantize_blocks(x * spread, choices.rotates()), weights) +
         sum(x * centre, {1});
}

/// The layers that read the same rows scale them alike, so that those are quantized once.
Value lowered_layer(const Site& site, std::span<const Site> readers, const Choices& choices) {
  Value squares;
  for (const Site& reader : readers) {
    const Value own = squares_by_input(reader.weights);
    squares = squares ? squares + own : own;
  }
  Value factor = evened(squares, 0.25);
  const Value importance = choices.importance_of(readers[0]);
  if (importance) factor = factor * map(Fn::Pow, {importance, -kPowerOfImportance});
  return multiply_blocks(site, quantize_blocks(flat_rows(site) * factor, choices.rotates()),
                         choices.rounded(site, site.weights / factor,
                                         importance ? importance * factor * factor : Value()));
}

void lower(Graph& graph, const Choices& choices) {
  std::unordered_map<Value, Site> sites;
  std::unordered_map<Value, std::vector<Site>> readers;
  for (const Site& site : sites_of(graph)) {
    if (!choices.is_lowered(site)) continue;
    sites.emplace(site.node, site);
    if (!choices.is_table(site)) readers[site.rows].push_back(site);
  }
  graph.move_constants_first();  // a layer needs the weights of later ones too
  graph.wrap([&](Value node) {
    const auto found = sites.find(node);
    const std::optional<Site> site =
        found == sites.end() ? std::nullopt : site_at(node);  // with today's operands
    if (!site) return node;
    if (choices.is_table(*site)) return reshape(lowered_table(*site, choices), node.shape());
    std::vector<Site> fellows = readers.at(found->second.rows);
    std::erase_if(fellows, [&](const Site& other) {
      return other.weights.size(-1) != site->weights.size(-1);
    });
    return reshape(lowered_layer(*site, fellows, choices), node.shape());
  });
  graph.erase_unused();
}

}  // namespace

void quantize_in_blocks(std::span<Graph* const> graphs, const BlockOptions& options) {
  std::vector<Site> sites;
  for (const Graph* graph : graphs) sites = joined(std::move(sites), sites_of(*graph));
  const Site* head = nullptr;
  for (const Site& site : sites) {
    if (&site.node.graph() == graphs[0] && site.rows && !site.choices) head = &site;
  }
  const Choices choices(sites, head, options);
  for (Graph* graph : graphs) lower(*graph, choices);
}

std::vector<std::string> add_importance_probes(Graph& graph) {
  std::vector<std::string> names;
  std::unordered_set<Value> seen;
  for (const Site& site : sites_of(graph)) {
    if (!site.rows || !seen.insert(site.rows).second) continue;
    // Each row counts alike, or the few with huge values would decide.
    const Value squares = flat_rows(site) * flat_rows(site);
    graph.add_output(sum(squares / maximum(sum(squares, {1}), 1e-30), {0}));
    names.push_back(site.name);
  }
  graph.erase_unused();
  return names;
}

}  // namespace afterglow::quantize

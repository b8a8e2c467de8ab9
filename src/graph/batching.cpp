#include "graph/batching.h"

#include <algorithm>
#include <ranges>
#include <unordered_map>
#include <unordered_set>

#include "base/error.h"
#include "graph/builders.h"
#include "graph/updates.h"

namespace afterglow::graph {
namespace {

Ints shifted(Ints axes) {
  for (int64_t& axis : axes) ++axis;
  return axes;
}

/// The rule for one node, some of whose operands have the rows.
class Lifting {
 public:
  Lifting(Value node, std::vector<Value> operands, Expr rows)
      : node_(node), in_(std::move(operands)), graph_(in_[0].graph()), rows_(std::move(rows)) {}

  /// The rows' updates all go into the data, which stays shared.
  Value scatter_all() const {
    require<UnsupportedError>(node_.is(Op::Scatter) && !has_rows(0),
                              "it writes to a cache otherwise than by index");
    return graph_.add(Op::Scatter, joined({in_[0]}, all_from(1)), node_->attributes);
  }

  Value result() const {
    const Attributes& a = node_->attributes;
    switch (node_->op) {
      case Op::Map: return graph_.add(Op::Map, aligned(), a);
      case Op::MatMul: return graph_.add(Op::MatMul, aligned(), a);
      case Op::Convert:
      case Op::Softmax:
      case Op::CumulativeSum:
      case Op::CumulativeProd:
      case Op::CumulativeMax:
      case Op::ArgSort:
      case Op::Normalize:
      case Op::QuantizeBlocks: return of_first(a);
      case Op::Reshape: return reshape(in_[0], joined({rows_}, a.shape));
      case Op::Transpose: return transpose(in_[0], joined({0}, shifted(a.axes)));
      case Op::Broadcast: return broadcast(in_[0], joined({rows_}, a.shape));
      case Op::Slice: return of_first(window(a));
      case Op::Pad:
        return of_first({.shape = joined({rows_}, a.shape), .starts = joined({0}, a.starts)});
      case Op::ReduceSum:
      case Op::ReduceProd:
      case Op::ReduceMax:
      case Op::ReduceMin: return of_first({.axes = shifted(a.axes)});
      case Op::Concat: return concat(all_from(0), a.axes[0] + 1);
      case Op::Gather:
        return graph_.add(Op::Gather, joined({in_[0]}, indices_from(1, has_rows(0))), a);
      case Op::Update: return graph_.add(Op::Update, all_from(0), window(window_of(node_)));
      case Op::Scatter:
      case Op::ScatterAdd:
      case Op::ScatterMul:
      case Op::ScatterMax:
      case Op::ScatterMin: {
        Attributes own = window(window_of(node_));
        own.axes = joined({0}, shifted(window_of(node_).axes));
        return graph_.add(node_->op, joined({whole(0), whole(1)}, indices_from(2, true)), own);
      }
      case Op::BlockMatMul: return block_matmul();
      case Op::Attention: return attention();
      default: refuse();
    }
  }

 private:
  [[noreturn]] void refuse() const {
    fail<UnsupportedError>("{} cannot be applied to many tokens at once: {}", name_of(node_),
                           *node_->origin);
  }

  bool has_rows(size_t position) const {
    return in_[position].rank() > node_.operand(position).rank();
  }

  Value whole(size_t position) const {
    return broadcast(in_[position], joined({rows_}, node_.operand(position).shape()));
  }

  std::vector<Value> all_from(size_t first) const {
    std::vector<Value> operands;
    for (size_t position = first; position < in_.size(); ++position)
      operands.push_back(whole(position));
    return operands;
  }

  /// An operand as one of `rank` axes that broadcasts.
  Value aligned(size_t position, int64_t rank) const {
    const Value x = in_[position];
    if (x.rank() == 0) return x;
    return has_rows(position) && x.rank() == 1 ? reshape(x, joined({rows_}, Shape(rank - 1, 1)))
                                               : with_rank(x, rank);
  }

  std::vector<Value> aligned() const {
    std::vector<Value> operands(in_.size());
    for (size_t i = 0; i < in_.size(); ++i) operands[i] = aligned(i, node_.rank() + 1);
    return operands;
  }

  Value of_first(Attributes attributes) const {
    for (size_t position = 1; position < in_.size(); ++position) {
      if (has_rows(position)) refuse();
    }
    return graph_.add(node_->op, in_, std::move(attributes));
  }

  Attributes window(const Attributes& a) const {
    return {.shape = joined({rows_}, a.shape),
            .starts = joined({0}, a.starts),
            .steps = joined({1}, a.steps)};
  }

  /// With `picks_row`, they begin with each row's own number.
  std::vector<Value> indices_from(size_t first, bool picks_row) const {
    const std::vector<Value> indices = all_from(first);
    const Shape shape = indices[0].shape();
    return picks_row ? joined({broadcast(coordinates(graph_, shape, 0), shape)}, indices) : indices;
  }

  Value block_matmul() const {
    if (node_.rank() > 2 || has_rows(1) || has_rows(2))
      return graph_.add(Op::BlockMatMul, all_from(0), node_->attributes);
    const Value taller =
        reshape(in_[0], replaced(node_.operand(0).shape(), 0, rows_ * node_.size(0)));
    return reshape(graph_.add(Op::BlockMatMul, {taller, in_[1], in_[2]}, node_->attributes),
                   joined({rows_}, node_.shape()));
  }

  Value attention() const {
    constexpr size_t kBias = 5;
    constexpr size_t kCap = 6;
    std::vector<Value> operands;
    for (size_t i = 0; i < in_.size(); ++i) {
      if (i >= 3 && (i < kBias || i == kCap) && has_rows(i)) refuse();
      operands.push_back(i < 3 ? whole(i) : aligned(i, node_.rank() + (i == kBias ? 1 : 0)));
    }
    return graph_.add(Op::Attention, std::move(operands));
  }

  Value node_;
  std::vector<Value> in_;
  Graph& graph_;
  Expr rows_;
};

class Batcher {
 public:
  Batcher(const Graph& graph, const Batching& batching) : graph_(graph), batching_(batching) {
    for (const Expr& size : graph.sizes()) result_.share_sizes(size);
    for (const Condition& condition : graph.conditions()) result_.add_condition(condition);
    result_.set_writes(graph.writes());
    for (const Value input : graph.inputs()) {
      const bool has_rows = std::ranges::count(batching.inputs, std::ssize(result_.inputs())) > 0;
      const Shape shape = has_rows ? joined({batching.rows}, input.shape()) : input.shape();
      copies_[input] = result_.add_input(input->name, {input.dtype(), shape});
      for_all_rows_.insert(input);
    }
    if (batching.wanted) wanted_ = result_.add_input("wanted", {DType::I64, {*batching.wanted}});
    for (const int64_t input : graph.writes().inputs) written_.insert(graph.inputs()[input]);
  }

  Graph run() && {
    const std::vector<Value> nodes = graph_.nodes();
    const std::span writes = std::span(graph_.outputs()).first(graph_.writes().inputs.size());
    for_all_rows_.insert(writes.begin(), writes.end());
    for (const Value node : nodes | std::views::reverse) {
      if (for_all_rows_.contains(node))
        for_all_rows_.insert(node->operands.begin(), node->operands.end());
    }
    for (const Value node : nodes) {
      result_.set_origin(node->origin);
      if (!node.is(Op::Input)) copies_[node] = copy(node);
      note_depth(node);
    }
    for (const Value output : writes) {
      require<UnsupportedError>(!has_rows(output), "it writes to a cache otherwise than by index");
      result_.add_output(copies_.at(output));
    }
    for (const Value output : std::span(graph_.outputs()).subspan(writes.size())) {
      const Expr rows = batching_.wanted.value_or(batching_.rows);
      result_.add_output(broadcast(for_wanted(output), joined({rows}, output.shape())));
    }
    return std::move(result_);
  }

 private:
  static constexpr int kMostDepth = 64;

  bool has_rows(Value node) const { return copies_.at(node).rank() > node.rank(); }

  /// What follows from the inputs element by element, such as a mask, is computed again for the
  /// wanted rows. That is less work than storing it, and later passes still see what it is.
  Value for_wanted(Value node) {
    const Value x = copies_.at(node);
    if (!wanted_ || !has_rows(node) || !for_all_rows_.contains(node)) return x;
    if (!of_wanted_.contains(node)) {
      const bool is_cheap = !node.is(Op::Input) && depths_.at(node) < kMostDepth;
      const Value own = is_cheap
                            ? Lifting(node, operands_for_wanted(node), wanted_.size(0)).result()
                            : gather(x, {wanted_});
      of_wanted_.emplace(node, own);
    }
    return of_wanted_.at(node);
  }

  std::vector<Value> operands_for_wanted(Value node) {
    std::vector<Value> operands;
    for (const Value x : node->operands) operands.push_back(for_wanted(x));
    return operands;
  }

  void note_depth(Value node) {
    int depth = category(node->op) == Category::Anchor ? kMostDepth : 0;
    for (const Value x : node->operands) depth = std::max(depth, depths_.at(x) + 1);
    depths_[node] = has_rows(node) ? depth : 0;
  }

  Value copy(Value node) {
    if (node.is(Op::Constant)) return result_.add_constant(node->data);
    if (node.is(Op::Deferred)) return result_.add_deferred(node.type(), node->fetch, node->name);
    require<UnsupportedError>(category(node->op) != Category::Control,
                              "its work depends on the data: {}", *node->origin);
    const bool is_for_all = !wanted_ || for_all_rows_.contains(node);
    std::vector<Value> operands;
    for (const Value x : node->operands)
      operands.push_back(is_for_all ? copies_.at(x) : for_wanted(x));
    const bool is_write = (is_update(node) || is_view(node)) && written_.contains(node.operand(0));
    if (is_write) written_.insert(node);
    if (std::ranges::none_of(node->operands, [&](Value x) { return has_rows(x); }))
      return result_.add(node->op, std::move(operands), node->attributes);
    const Lifting lifting(node, std::move(operands), is_for_all ? batching_.rows : wanted_.size(0));
    return is_write ? lifting.scatter_all() : lifting.result();
  }

  const Graph& graph_;
  const Batching& batching_;
  Graph result_;
  Value wanted_;
  std::unordered_map<Value, Value> copies_;
  std::unordered_map<Value, Value> of_wanted_;
  std::unordered_map<Value, int> depths_;  // of the elementwise work from the inputs
  std::unordered_set<Value> written_;      // inputs, with their views and updates
  std::unordered_set<Value> for_all_rows_;
};

}  // namespace

Graph batched(const Graph& graph, const Batching& batching) {
  return Batcher(graph, batching).run();
}

}  // namespace afterglow::graph

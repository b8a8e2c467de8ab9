#include "schedule/chains.h"

#include <algorithm>
#include <span>
#include <unordered_map>
#include <unordered_set>

#include "graph/builders.h"
#include "graph/updates.h"
#include "kernels/strips.h"
#include "target/tuning.h"

namespace afterglow::schedule {
namespace {

using graph::Op;
using graph::Value;
using kernels::Group;
using kernels::Needs;

int64_t bytes_of(Value x) { return estimate(byte_size(x.type())); }

/// What a group reads from memory.
std::unordered_set<Value> inputs_of(const Group& group) {
  std::unordered_set<Value> inputs;
  if (!group.computes(group.root)) inputs.insert(group.root);
  for (const Value member : group.members) {
    for (const Value operand : member->operands) {
      if (!group.computes(operand)) inputs.insert(operand);
    }
  }
  return inputs;
}

/// How many of `rows` are in each of `lines`, if that is a whole number.
std::optional<Expr> rows_per_line(const Shape& rows, const Shape& lines) {
  const int64_t further = std::ssize(rows) - std::ssize(lines);
  if (further >= 0 && trimmed(rows, 0, further) == lines)
    return numel(trimmed(rows, std::ssize(lines), 0));
  if (numel(lines) == 0 || numel(rows) % numel(lines) != 0) return std::nullopt;
  return numel(rows) / numel(lines);
}

class Chainer {
 public:
  Chainer(const graph::Graph& graph, const graph::Scopes& scopes, const std::vector<Group>& groups,
          const Target& target)
      : groups_(groups), target_(target) {
    std::vector<size_t> controls;
    for (const Value node : scopes.order()) {
      const bool is_control = category(node->op) == graph::Category::Control;
      if (is_control) controls.push_back(scopes.position_of(node));
      if (is_control || is_update(node))
        std::ranges::for_each(node->operands, [&](Value x) { keep(x); });
    }
    for (const Value output : graph.outputs()) keep(output);
    for (size_t i = 0; i < groups.size(); ++i) {
      const size_t position = scopes.position_of(groups[i].result());
      stretches_.push_back(std::ranges::lower_bound(controls, position) - controls.begin());
      rows_.push_back(kernels::rows_of(groups[i], target));
      for (const Value x : inputs_.emplace_back(inputs_of(groups[i])))
        last_readers_[x] = std::max(last_readers_[x], i);
    }
  }

  /// Cuts the groups where that saves most traffic in all, which is at their narrow results.
  std::vector<Chain> chains() const {
    std::vector<int64_t> saved(groups_.size() + 1);  // from each group on
    std::vector<std::optional<Chain>> best(groups_.size());
    for (size_t first = groups_.size(); first-- > 0;) {
      saved[first] = saved[first + 1];
      for (size_t end = first + 2; can_extend(first, end - 1); ++end) {
        std::optional<Chain> chain = by_strips(first, end);
        const int64_t total = chain ? traffic_saved(*chain) + saved[end] : 0;
        if (total > saved[first]) std::tie(saved[first], best[first]) = std::pair(total, chain);
      }
    }
    std::vector<Chain> chains;
    for (size_t next = 0; next < groups_.size(); next += chains.back().groups.size()) {
      std::optional<Chain>& chain = best[next];
      chains.push_back(chain ? std::move(*chain) : side_by_side(next));
    }
    return chains;
  }

 private:
  void keep(Value x) {
    for (last_readers_[x] = SIZE_MAX; x.is(Op::Reshape); last_readers_[x] = SIZE_MAX)
      x = x.operand(0);
  }

  bool is_near(size_t first, size_t next) const {
    return next < groups_.size() && next - first < tuning::kMostChained &&
           stretches_[first] == stretches_[next];
  }

  bool reads_any(size_t reader, size_t first) const {
    return std::ranges::any_of(
        std::span(groups_).subspan(first, reader - first),
        [&](const Group& group) { return inputs_[reader].contains(group.result()); });
  }

  bool can_extend(size_t first, size_t next) const {
    return is_near(first, next) && rows_[first] && rows_[next] && reads_any(next, first);
  }

  Chain side_by_side(size_t first) const {
    const auto left_operand = [&](size_t i) {
      const Value x = groups_[i].anchor;
      const bool is_matmul =
          x && (x.is(Op::PackedMatMul) || x.is(Op::PackedInt4MatMul) || x.is(Op::BlockMatMul));
      return is_matmul && !groups_[i].whole ? below_reshapes(x.operand(0)) : Value();
    };
    Chain chain{{groups_[first]}, {groups_[first].result()}};
    for (size_t next = first + 1;
         is_near(first, next) && left_operand(first) && left_operand(next) == left_operand(first) &&
         !reads_any(next, first);
         ++next) {
      chain.groups.push_back(groups_[next]);
      chain.results.push_back(groups_[next].result());
    }
    return chain;
  }

  std::optional<Chain> by_strips(size_t first, size_t end) const {
    Chain chain{{groups_.begin() + static_cast<int64_t>(first),
                 groups_.begin() + static_cast<int64_t>(end)}};
    for (const Group& group : chain.groups) {
      const auto reader = last_readers_.find(group.root);
      if (reader == last_readers_.end() || reader->second >= end)
        chain.results.push_back(group.root);
    }
    const std::optional<size_t> window = window_in(chain);
    if (!window || chain.results.empty()) return std::nullopt;
    Strips strips{.images = 1, .window = *window};
    std::vector<Shape> rows;
    for (size_t i = first; i < end; ++i) rows.push_back(rows_[i].value_or(Shape()));
    const Shape coarsest =
        std::ranges::min(rows, {}, [](const Shape& r) { return estimate(numel(r)); });
    for (size_t i = 0; i < rows.size(); ++i) {
      Shape lines = coarsest;
      if (const Value after = chain.groups[*window].anchor; *window != 0) {
        lines = {after.size(0), (i < *window ? after.operand(0) : after).size(1)};
        strips.images = lines[0];
      }
      const std::optional<Expr> count = rows_per_line(rows[i], lines);
      if (!count) return std::nullopt;
      strips.lines.push_back(*window == 0 ? numel(lines) : lines[1]);
      strips.rows_per_line.push_back(*count);
    }
    strips.fitting_lines = fitting_lines(chain, strips, first);
    if (strips.fitting_lines == 0) return std::nullopt;
    chain.strips = std::move(strips);
    return chain;
  }

  /// As for `Strips::window`. Nothing if a group needs more than a strip can give it. Strips
  /// overlap before the window, so nothing there may be a result.
  static std::optional<size_t> window_in(const Chain& chain) {
    size_t window = 0;
    size_t last_crossing = 0;
    for (size_t reader = 1; reader < chain.groups.size(); ++reader) {
      for (size_t made = 0; made < reader; ++made) {
        const Needs needs = needs_of(chain.groups[reader], chain.groups[made].root);
        if (needs == Needs::Anything ||
            (needs == Needs::Window && (window != 0 || made + 1 != reader)))
          return std::nullopt;
        if (needs == Needs::Window) window = reader;
        if (needs == Needs::SameShare && (made < window || window == 0)) last_crossing = reader;
      }
    }
    const auto is_result = [&](const Group& group) {
      return std::ranges::count(chain.results, group.root) > 0;
    };
    if (window != 0 && (last_crossing >= window ||
                        std::ranges::any_of(std::span(chain.groups).first(window), is_result)))
      return std::nullopt;
    return window;
  }

  /// 0 if strips would be too short for the register tiles, or too few for the threads.
  int64_t fitting_lines(const Chain& chain, const Strips& strips, size_t first) const {
    int64_t weights = 0;
    int64_t values = 0;
    for (size_t i = 0; i < chain.groups.size(); ++i) {
      values += bytes_of(chain.groups[i].root);
      for (const Value x : inputs_[first + i])
        weights += x->known == graph::Known::WhenCalled ? 0 : bytes_of(x);
      if (const Value x = chain.groups[i].anchor;
          x && (x.is(Op::PackedMatMul) || x.is(Op::PackedConv)) &&
          x.operand(1)->known == graph::Known::WhenCalled)
        weights += bytes_of(x.operand(1));
    }
    const int64_t lines = estimate(strips.images * strips.lines.back());
    if (weights > target_.l2_bytes / 2 || lines < tuning::kFewestLinesPerThread * target_.threads)
      return 0;
    const int64_t room = (target_.l2_bytes - weights) / 2;
    const int64_t fitting = std::max<int64_t>(room / std::max<int64_t>(values / lines, 1), 1);
    const bool has_short_products =
        std::ranges::any_of(axis_range(0, std::ssize(chain.groups)), [&](int64_t i) {
          const Value x = chain.groups[i].anchor;
          return x && (x.is(Op::PackedMatMul) || x.is(Op::PackedConv)) &&
                 estimate(strips.rows_per_line[i]) * std::min(fitting, lines / target_.threads) <
                     tuning::kFewestRowsPerStrip;
        });
    return has_short_products || values / lines > target_.l2_bytes ? 0 : fitting;
  }

  /// Nothing is saved where the threads' caches would hold all of it anyway.
  int64_t traffic_saved(const Chain& chain) const {
    int64_t saved = 0;
    int64_t largest = 0;
    for (const Group& group : std::span(chain.groups).first(chain.groups.size() - 1)) {
      saved += bytes_of(group.root) * (std::ranges::count(chain.results, group.root) == 0 ? 2 : 1);
      largest = std::max(largest, bytes_of(group.root));
    }
    return largest > target_.threads * target_.l2_bytes / 2 ? saved : 0;
  }

  const std::vector<Group>& groups_;
  const Target& target_;
  // For each group.
  std::vector<int64_t> stretches_;  // how many control nodes come before it
  std::vector<std::optional<Shape>> rows_;
  std::vector<std::unordered_set<Value>> inputs_;
  std::unordered_map<Value, size_t> last_readers_;
};

}  // namespace

std::vector<Chain> make_chains(const graph::Graph& graph, const graph::Scopes& scopes,
                               const std::vector<Group>& groups, const Target& target) {
  return Chainer(graph, scopes, groups, target).chains();
}

}  // namespace afterglow::schedule

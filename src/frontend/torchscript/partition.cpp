// Clusters are merged in a dependency graph of our own, and the TorchScript graph is changed once,
// afterwards. Moving nodes one by one past alias analysis would be quadratic.
#include "frontend/torchscript/partition.h"

#include <algorithm>
#include <queue>
#include <unordered_map>
#include <unordered_set>

namespace afterglow::torchscript {
namespace {

using jit::Node;
using jit::Value;

struct Cluster {
  std::vector<size_t> members;
  std::vector<size_t> successors;  // nodes that must come later; some may be members
  std::unordered_set<const Value*> constants;
  bool is_fusible = false;
  /// Whether it could be a group by itself. One that makes a list or a size can only join another.
  bool is_root = false;
  size_t last_visit = 0;

  int64_t size() const { return std::ssize(members) + std::ssize(constants); }
};

bool any_nested(Node* node, const std::function<bool(Node*)>& test) {
  return test(node) || std::ranges::any_of(node->blocks(), [&](jit::Block* block) {
           return std::any_of(block->nodes().begin(), block->nodes().end(),
                              [&](Node* inner) { return any_nested(inner, test); });
         });
}

class Partitioner {
 public:
  Partitioner(jit::Graph& graph, const NodeFilter& is_fusible, const FuserOptions& options)
      : top_(graph.block()), options_(&options) {
    for (Node* node : graph.nodes()) {
      if (node->kind() != c10::prim::Constant) add(node, is_fusible(node));
    }
    add(graph.return_node(), false);
    for (size_t i = 0; i < nodes_.size(); ++i) {
      for (const size_t user : users_of(i)) clusters_[i].successors.push_back(user);
    }
  }

  /// Nodes with effects keep their order, and nothing that could see an effect crosses one.
  void order_effects(const jit::AliasDb& aliases) {
    const auto has_effect = [&](Node* n) {
      return n->hasSideEffects() || n->isNondeterministic() || aliases.isMutable(n);
    };
    // Alias analysis does not count a write to an item as a write to its container.
    const auto holds_mutables = [](const Value* v) {
      const auto is_number = [](const c10::TypePtr& item) {
        return item->isSubtypeOf(*c10::NumberType::get());
      };
      return v->type()->kind() == c10::TypeKind::ClassType ||
             !std::ranges::all_of(v->type()->containedTypes(), is_number);
    };
    const auto could_see = [&](Node* n) {
      return aliases.hasWriters(n) || std::ranges::any_of(n->inputs(), holds_mutables);
    };
    std::vector<size_t> since_effect;
    std::optional<size_t> last_effect;
    for (size_t i = 0; i + 1 < nodes_.size(); ++i) {
      const bool acts = any_nested(nodes_[i], has_effect);
      if (!acts && !any_nested(nodes_[i], could_see)) continue;
      if (last_effect) clusters_[*last_effect].successors.push_back(i);
      if (!acts) {
        since_effect.push_back(i);
        continue;
      }
      for (const size_t reader : std::exchange(since_effect, {}))
        clusters_[reader].successors.push_back(i);
      last_effect = i;
    }
  }

  void merge_producers_into_consumers() {
    for (bool changed = true; changed;) {
      changed = false;
      for (size_t consumer = nodes_.size(); consumer-- > 0;) {
        for (const size_t producer : producers_of(consumer)) {
          const auto [from, to] = std::pair(find(producer), find(consumer));
          if (from == to || !clusters_[to].is_root || !clusters_[from].is_fusible) continue;
          const auto is_inside = [&](size_t user) { return find(user) == to; };
          if (clusters_[from].is_root || std::ranges::all_of(users_of(producer), is_inside)) {
            changed = try_merge(from, to) || changed;
          }
        }
      }
    }
  }

  /// Not at a blocklisted node: whoever blocks one wants the graph cut there.
  void merge_branches() {
    for (size_t user = 0; user < nodes_.size(); ++user) {
      if (options_->blocklist.contains(std::string(kind_of(nodes_[user])))) continue;
      std::optional<size_t> kept;
      for (const size_t producer : producers_of(user)) {
        if (!is_group(find(producer))) continue;
        const auto [a, b] = std::pair(find(kept.value_or(producer)), find(producer));
        if (a == b || has_detour(b, a) || !try_merge(a, b)) kept = producer;
      }
    }
  }

  std::vector<Part> parts() {
    std::vector<size_t> waiting_for(nodes_.size());
    for (size_t c = 0; c < nodes_.size(); ++c) {
      std::ranges::sort(clusters_[c].members);
      for (const size_t next : clusters_[c].successors)
        waiting_for[find(next)] += find(next) == c ? 0 : 1;
    }
    // Of the clusters that are ready, the one whose last node came first.
    std::priority_queue<size_t, std::vector<size_t>, std::greater<>> ready;
    for (size_t c = 0; c < nodes_.size(); ++c) {
      if (find(c) == c && waiting_for[c] == 0) ready.push(clusters_[c].members.back());
    }
    std::vector<Part> result;
    while (!ready.empty()) {
      const size_t c = find(ready.top());
      ready.pop();
      Part part{.is_group = is_group(c)};
      for (const size_t member : clusters_[c].members) part.nodes.push_back(nodes_[member]);
      if (part.nodes[0] != top_->return_node()) result.push_back(std::move(part));
      for (const size_t next : clusters_[c].successors) {
        if (find(next) != c && --waiting_for[find(next)] == 0)
          ready.push(clusters_[find(next)].members.back());
      }
    }
    return result;
  }

 private:
  void add(Node* node, bool is_fusible) {
    Cluster cluster{.members = {nodes_.size()}, .is_fusible = is_fusible};
    cluster.is_root = is_fusible && node->kind() != c10::prim::GetAttr &&
                      std::ranges::all_of(node->outputs(), is_tensor_type, &Value::type);
    for (const Value* input : node->inputs()) {
      if (input->node()->kind() == c10::prim::Constant) cluster.constants.insert(input);
    }
    numbers_.emplace(node, nodes_.size());
    owners_.push_back(nodes_.size());
    nodes_.push_back(node);
    clusters_.push_back(std::move(cluster));
  }

  std::vector<size_t> users_of(size_t i) const {
    std::vector<size_t> users;
    for (const Value* output : nodes_[i]->outputs()) {
      for (const jit::Use& use : output->uses()) {
        Node* user = use.user;
        while (user->owningBlock() != top_) user = user->owningBlock()->owningNode();
        users.push_back(numbers_.at(user));
      }
    }
    return users;
  }

  std::vector<size_t> producers_of(size_t i) const {
    std::vector<size_t> producers;
    for (const Value* input : nodes_[i]->inputs()) {
      if (const auto found = numbers_.find(input->node()); found != numbers_.end())
        producers.push_back(found->second);
    }
    return producers;
  }

  size_t find(size_t i) {
    while (owners_[i] != i) i = owners_[i] = owners_[owners_[i]];
    return i;
  }

  bool is_group(size_t c) const {
    return clusters_[c].is_root &&
           clusters_[c].size() >= std::max<int64_t>(options_->min_group_size, 2);
  }

  /// Whether `to` depends on `from` through a third cluster, which merging would make a cycle.
  bool has_detour(size_t from, size_t to) {
    ++visits_;
    std::erase_if(clusters_[from].successors, [&](size_t next) { return find(next) == from; });
    for (std::vector<size_t> open{from}; !open.empty();) {
      const size_t at = open.back();
      open.pop_back();
      for (const size_t successor : clusters_[at].successors) {
        const size_t next = find(successor);
        if (next == to && at != from) return true;
        if (next != to && std::exchange(clusters_[next].last_visit, visits_) != visits_)
          open.push_back(next);
      }
    }
    return false;
  }

  bool try_merge(size_t from, size_t to) {
    size_t small = from;
    size_t large = to;
    if (clusters_[small].size() > clusters_[large].size()) std::swap(small, large);
    Cluster& source = clusters_[small];
    Cluster& target = clusters_[large];
    const auto shared = std::ranges::count_if(
        source.constants, [&](const Value* c) { return target.constants.contains(c); });
    const bool fits = options_->max_merge_size <= 0 ||
                      source.size() + target.size() - shared <= options_->max_merge_size;
    if (!fits || has_detour(from, to)) return false;
    std::ranges::move(source.members, std::back_inserter(target.members));
    std::ranges::move(source.successors, std::back_inserter(target.successors));
    target.constants.merge(source.constants);
    target.is_root = true;
    source = {};
    owners_[small] = large;
    return true;
  }

  jit::Block* top_;
  const FuserOptions* options_;
  std::vector<Node*> nodes_;  // the last is the return
  std::unordered_map<const Node*, size_t> numbers_;
  std::vector<size_t> owners_;  // a union-find forest over the nodes
  std::vector<Cluster> clusters_;
  size_t visits_ = 0;
};

}  // namespace

std::vector<Part> partition(jit::Graph& graph, const jit::AliasDb& aliases,
                            const NodeFilter& is_fusible, const FuserOptions& options) {
  Partitioner partitioner(graph, is_fusible, options);
  partitioner.order_effects(aliases);
  partitioner.merge_producers_into_consumers();
  partitioner.merge_branches();
  return partitioner.parts();
}

}  // namespace afterglow::torchscript

#include "schedule/fusion.h"

#include <algorithm>
#include <ranges>
#include <unordered_map>
#include <unordered_set>

#include "graph/builders.h"
#include "graph/products.h"
#include "graph/updates.h"
#include "graph/views.h"
#include "schedule/overwriting.h"
#include "target/tuning.h"

namespace afterglow::schedule {
namespace {

using graph::Category;
using graph::Op;
using graph::Value;
using kernels::Group;

/// Bounds the depth of recursion and the code that LLVM sees at once.
constexpr size_t kMostMembers = 96;

/// What a node needs of an operand, from least to most.
enum class Need : uint8_t {
  Elements,  // reads each once, so it may as well compute them
  Memory,    // reads them repeatedly, through any view
  Strided,   // ... in an inner loop, where an index should cost one addition
  Vectors,   // ... and the last axis a vector at a time
  Dense,     // relies on row-major order. The only need that is not just about speed
};

bool gathers_rows(Value node) {
  return node.is(Op::Gather) && node.rank() > node.operand(1).rank() &&
         estimate(node.size(-1)) > tuning::kMostShuffledStride;
}

bool gathers_few(Value gather) {
  return estimate(numel(gather.shape())) <= estimate(numel(gather.operand(0).shape())) / 2;
}

Need need_of(Value node, size_t position) {
  switch (node->op) {
    case Op::Map:
      return node.operand(position).shape() == node.shape() ? Need::Elements : Need::Memory;
    case Op::Broadcast: return Need::Memory;
    case Op::Pad: return position == 0 ? Need::Elements : Need::Memory;
    case Op::Gather:
      if (position == 0) return gathers_few(node) ? Need::Elements : Need::Memory;
      return node.operand(position).shape() == node.shape() ? Need::Elements : Need::Memory;
    case Op::Normalize: return position == 0 ? Need::Elements : Need::Memory;
    case Op::SampleSum: return position == 0 ? Need::Vectors : Need::Memory;
    case Op::MaxPool:
    case Op::SumPool:
    case Op::DepthwiseConv: return Need::Vectors;
    case Op::Attention: return position <= 5 ? Need::Vectors : Need::Memory;
    case Op::PartialAttention: return position <= 2 ? Need::Vectors : Need::Memory;
    case Op::BlockMatMul: return Need::Dense;
    case Op::WinogradConv: return position == 1 ? Need::Dense : Need::Vectors;
    case Op::PackedConv:
      return position == 1 || kernels::reads_whole_pixels(node) ? Need::Dense : Need::Strided;
    case Op::PackedMatMul:
    case Op::PackedInt4MatMul:
      if (position > 0) return Need::Dense;
      // Rows that run across memory thrash the cache, so they are transposed if used often enough.
      return kernels::has_narrow_rows(node) ||
                     estimate(node.size(-1)) >= tuning::kColumnsToTransposeFor
                 ? Need::Vectors
                 : Need::Strided;
    default: return Need::Elements;
  }
}

/// Whether a node turns 8-bit or 16-bit storage into numbers. That costs less than storing and
/// loading its result, so like a view it is repeated in every kernel that needs it.
bool decodes(Value node) {
  constexpr int kMostSteps = 4;  // widen, subtract a zero point, convert, scale
  for (int step = 0; step < kMostSteps && size_of(node.dtype()) == 4; ++step) {
    if (node.is(Op::Convert)) {
      if (is_half(node.operand(0).dtype()) || is_byte(node.operand(0).dtype())) return true;
    } else if ((!node.is(Fn::Sub) && !node.is(Fn::Mul)) ||
               node.operand(0).shape() != node.shape() ||
               node.operand(1)->known == graph::Known::WhenCalled) {
      return false;
    }
    node = node.operand(0);
  }
  return false;
}

/// One number that is made of sizes, such as the count of a mean. A kernel for it would come
/// between layers that could be chained.
bool converts_size(Value node) {
  return node.is(Op::Convert) && numel(node.shape()) == 1 &&
         graph::below_views(node.operand(0)).is(Op::Iota);
}

/// One instruction for each row is not worth a kernel either.
bool converts_row_scale(Value node) {
  return node.is(Op::Convert) && graph::below_views(node.operand(0)).is(Op::RowScales);
}

/// One instruction on a value that is in memory anyway, such as its difference from its mean. Doing
/// that for each user is quicker than another pass, and rounds the same each time.
bool shifts_stored_value(Value node) {
  if (!node.is(Fn::Add) && !node.is(Fn::Sub) && !node.is(Fn::Mul)) return false;
  const Value x = node.operand(0);
  const bool is_stored = x->uses > 1 || category(x->op) == Category::Source;
  return is_stored && x.shape() == node.shape() &&
         numel(node.operand(1).shape()) != numel(node.shape());
}

bool reads_keys_or_values(Value node, size_t position) {
  return (node.is(Op::Attention) || node.is(Op::PartialAttention)) &&
         (position == 1 || position == 2);
}

/// Few kernels have time to decode an input: windows, and attention, which reads each key once for
/// many queries or else waits for memory.
bool takes_decoding(Value node, size_t position) {
  const bool slides = kernels::is_window(node) || node.is(Op::WinogradConv);
  return need_of(node, position) <= Need::Memory || (slides && position == 0) ||
         reads_keys_or_values(node, position);
}

/// One way in which a kernel reads a node.
struct Use {
  size_t group;
  /// The nodes between it and the root that change the index, root first. Equal paths mean that
  /// the same element is wanted.
  std::vector<Value> path;
  bool needs_memory;

  bool operator==(const Use&) const = default;
};

/// Whether a kernel that walks the bottom of `path` in order can store the top in vectors.
bool keeps_vectors(const std::vector<Value>& path) {
  return std::ranges::all_of(path, [](Value node) {
    return node.is(Op::Reshape) ||
           (node.is(Op::Transpose) && node->attributes.axes.back() == node.rank() - 1);
  });
}

/// Whether a kernel that stores `node` would probably take in an anchor.
bool ends_an_epilogue(Value node, int depth = 0) {
  constexpr int kMostDepth = 16;
  if (node->uses > 1 || depth == kMostDepth || graph::is_update(node)) return false;
  if (category(node->op) == Category::Anchor) return true;
  const bool passes_on = node.is(Op::Map) || node.is(Op::Convert) || keeps_vectors({node});
  return passes_on && std::ranges::any_of(node->operands, [&](Value operand) {
           return numel(operand.shape()) == numel(node.shape()) &&
                  ends_an_epilogue(operand, depth + 1);
         });
}

/// Whether some elementwise nodes make `node` from a gather of rows.
bool blends_gathered_rows(Value node, int depth = 0) {
  constexpr int kMostDepth = 4;  // bounds the search
  if (depth > 0 && gathers_rows(node)) return true;
  if (depth == kMostDepth || (!node.is(Op::Map) && !node.is(Op::Convert))) return false;
  return std::ranges::any_of(node->operands, [&](Value operand) {
    return operand.shape() == node.shape() && blends_gathered_rows(operand, depth + 1);
  });
}

class Fuser {
 public:
  Fuser(const graph::Graph& graph, const graph::Scopes& scopes)
      : scopes_(scopes), overwriting_(graph, scopes) {
    const size_t written = graph.writes().inputs.size();
    for (const Value output : std::span(graph.outputs()).first(written)) store_elements_of(output);
    stored_.insert(graph.outputs().begin() + static_cast<int64_t>(written), graph.outputs().end());
  }

  std::vector<Group> fuse() && {
    for (const Value node : scopes_.order()) store_whole_operands(node);
    for (const Value node : scopes_.order()) note_lookups(node);
    for (const Value node : scopes_.order()) keep_gathered_rows_whole(node);
    for (const Value node : scopes_.order()) store_awkward_operands(node);
    // Users first, so that every use of a node is known when its turn comes.
    for (const Value node : scopes_.order() | std::views::reverse) place(node);
    for (Group& group : groups_) std::ranges::reverse(group.members);
    std::ranges::reverse(groups_);
    return std::move(groups_);
  }

 private:
  void store_elements_of(Value x) { stored_.insert(below_reshapes(x)); }

  /// Those that are taken as buffers: by control nodes, by updates and by their backups.
  void store_whole_operands(Value node) {
    if (category(node->op) == Category::Control) {
      for (const Value operand : node->operands) store_elements_of(operand);
    } else if (graph::is_update(node)) {
      store_elements_of(node.operand(0));
      if (!overwriting_.changes_an_input(node)) return;
      for (const Value index : trimmed(node->operands, 2, 0)) store_elements_of(index);
    }
  }

  /// A gather of whole rows of a cache, or of whole matrices of experts, costs its reader only an
  /// address.
  void note_lookups(Value node) {
    for (size_t position = 0; position < node->operands.size(); ++position) {
      Value x = node.operand(position);
      if (reads_keys_or_values(node, position)) {
        while (is_view(x) || x.is(Op::Convert)) x = x.operand(0);
        if (x.is(Op::Gather) && x.rank() > x.operand(1).rank()) lookups_.insert(x);
      } else if (kernels::picks_matrices(node, position)) {
        lookups_.insert(x);
        store_elements_of(x.operand(0));
      }
    }
  }

  bool is_repeated(Value node) const {
    return is_view(node) || decodes(node) || converts_row_scale(node) || converts_size(node) ||
           lookups_.contains(node);
  }

  /// As in interpolating planes, which blends pixels: transposing twice in registers is quicker
  /// than gathering element by element.
  void keep_gathered_rows_whole(Value node) {
    if (node->known != graph::Known::WhenCalled) return;
    if (node.is(Op::Transpose) && !keeps_vectors({node}) && blends_gathered_rows(node.operand(0)))
      stored_.insert(node.operand(0));
    for (const Value gather : node.is(Op::Map) ? node->operands : std::vector<Value>()) {
      if (!gathers_rows(gather) || gathers_few(gather)) continue;
      const Value data = gather.operand(0);
      if (is_view(data) && !view_meets(data, Need::Vectors)) stored_.insert(data);
    }
  }

  void store_awkward_operands(Value node) {
    for (size_t position = 0; position < node->operands.size(); ++position) {
      const Value operand = node.operand(position);
      const Need need = need_of(node, position);
      if (need > Need::Memory && is_view(operand) && !view_meets(operand, need)) {
        stored_.insert(operand);
      }
      Value source = operand;
      while (is_view(source) && !stored_.contains(source)) source = source.operand(0);
      if (!takes_decoding(node, position) && (decodes(source) || converts_size(source)))
        stored_.insert(source);
    }
  }

  bool view_meets(Value view, Need need) const {
    if (numel(view.shape()) == 0) return true;
    if (need == Need::Dense) {
      // By kind, not by address: a view further down may yet be stored, which changes addresses.
      while (view.is(Op::Reshape)) view = view.operand(0);
      return !is_view(view) && !view.is(Op::Iota);
    }
    Index counters;
    for (const Expr& size : view.shape()) counters.push_back(Expr::counter("i", size));
    Index index = counters;
    for (; is_view(view) && !stored_.contains(view); view = view.operand(0)) {
      index = operand_index(view, index);
    }
    const Expr offset = flatten(index, view.shape());
    const std::optional<Expr> stride = counters.empty() ? 0 : offset.stride_of(counters.back());
    return need == Need::Strided ? stride.has_value() : stride == Expr(0) || stride == Expr(1);
  }

  bool can_inline(Value node, const std::vector<Use>& uses) const {
    if (stored_.contains(node) || graph::is_update(node)) return false;
    if (node.is(Op::Iota)) return true;
    const auto runs_too_late = [&](const Use& use) {
      return scopes_.position_of(groups_[use.group].result()) >= overwriting_.deadline_of(node);
    };
    if (std::ranges::any_of(uses, runs_too_late)) return false;
    const auto has_room = [&](const Use& use) {
      return groups_[use.group].members.size() < kMostMembers;
    };
    if (is_repeated(node)) return std::ranges::all_of(uses, has_room);
    // Anything else is computed for one use only, or for two if it is a single instruction.
    const auto takes_elements = [&](const Use& use) {
      return !use.needs_memory && has_room(use) &&
             scopes_.loop_around(node) == scopes_.loop_around(groups_[use.group].result());
    };
    const size_t most_uses = shifts_stored_value(node) ? 2 : 1;
    if (uses.empty() || uses.size() > most_uses || !std::ranges::all_of(uses, takes_elements))
      return false;
    if (category(node->op) != Category::Anchor) return true;
    return !groups_[uses[0].group].anchor && keeps_vectors(uses[0].path);
  }

  /// Puts a node into the groups of its users, or else starts a group that stores it. For
  /// relu(matmul(exp(x), w) + b), going backwards: relu is an output, and starts a group. The sum
  /// joins it, and so does the product, as its anchor. The product reads exp many times, so that
  /// starts another.
  void place(Value node) {
    const Category kind = category(node->op);
    if (kind == Category::Source || kind == Category::Control || numel(node.shape()) == 0) return;
    std::vector<Use> uses = std::move(uses_[node]);
    uses_.erase(node);
    if (uses.empty() && !stored_.contains(node)) return;
    if (node.is(Op::Update)) {
      store_as_slice(node.operand(1), node, window_of(node));
      return;
    }
    if (!can_inline(node, uses)) {
      const Ints placed = node.is(Op::Concat) ? place_parts(node) : Ints();
      if (!placed.empty() && placed.size() == node->operands.size()) return;
      uses = {Use{.group = groups_.size(), .needs_memory = false}};
      groups_.push_back({.root = node, .placed_parts = placed});
    }
    for (const Use& use : uses) {
      Group& group = groups_[use.group];
      if (group.members.empty() || group.members.back() != node) group.members.push_back(node);
      if (category(node->op) == Category::Anchor) {
        group.anchor = node;
        group.views_to_root.assign(use.path.rbegin(), use.path.rend());
      }
      pass_to_operands(node, use);
    }
  }

  void store_as_slice(Value part, Value whole, graph::Attributes slice) {
    uses_[part].push_back({.group = groups_.size(), .needs_memory = false});
    groups_.push_back({.root = part, .whole = whole, .slice = std::move(slice)});
  }

  /// A product or a window writes straight into its part of a concatenation.
  Ints place_parts(Value concat) {
    const int64_t axis = concat->attributes.axes[0];
    Ints placed;
    Index starts(concat.rank());
    for (int64_t i = 0; i < std::ssize(concat->operands); ++i) {
      const Value part = concat.operand(i);
      if (ends_an_epilogue(part)) {
        store_as_slice(part, concat, graph::with_defaults({.starts = starts}, part.shape(), 0));
        placed.push_back(i);
      }
      starts[axis] += part.size(axis);
    }
    return placed;
  }

  void pass_to_operands(Value node, Use use) {
    const Group& group = groups_[use.group];
    if (!node.is(Op::Map) && !node.is(Op::Convert)) use.path.push_back(node);
    const bool inherited = use.needs_memory && is_repeated(node);
    for (size_t position = graph::is_update(node) ? 1 : 0; position < node->operands.size();
         ++position) {
      if (node == group.root && std::ranges::count(group.placed_parts, position) > 0) continue;
      use.needs_memory = inherited || need_of(node, position) >= Need::Memory;
      std::vector<Use>& known = uses_[node.operand(position)];
      if (std::ranges::count(known, use) == 0) known.push_back(use);
    }
  }

  const graph::Scopes& scopes_;
  Overwriting overwriting_;
  std::unordered_set<Value> stored_;  // whatever their uses
  std::unordered_set<Value> lookups_;
  std::unordered_map<Value, std::vector<Use>> uses_;
  std::vector<Group> groups_;
};

}  // namespace

std::vector<Group> fuse(const graph::Graph& graph, const graph::Scopes& scopes) {
  return Fuser(graph, scopes).fuse();
}

}  // namespace afterglow::schedule

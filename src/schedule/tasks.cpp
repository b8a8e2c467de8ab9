#include "schedule/tasks.h"

#include <algorithm>
#include <deque>

#include "base/format.h"
#include "kernels/grid.h"
#include "kernels/iteration.h"
#include "kernels/kernels.h"
#include "kernels/strips.h"
#include "target/tuning.h"

namespace afterglow::schedule {
namespace {

using graph::Value;
using kernels::Emitter;
using kernels::Plan;
using kernels::Span;
using kernels::Tiling;
using loops::Builder;

/// Each task has enough tiles to be worth handing to a thread.
void share_among_tasks(Builder& b, const Tiling& tiling) {
  const Expr count = numel(tiling.grid);
  const Expr share = max(tuning::kElementsPerTask / max(tiling.cost, 1), 1);
  b.tasks(ceil_div(count, share), [&](const Expr& task) {
    const Expr size = count == 1 ? 1 : b.name(share, {1, tuning::kElementsPerTask});
    const auto emit = [&](const Expr& tile) { tiling.emit(unflatten(tile, tiling.grid)); };
    size == 1 ? emit(task)
              : b.partial_loop(count, task * size, min((task + 1) * size, count), emit);
  });
}

/// A task is one strip through all the groups. Going back from its last lines, a window widens it.
class StripKernel {
 public:
  StripKernel(kernels::Frame& frame, const Chain& chain, const Strips& strips,
              std::deque<Emitter>& emitters, const Plan& plan)
      : frame_(frame),
        b_(frame.builder()),
        chain_(chain),
        strips_(strips),
        emitters_(emitters),
        most_lines_(plan.block_rows),
        parts_(kernels::ProductGrid({strips.lines.back(), most_lines_}, {1, 1}, strips.images,
                                    plan.fewest_tiles, b_.target().threads)
                   .down) {}

  Tiling tiling() {
    return {{strips_.images, parts_}, tuning::kElementsPerTask, [this](const Index& at) {
              emit(at[0], at[1]);
            }};
  }

 private:
  Value value(size_t group) const { return chain_.groups[group].root; }
  const graph::Attributes& window() const {
    return chain_.groups[strips_.window].anchor->attributes;
  }

  Expr line_size(size_t group) const {
    return strips_.rows_per_line[group] * kernels::row_size(chain_.groups[group]);
  }

  /// The lines of its operand that the window reads for some lines of results.
  Span under_window(const Span& lines) {
    const graph::Attributes& a = window();
    const Expr& all = strips_.lines[0];
    const Expr start = lines.first * a.steps[0] - a.starts[0];
    const Expr first = b_.name(min(max(start, 0), all), {.low = 0});
    const Expr end = min(start + height_under_window(lines.count), all);
    return {first, b_.name(max(end - first, 0), {.low = 0})};
  }

  Expr height_under_window(const Expr& lines) const {
    const graph::Attributes& a = window();
    return (lines - 1) * a.steps[0] + (a.window[0] - 1) * a.dilations[0] + 1;
  }

  /// Scratch that is addressed as if it held the whole value.
  loops::Pointer hold(size_t group, const Expr& first_line, const Expr& lines) {
    const loops::Pointer memory = b_.scratch(value(group).dtype(), lines * line_size(group));
    frame_.keep(value(group), b_.advance(memory, -first_line * line_size(group)));
    return memory;
  }

  void compute(size_t group, const Expr& first_line, const Expr& lines) {
    const Expr& rows = strips_.rows_per_line[group];
    emitters_[group].set_strip(
        {b_.name(first_line * rows, {.low = 0}), b_.name(lines * rows, {.low = 0})});
    for (const Tiling& tiling : kernels::tile(emitters_[group]))
      kernels::for_each_index(b_, tiling.grid, tiling.emit);
  }

  void emit(const Expr& image, const Expr& part) {
    const Span lines = kernels::part_of(b_, strips_.lines.back(), parts_, part);
    if (strips_.window != 0) emit_before_window(image, under_window(lines));
    const Expr first = image * strips_.lines.back() + lines.first;
    for (size_t group = strips_.window; group < chain_.groups.size(); ++group) {
      if (std::ranges::count(chain_.results, value(group)) == 0) {
        hold(group, first, most_lines_);
      } else {
        frame_.keep(value(group), frame_.destination(value(group)));
      }
      compute(group, first, lines.count);
    }
  }

  /// If this thread's last strip was the one above, the lines that they share are only moved up.
  void emit_before_window(const Expr& image, const Span& in_image) {
    const Expr first = b_.name(image * strips_.lines[0] + in_image.first, {.low = 0});
    const size_t last = strips_.window - 1;
    loops::Pointer memory;
    for (size_t group = 0; group <= last; ++group)
      memory = hold(group, first, height_under_window(most_lines_));

    // The memo is where the last strip ended, or 0.
    const loops::Pointer memo = b_.memo();
    const loops::Pointer began = b_.scratch(DType::I64, 1);
    const loops::Value start = b_.index(first);
    const loops::Value shared =
        minimum(maximum(b_.load(memo, 0) - start, 0), b_.index(in_image.count));
    const Expr kept = b_.bind(select(b_.load(began, 0) <= start, shared, 0), {.low = 0});
    const Expr shift = b_.bind(start - b_.load(began, 0), {}) * line_size(last);
    kernels::for_each_vector(
        b_, kept * line_size(last), b_.target().lanes(), [&](const kernels::Lanes& at) {
          b_.store(memory, at.position, b_.load(memory, shift + at.position, at.mask), at.mask);
        });
    b_.store(began, 0, start);
    b_.store(memo, 0, b_.index(first + in_image.count));
    for (size_t group = 0; group <= last; ++group)
      compute(group, first + kept, in_image.count - kept);
  }

  kernels::Frame& frame_;
  Builder& b_;
  const Chain& chain_;
  const Strips& strips_;
  std::deque<Emitter>& emitters_;
  int64_t most_lines_;
  Expr parts_;  // of an image
};

/// Such as "conv 1x1 + depthwise_conv". Products side by side are named once.
void describe(kernels::Generated& kernel, const std::deque<Emitter>& emitters, bool has_strips) {
  std::vector<std::string> kinds;
  std::vector<std::string> decisions;
  for (const Emitter& e : emitters) {
    if (has_strips || std::ranges::count(kinds, e.kind()) == 0) kinds.push_back(e.kind());
    if (!e.decisions().empty() && std::ranges::count(decisions, e.decisions()) == 0)
      decisions.push_back(e.decisions());
    for (const Value member : e.group().members) {
      if (std::ranges::count(kernel.members, member) == 0) kernel.members.push_back(member);
    }
  }
  if (emitters.size() > 1) {
    decisions.insert(decisions.begin(), has_strips
                                            ? fmt::format("strips of {}", kernel.plan.block_rows)
                                            : fmt::format("{} side by side", emitters.size()));
  }
  kernel.kind = fmt::to_string(fmt::join(kinds, " + "));
  kernel.decisions = fmt::to_string(fmt::join(decisions, "; "));
}

}  // namespace

kernels::Generated generate(const Chain& chain, const Target& target, const Planner& planner) {
  const auto chosen = [&](Value root, const Plan& usual) {
    return planner ? planner(root, usual) : usual;
  };
  kernels::Frame frame(chain.results, target);
  std::deque<Emitter> emitters;
  for (const kernels::Group& group : chain.groups) {
    const Plan usual = kernels::choose_plan(group, target);
    emitters.emplace_back(frame, group, chain.strips ? usual : chosen(group.root, usual));
  }
  Plan plan = emitters[0].plan();
  if (chain.strips) {
    plan = chosen(chain.groups[0].root, {.block_rows = chain.strips->fitting_lines,
                                         .fewest_tiles = kernels::fewest_tiles(target)});
    StripKernel strips(frame, chain, *chain.strips, emitters, plan);
    share_among_tasks(frame.builder(), strips.tiling());
  } else {
    for (Emitter& emitter : emitters) {
      for (const Tiling& tiling : kernels::tile(emitter))
        share_among_tasks(frame.builder(), tiling);
    }
  }
  kernels::Generated kernel = std::move(frame).finish();
  kernel.plan = plan;
  describe(kernel, emitters, chain.strips.has_value());
  return kernel;
}

}  // namespace afterglow::schedule

// torch.cond, while_loop, scan and map. Their values are tensors, or integers that become sizes.
#include "graph/control_flow.h"

#include <algorithm>

#include "frontend/aten/call.h"
#include "graph/updates.h"

namespace afterglow::aten {
namespace {

using List = Argument::List;

/// 1 where a predicate holds, and else 0.
Expr truth_of(const Argument& predicate) {
  if (predicate.is<bool>()) return predicate.flag() ? 1 : 0;
  if (predicate.is<Expr>()) return indicator(different(predicate.size(), 0));
  const Value x = conformed(predicate.value(), Shape(predicate.value().rank(), 1));
  return bind_size(convert(x, DType::Bool), "holds", {0, 1});
}

/// The real tensors that stand for some arguments.
std::vector<Value> boxed(Graph& graph, const List& arguments) {
  std::vector<Value> values;
  for (const Argument& argument : arguments) {
    if (argument.is<Expr>()) values.push_back(size_value(graph, DType::I64, argument.size()));
    require<UnsupportedError>(!argument || argument.is<Expr>() || argument.is<Tensor>(),
                              "only tensors and integers can leave a branch or a loop");
    argument.for_each_tensor([&](const Tensor& tensor) { values.push_back(tensor.value()); });
  }
  return values;
}

/// The reverse, for arguments of the kinds of `models`.
List unboxed(std::span<const Value> values, const List& models) {
  List arguments;
  auto next = values.begin();
  for (const Argument& model : models) {
    if (!model) {
      arguments.emplace_back();
    } else if (model.is<Expr>()) {
      arguments.emplace_back(bind_size(*next++, "number", {}));
    } else {
      const Tensor real(*next++);
      arguments.emplace_back(model.has_complex() ? Tensor::complex(real, Tensor(*next++)) : real);
    }
  }
  return arguments;
}

/// With `change` applied to each real tensor. Numbers stay as they are.
List with_tensors(List operands, const std::function<Value(Value)>& change) {
  for (Argument& operand : operands) {
    if (!operand.is<Tensor>()) continue;
    std::vector<Value> parts = boxed(operand.value().graph(), {operand});
    for (Value& part : parts) part = change(part);
    operand = unboxed(parts, {operand})[0];
  }
  return operands;
}

/// What a body takes from outside.
List captured(const LoopBuilder& loop, const List& operands) {
  return with_tensors(operands, [&](Value x) { return loop.capture(x); });
}

/// A front end has to turn a body's writes to its arguments into results.
List apply(const Call& c, std::string_view function, const List& arguments) {
  const auto values_now = [&] {
    std::vector<Value> values;
    Argument(arguments).for_each_tensor([&](const Tensor& x) { values.push_back(x.value()); });
    return values;
  };
  const std::vector<Value> before = values_now();
  const auto origin = c.graph().shared_origin();
  List results = c[function].function()(arguments);
  c.graph().set_origin(origin);
  require<UnsupportedError>(values_now() == before, "its body writes to an argument");
  return results;
}

std::vector<Value> carry_all(LoopBuilder& loop, std::vector<Value> values) {
  for (Value& value : values) value = loop.carry(value);
  return values;
}

void set_next_of_all(LoopBuilder& loop, const std::vector<Value>& carried,
                     const std::vector<Value>& next) {
  require(carried.size() == next.size(), "expected {} values, got {}", carried.size(), next.size());
  for (size_t i = 0; i < next.size(); ++i)
    loop.set_next(carried[i], conformed(next[i], carried[i].shape()));
}

/// The value whose memory `x` can take over, if updates and inner loops have made it from one.
Value before_updates(Value x) {
  while (is_update(x) || x.is(Op::Reshape) || x.is(Op::Result))
    x = x.is(Op::Result) ? x.operand(0).operand(0) : x.operand(0);
  return x;
}

/// Two loops, of which one runs once. The first's results are the second's first values. Both carry
/// the operands, and a result that the first makes by updating one takes its place. So a branch
/// that writes to a cache, or leaves it alone, copies nothing.
class Branches {
 public:
  using Adapt = std::function<std::vector<Value>(std::vector<Value>)>;

  Branches(const Call& c, Expr truth) : c_(c), truth_(std::move(truth)) {}

  List run() {
    const Graph::Mark start = c_.graph().mark();
    if (const auto results = try_with([](std::vector<Value> all) { return all; }))
      return unboxed(*results, models_);

    // The shapes depend on the branch. So it runs once for them, which is often no work, and then
    // again.
    c_.graph().abandon_since(start);
    const std::vector<std::pair<size_t, int64_t>> open = open_sizes_;
    std::vector<Shape> shapes = shapes_;
    const auto to_sizes = [&](const std::vector<Value>& all) {
      std::vector<Value> sizes;
      for (const auto& [result, axis] : open)
        sizes.push_back(size_value(c_.graph(), DType::I64, all[result].size(axis)));
      return sizes;
    };
    const std::vector<Value> sizes = with_known_shapes(to_sizes);
    for (size_t i = 0; i < open.size(); ++i)
      shapes[open[i].first][open[i].second] = bind_size(sizes[i], "size", {.low = 0});
    const auto to_shapes = [&](std::vector<Value> all) {
      for (size_t i = 0; i < all.size(); ++i) all[i] = conformed(all[i], shapes[i]);
      return all;
    };
    return unboxed(with_known_shapes(to_shapes), models_);
  }

 private:
  /// What the loops carry: the operands, and then the results that take the place of none.
  struct Slots {
    std::vector<Value> values;
    Ints of_results;
  };

  static Slots slots_for(const std::vector<Value>& results, const std::vector<Value>& operands) {
    Slots slots{operands};
    for (const Value result : results) {
      int64_t slot = std::ranges::find(operands, before_updates(result)) - operands.begin();
      if (slot == std::ssize(operands) || operands[slot].type() != result.type() ||
          std::ranges::count(slots.of_results, slot) > 0) {
        slot = std::ssize(slots.values);
        slots.values.push_back(full(result.graph(), result.type(), 0));
      }
      slots.of_results.push_back(slot);
    }
    return slots;
  }

  std::vector<Value> with_known_shapes(const Adapt& adapt) {
    if (auto results = try_with(adapt)) return std::move(*results);
    fail<UnsupportedError>("the shapes of its results cannot be worked out ahead");
  }

  /// Nothing if a shape is not known outside. `open_sizes_` then says which.
  std::optional<std::vector<Value>> try_with(const Adapt& adapt) {
    open_sizes_.clear();
    shapes_.clear();
    Slots slots;
    for (const bool is_first : {true, false}) {
      LoopBuilder loop(c_.graph(), is_first ? truth_ : 1 - truth_);
      std::vector<Value> carried;
      const List operands = with_tensors(c_["operands"].list(), [&](Value given) {
        if (given->known != graph::Known::WhenCalled) return given;  // a weight is packed ahead
        return carried.emplace_back(loop.carry(is_first ? given : slots.values[carried.size()]));
      });
      models_ = apply(c_, is_first ? "true_fn" : "false_fn", operands);
      const std::vector<Value> own = adapt(boxed(c_.graph(), models_));
      compare_shapes(loop, own, is_first);
      if (!open_sizes_.empty()) {
        slots.values.clear();
        for (const Value x : carried) slots.values.push_back(x.operand(0));
        continue;
      }
      if (is_first) slots = slots_for(own, carried);
      while (carried.size() < slots.values.size())
        carried.push_back(loop.carry(slots.values[carried.size()]));
      for (size_t i = 0; i < own.size(); ++i) loop.set_next(carried[slots.of_results[i]], own[i]);
      slots.values = loop.finish();
    }
    if (!open_sizes_.empty()) return std::nullopt;
    return pick(slots.values, slots.of_results);
  }

  void compare_shapes(const LoopBuilder& loop, const std::vector<Value>& own, bool is_first) {
    require(is_first || own.size() == shapes_.size(),
            "the branches return different numbers of values");
    for (size_t i = 0; i < own.size(); ++i) {
      if (is_first) shapes_.push_back(own[i].shape());
      require(own[i].rank() == std::ssize(shapes_[i]),
              "the branches return tensors of different ranks");
      for (int64_t axis = 0; axis < own[i].rank(); ++axis) {
        const bool is_open =
            is_inner(own[i].size(axis), loop.counter()) || own[i].size(axis) != shapes_[i][axis];
        if (is_open && std::ranges::count(open_sizes_, std::pair(i, axis)) == 0)
          open_sizes_.emplace_back(i, axis);
      }
    }
  }

  const Call& c_;
  Expr truth_;
  List models_;
  std::vector<Shape> shapes_;
  std::vector<std::pair<size_t, int64_t>> open_sizes_;  // by result and axis
};

List cond(const Call& c) {
  c.ignore({"true_fn", "false_fn"});
  const Expr truth = truth_of(c["pred"]);
  if (!truth.is_constant()) return Branches(c, truth).run();
  const List results = apply(c, truth == 1 ? "true_fn" : "false_fn", c["operands"].list());
  return unboxed(boxed(c.graph(), results), results);
}

List while_loop(const Call& c) {
  const List& first = c["carried_inputs"].list();
  const List& others = c["additional_inputs"].list();
  const auto holds_for = [&](const List& arguments) {
    return truth_of(apply(c, "cond_fn", arguments).at(0));
  };
  LoopBuilder loop(c.graph(), holds_for(joined(first, others)) * kEndless);
  const std::vector<Value> carried = carry_all(loop, boxed(c.graph(), first));
  const List inside = captured(loop, others);
  const List next = apply(c, "body_fn", joined(unboxed(carried, first), inside));
  set_next_of_all(loop, carried, boxed(c.graph(), next));
  const Expr again = holds_for(joined(next, inside));
  return unboxed(loop.finish(again), first);
}

/// The body takes the carried values, a row of each of `xs` and the others. It returns the next
/// carried values, and then rows that are stacked.
List scan(const Call& c, std::string_view body, const List& first, const List& others) {
  const List& xs = c["xs"].list();
  std::vector<Value> rows = boxed(c.graph(), xs);
  require(!rows.empty() && std::ranges::count(rows, 0, &Value::rank) == 0,
          "there is no dimension to go along");
  const Expr length = rows[0].size(0);
  for (Value& all : rows) all = conformed(all, replaced(all.shape(), 0, length));

  LoopBuilder loop(c.graph(), length);
  const std::vector<Value> carried = carry_all(loop, boxed(c.graph(), first));
  for (Value& all : rows) all = remove_axes(slice(all, 0, loop.counter(), 1), {0});
  const List results = apply(
      c, body, joined(joined(unboxed(carried, first), unboxed(rows, xs)), captured(loop, others)));
  require(results.size() >= first.size(), "the body returns too few values");
  const List stacked = trimmed(results, std::ssize(first), 0);
  set_next_of_all(loop, carried, boxed(c.graph(), trimmed(results, 0, std::ssize(stacked))));
  for (const Value row : boxed(c.graph(), stacked)) {
    require<UnsupportedError>(
        std::ranges::none_of(row.shape(),
                             [&](const Expr& size) { return is_inner(size, loop.counter()); }),
        "the shape of a result may differ from step to step");
    loop.collect(row, loop.counter());
  }
  return unboxed(loop.finish(), joined(first, stacked));
}

}  // namespace

void define_control_flow(Library& library) {
  library.define_real_and_complex("higher_order::cond", cond);
  library.define_real_and_complex("higher_order::while_loop", while_loop);
  library.define_real_and_complex("higher_order::scan", [](const Call& c) {
    return scan(c, "combine_fn", c["init"].list(), c["additional_inputs"].list());
  });
  library.define_real_and_complex("higher_order::map_impl", [](const Call& c) {
    return scan(c, "f", {}, c["pos_args"].list());
  });
}

}  // namespace afterglow::aten

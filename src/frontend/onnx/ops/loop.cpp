// Loop becomes a loop of the graph if its values keep their shapes, and is otherwise unrolled.
#include <algorithm>

#include "frontend/onnx/operators.h"
#include "frontend/onnx/ops/bodies.h"
#include "frontend/onnx/ops/slicing.h"
#include "graph/control_flow.h"

namespace afterglow::onnx {
namespace {

/// Keeps kEndless out of sizes, where no range would ever rule it out.
Expr sooner(const Expr& a, const Expr& b) {
  if (a == kEndless) return b;
  return b == kEndless ? a : min(a, b);
}

/// The first value of `counter` for which `again` is not positive, if it only ever falls.
std::optional<Expr> first_failure(const Expr& again, const Expr& counter) {
  if (const std::optional<Expr> slope = again.stride_of(counter)) {
    if (*slope == 0) return always_lt(0, again) ? std::optional<Expr>(kEndless) : std::nullopt;
    if (!slope->is_constant() || slope->value() > 0) return std::nullopt;
    return max(ceil_div(again.substitute(counter, 0), -*slope), 0);
  }
  const AtomRef& atom = again.terms()[0].factors[0];
  if (again != Expr(atom)) return std::nullopt;
  if (atom->kind == Atom::Kind::Max && atom->rhs == 0) return first_failure(atom->lhs, counter);
  if (atom->kind != Atom::Kind::Min) return std::nullopt;
  const auto [a, b] =
      std::pair(first_failure(atom->lhs, counter), first_failure(atom->rhs, counter));
  if (!a || !b) return std::nullopt;
  return sooner(*a, *b);
}

/// Exporters spell a loop over time as one that carries its weights, a counter and a limit, and
/// goes on while the counter is below that. This finds the plain loop in it, by importing the body
/// again with what each import has shown.
class Loop {
 public:
  explicit Loop(const Operation& op) : op_(op), body_(op.subgraph("body")) {
    for (size_t i = 2; i < op.input_count(); ++i) first_.push_back(op.item(i));
    require(body_.outputs.size() > first_.size(), "its body returns too few values");
    steps_.resize(first_.size());
  }

  Results rolled() {
    constexpr int64_t kMostRowsAhead = int64_t{1} << 16;
    Expr limit = op_.optional(0) ? max(op_.size(0), 0) : kEndless;
    if (always_lt(kEndless, limit)) limit = kEndless;
    const Expr starts = op_.optional(1) ? truth_of(op_[1]) : 1;
    if (limit * starts == 0) return unrolled();

    const Graph::Mark start = op_.graph().mark();
    const auto anew = [&](const Expr& count, bool stacks) {
      op_.graph().abandon_since(start);
      return run(count, stacks);
    };
    Run found = run(limit * starts, false);
    if (found.steps != steps_) {
      steps_ = found.steps;
      found = anew(limit * starts, false);
    }
    if (found.limit) {
      require<UnsupportedError>(sooner(limit, *found.limit) != kEndless, "it never ends");
      limit = sooner(limit, *found.limit);
      is_counted_ = true;
    }
    // What is stacked needs room ahead. Without a useful bound, the last run has counted it.
    if (!is_counted_ && stacked_count() > 0 && always_lt(kMostRowsAhead, limit)) {
      is_counted_ = true;
      return run(bind_size(found.iterations, "iterations", {.low = 0}), true).results;
    }
    return anew(limit * starts, true).results;
  }

  Results unrolled() const {
    const auto holds = [&](Value condition) {
      return op_.folder().fixed(reshape(condition, {})).item().to_int() != 0;
    };
    const int64_t count = op_.optional(0) ? op_.fixed(0).to_int() : kEndless;
    std::vector<Item> carried = first_;
    std::vector<std::vector<Value>> rows(stacked_count());
    bool again = !op_.optional(1) || holds(op_[1]);
    for (int64_t i = 0; i < count && again; ++i) {
      const Results results = iteration(i, carried, {});
      carried = trimmed<Item>(results, 1, stacked_count());
      const std::vector<Value> fresh = tensors_in(std::span(results).last(rows.size()));
      for (size_t k = 0; k < rows.size(); ++k) rows[k].push_back(insert_axis(fresh[k], 0));
      again = holds(tensors_in(std::span(results).first(1))[0]);
    }
    for (size_t k = 0; k < rows.size(); ++k)
      carried.emplace_back(rows[k].empty() ? no_rows(k) : concatenated(op_, rows[k], 0));
    return carried;
  }

 private:
  /// For each carried value, what an iteration adds to it, if that is always the same integer.
  using Steps = std::vector<std::optional<int64_t>>;

  struct Run {
    Results results;
    /// How many there have been.
    Value iterations;
    Steps steps;
    /// The number after which the body's condition ends the loop, if that follows from sizes.
    std::optional<Expr> limit;
  };

  int64_t stacked_count() const { return std::ssize(body_.outputs) - 1 - std::ssize(first_); }
  Expr truth_of(Value condition) const {
    return op_.folder().sizes(convert(reshape(condition, {}), DType::Bool))[0];
  }

  Results iteration(const Expr& number, const std::vector<Item>& carried,
                    const Capture& capture) const {
    // Each has the rank that the body declares, which may be 1.
    const auto declared = [&](size_t position, Value x) {
      const auto& shape =
          position < body_.inputs.size() ? body_.inputs[position].shape : std::nullopt;
      return Item(shape && shape->size() == 1 ? with_rank(x, 1) : x);
    };
    const std::vector own{declared(0, size_value(op_.graph(), DType::I64, number)),
                          declared(1, scalar(op_.graph(), DType::Bool, true))};
    return op_.import(body_, joined(own, carried), capture);
  }

  /// Only the body knows the shape of a row, so it is imported for that alone.
  Value no_rows(size_t which) const {
    const Graph::Mark start = op_.graph().mark();
    const Body body(op_);
    const Results results = iteration(0, first_, {});
    const TensorType row = tensors_in(std::span(results).last(stacked_count()))[which].type();
    op_.graph().abandon_since(start);
    return full(op_.graph(), {row.dtype, joined({0}, to_shape(to_ints(row.shape)))}, 0);
  }

  static std::optional<int64_t> step_of(Value carried, Value next) {
    if (next == carried) return 0;
    if (!is_integer(next.dtype()) || !next.is(Fn::Add) || next.operand(0) != carried)
      return std::nullopt;
    const std::optional<Scalar> step = as_scalar(next.operand(1));
    return step && next.type() == carried.type() ? std::optional(step->to_int()) : std::nullopt;
  }

  static Value advanced(Value first, int64_t step, Value iterations) {
    return step == 0 ? first : first + convert(iterations * step, first.dtype());
  }

  Run run(const Expr& count, bool stacks) const {
    Graph& graph = op_.graph();
    const std::vector<Value> first = tensors_in(first_);
    std::optional<Body> body(op_);
    LoopBuilder loop(graph, count);
    const auto capture = [&](Value x) { return is_data(op_, x) ? loop.capture(x) : x; };
    const auto number = [&](const Expr& size) { return size_value(graph, DType::I64, size); };
    std::vector<Value> now;
    for (size_t i = 0; i < first.size(); ++i) {
      const std::optional<int64_t>& step = steps_[i];
      now.push_back(step ? advanced(capture(first[i]), *step, number(loop.counter()))
                         : loop.carry(first[i]));
    }
    const std::vector<Value> results =
        tensors_in(iteration(loop.counter(), as_items(now), capture));

    Run run{.steps = steps_};
    for (size_t i = 0; i < first.size(); ++i) {
      if (steps_[i]) continue;
      run.steps[i] = step_of(now[i], results[i + 1]);
      loop.set_next(now[i], op_.broadcaster().with_shape(results[i + 1], now[i].shape()));
    }
    const auto is_inner = [&](const Expr& size) { return size.age() >= loop.counter().age(); };
    for (const Value row : std::span(results).last(stacks ? stacked_count() : 0)) {
      require<VaryingError>(std::ranges::none_of(row.shape(), is_inner),
                            "the shape of a result may differ from step to step");
      loop.collect(row, loop.counter());
    }
    const Expr again = is_counted_ ? 1 : truth_of(results[0]);
    const std::optional<Expr> last = first_failure(again, loop.counter());
    if (last && !is_inner(*last)) run.limit = *last == kEndless ? *last : *last + 1;
    if (again != 1) loop.set_next(loop.carry(number(0)), number(loop.counter() + 1));
    const std::vector<Value> finals = loop.finish(again);
    body.reset();

    run.iterations = again == 1 ? number(count) : finals.back();
    auto next = finals.begin();
    for (size_t i = 0; i < first.size(); ++i) {
      const std::optional<int64_t>& step = steps_[i];
      run.results.emplace_back(step ? advanced(first[i], *step, run.iterations) : *next++);
    }
    if (!stacks || stacked_count() == 0) return run;
    const Expr rows = again == 1 ? count : bind_count(run.iterations, "iterations", count);
    for (int64_t k = 0; k < stacked_count(); ++k)
      run.results.emplace_back(slice(*next++, 0, 0, rows));
    return run;
  }

  const Operation& op_;
  const GraphProto& body_;
  std::vector<Item> first_;
  Steps steps_;
  /// Whether the count is exact, so that the body's condition need not be looked at.
  bool is_counted_ = false;
};

Results loop(const Operation& op) {
  Loop loop(op);
  const auto unrolled = [&](const std::string& reason) {
    try {
      return loop.unrolled();
    } catch (const VaryingError&) {
      fail<VaryingError>(
          "its values must keep their shapes unless the number of iterations is fixed: {}", reason);
    }
  };
  return first_that_works(op, [&] { return loop.rolled(); }, unrolled);
}

}  // namespace

void define_loop(Operators& operators) { operators.define("Loop", loop); }

}  // namespace afterglow::onnx

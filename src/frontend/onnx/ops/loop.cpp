// Loop becomes a loop of the graph. It is unrolled if that cannot hold it, as with sequences.
#include <algorithm>
#include <ranges>

#include "frontend/onnx/operators.h"
#include "frontend/onnx/ops/bodies.h"
#include "frontend/onnx/ops/carry.h"
#include "frontend/onnx/ops/slicing.h"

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
  explicit Loop(const Operation& op)
      : op_(op), body_(op.subgraph("body")), first_random_(op.workspace().random_nodes) {
    for (size_t i = 2; i < op.input_count(); ++i) first_.push_back(op.item(i));
    require(body_.outputs.size() > first_.size(), "its body returns too few values");
    steps_.resize(first_.size());
    elastic_.resize(first_.size());
  }

  Results rolled() {
    constexpr int64_t kMostUnrolled = 32;
    Expr limit = op_.optional(0) ? max(op_.folder().limits(op_.single(0))[0], 0) : kEndless;
    if (always_lt(kEndless, limit)) limit = kEndless;
    const Expr starts = op_.optional(1) ? truth_of(op_[1]) : 1;
    if (limit * starts == 0) return unrolled();

    const Graph::Mark start = op_.graph().mark();
    if (const std::optional<Expr> end = study(limit * starts)) {
      require<FormatError>(sooner(limit, *end) != kEndless, "{} never ends",
                           to_string(op_.graph().origin()));
      limit = sooner(limit, *end);
      is_counted_ = true;
    }
    op_.graph().abandon_since(start);
    Expr count = limit * starts;
    if (!elastic_axes().empty()) {
      // Its sizes then stay known.
      if (is_counted_ && count.is_constant() && count.value() <= kMostUnrolled) return unrolled();
      make_room(count);
    }
    if (!is_counted_ && stacked_count() > 0) count = rows_for(count);
    return run(count, Purpose::Results).results;
  }

  Results unrolled() const {
    constexpr int64_t kMostIterations = 4096;
    const auto holds = [&](Value condition) {
      return op_.folder().fixed(reshape(condition, {})).item().to_int() != 0;
    };
    const int64_t count = op_.optional(0) ? op_.fixed(0).to_int() : kEndless;
    std::vector<Item> carried = first_;
    std::vector<std::vector<Value>> rows(stacked_count());
    bool again = !op_.optional(1) || holds(op_[1]);
    for (int64_t i = 0; i < count && again; ++i) {
      require<UnsupportedError>(i < kMostIterations, "it would be unrolled over {} times",
                                kMostIterations);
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

  enum class Purpose : uint8_t { Study, Measure, Results };

  struct Run {
    Results results;
    /// How many there have been.
    Value iterations;
    /// The last size of each elastic axis, which is beyond its room if the loop ended for that.
    std::vector<Value> sizes;
    /// The number after which the body's condition ends the loop, if that follows from sizes.
    std::optional<Expr> limit;
  };

  /// Finds the steps and the elastic axes, and gives the limit.
  std::optional<Expr> study(const Expr& count) {
    for (const Graph::Mark start = op_.graph().mark();; op_.graph().abandon_since(start)) {
      const std::vector<ElasticAxis*> known = elastic_axes();
      for (ElasticAxis* elastic : known) elastic->room = bind_size(number(1), "room", {.low = 1});
      const Steps before = steps_;
      const Run found = run(count, Purpose::Study);
      if (elastic_axes().size() > known.size()) {
        std::ranges::fill(steps_, std::nullopt);  // one may have been such a size
      } else if (steps_ == before) {
        return found.limit;
      }
    }
  }

  /// Where the data decides how large a value gets, the loop is tried with ever more room.
  void make_room(const Expr& count) {
    constexpr int64_t kFirstIterations = 16;
    constexpr int64_t kFactor = 4;
    const std::vector<ElasticAxis*> axes = elastic_axes();
    const bool is_bounded = std::ranges::all_of(
        axes, [&](const ElasticAxis* x) { return x->growth && (is_counted_ || x->growth == 0); });
    for (size_t i = 0; i < first_.size(); ++i) {
      for (auto& [axis, room, growth] : elastic_[i]) {
        const Expr more = growth.value_or(1) * (is_bounded ? count : kFirstIterations);
        room = max(first_[i].tensor.size(axis) + more, 1);
      }
    }
    if (is_bounded) return;
    require<UnsupportedError>(op_.workspace().random_nodes == first_random_,
                              "it draws random numbers, so it cannot be tried out");

    LoopBuilder trials(op_.graph(), kEndless);
    std::vector<Value> rooms;
    for (ElasticAxis* elastic : axes)
      elastic->room =
          bind_size(rooms.emplace_back(trials.carry(number(elastic->room))), "room", {.low = 1});
    const std::vector<Value> sizes = run(count, Purpose::Measure).sizes;
    Value again = scalar(op_.graph(), DType::Bool, false);
    for (size_t i = 0; i < axes.size(); ++i) {
      const Value overflows = sizes[i] > rooms[i];
      trials.set_next(rooms[i], select(overflows, sizes[i] * kFactor, rooms[i]));
      again = again | overflows;
    }
    rooms = trials.finish(bind_size(again, "again", {0, 1}));
    for (size_t i = 0; i < axes.size(); ++i)
      axes[i]->room = bind_size(rooms[i], "room", {.low = 1});
  }

  /// What is stacked needs room ahead. If the limit is too high for that, a first run counts.
  Expr rows_for(const Expr& limit) {
    constexpr int64_t kMostRowsAhead = 4096;
    const Expr is_high = indicator(at_least(limit, kMostRowsAhead + 1));
    if (is_high == 0) return limit;
    const Value counted = run(limit * is_high, Purpose::Measure).iterations;
    return bind_size(select(number(is_high) > 0, counted, number(limit)), "rows", {.low = 0});
  }

  std::vector<ElasticAxis*> elastic_axes() {
    std::vector<ElasticAxis*> all;
    for (ElasticAxis& elastic : elastic_ | std::views::join) all.push_back(&elastic);
    return all;
  }

  Value number(const Expr& size) const { return size_value(op_.graph(), DType::I64, size); }
  int64_t stacked_count() const { return std::ssize(body_.outputs) - 1 - std::ssize(first_); }
  Expr truth_of(Value condition) const {
    return op_.folder().sizes(convert(reshape(condition, {}), DType::Bool))[0];
  }

  Results iteration(const Expr& position, const std::vector<Item>& carried,
                    const Capture& capture) const {
    // Each has the rank that the body declares, which may be 1.
    const auto declared = [&](size_t position, Value x) {
      const auto& shape =
          position < body_.inputs.size() ? body_.inputs[position].shape : std::nullopt;
      return Item(shape && shape->size() == 1 ? with_rank(x, 1) : x);
    };
    const std::vector own{declared(0, number(position)),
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

  /// Notes what an iteration does to a carried value.
  void learn(size_t which, Value now, Value next, const Expr& counter) {
    require(next.rank() == now.rank(), "a carried value changes its rank");
    std::vector<ElasticAxis>& axes = elastic_[which];
    for (int64_t axis = 0; axis < now.rank(); ++axis) {
      const Expr growth = next.size(axis) - now.size(axis);
      if (const auto found = std::ranges::find(axes, axis, &ElasticAxis::axis);
          found != axes.end()) {
        found->growth.reset();
        if (!is_inner(growth, counter)) found->growth = max(growth, 0);
        if (always_le(growth, 0)) found->growth = 0;
      } else if (!op_.broadcaster().seem_equal(next.size(axis), now.size(axis))) {
        axes.push_back({axis});
      }
    }
    if (axes.empty()) steps_[which] = step_of(now, next);
  }

  /// `next`, with the sizes that do not change spelled as in `now`.
  Value conformed(size_t which, Value now, Value next) const {
    for (int64_t axis = 0; axis < now.rank(); ++axis) {
      if (std::ranges::count(elastic_[which], axis, &ElasticAxis::axis) > 0) continue;
      op_.broadcaster().prefer(same(next.size(axis), now.size(axis)));
      next = op_.broadcaster().with_size(next, axis, now.size(axis));
    }
    return next;
  }

  Run run(const Expr& count, Purpose purpose) {
    op_.workspace().random_nodes = first_random_;  // so that all runs draw the same
    const std::vector<Value> first = tensors_in(first_);
    std::optional<Body> body(op_);
    LoopBuilder loop(op_.graph(), count);
    const auto capture = [&](Value x) { return is_data(op_, x) ? loop.capture(x) : x; };
    std::map<size_t, Carry> carries;
    std::vector<Value> now;
    for (size_t i = 0; i < first.size(); ++i) {
      const std::optional<int64_t>& step = steps_[i];
      now.push_back(step ? advanced(capture(first[i]), *step, number(loop.counter()))
                         : carries.try_emplace(i, loop, first[i], elastic_[i]).first->second.now());
    }
    const std::vector<Value> results =
        tensors_in(iteration(loop.counter(), as_items(now), capture));

    Run run;
    Expr again = is_counted_ ? 1 : truth_of(results[0]);
    const auto varies = [&](const Expr& size) { return is_inner(size, loop.counter()); };
    if (purpose == Purpose::Study) {
      for (const auto& [i, carry] : carries) learn(i, now[i], results[i + 1], loop.counter());
      const std::optional<Expr> last = first_failure(again, loop.counter());
      if (last && !varies(*last)) run.limit = *last == kEndless ? *last : *last + 1;
      return run;
    }
    for (const auto& [i, carry] : carries) {
      const Expr fits = carry.set_next(loop, conformed(i, now[i], results[i + 1]));
      if (purpose == Purpose::Measure) again = min(again, fits);
    }
    const int64_t stacked = purpose == Purpose::Results ? stacked_count() : 0;
    for (const Value row : std::span(results).last(stacked)) {
      require<VaryingError>(std::ranges::none_of(row.shape(), varies),
                            "the shape of a result may differ from step to step");
      loop.collect(row, loop.counter());
    }
    if (again != 1) loop.set_next(loop.carry(number(0)), number(loop.counter() + 1));
    const std::vector<Value> finals = loop.finish(again);
    body.reset();

    run.iterations = again == 1 ? number(count) : finals.back();
    std::span<const Value> rest = finals;
    for (size_t i = 0; i < first.size(); ++i) {
      if (const std::optional<int64_t>& step = steps_[i]) {
        run.results.emplace_back(advanced(first[i], *step, run.iterations));
        continue;
      }
      const std::span own = rest.first(carries.at(i).result_count());
      rest = rest.subspan(own.size());
      run.sizes.insert(run.sizes.end(), own.begin() + 1, own.end());
      if (purpose == Purpose::Results) run.results.emplace_back(carries.at(i).last(own));
    }
    if (stacked == 0) return run;
    const Expr rows = again == 1 ? count : bind_count(run.iterations, "iterations", count);
    for (const Value all : rest.first(stacked)) run.results.emplace_back(slice(all, 0, 0, rows));
    return run;
  }

  const Operation& op_;
  const GraphProto& body_;
  int64_t first_random_;
  std::vector<Item> first_;
  Steps steps_;
  std::vector<std::vector<ElasticAxis>> elastic_;  // of each carried value
  /// Whether the count is exact, so that the body's condition need not be looked at.
  bool is_counted_ = false;
};

Results loop(const Operation& op) {
  Loop loop(op);
  const auto unrolled = [&](const std::string& reason) {
    try {
      return loop.unrolled();
    } catch (const VaryingError&) {
      fail<VaryingError>("it needs a fixed number of iterations, because {}", reason);
    }
  };
  return first_that_works(op, [&] { return loop.rolled(); }, unrolled);
}

}  // namespace

void define_loop(Operators& operators) { operators.define("Loop", loop); }

}  // namespace afterglow::onnx

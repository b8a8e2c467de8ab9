// If, Loop and Scan. Each becomes a branch or a loop of the graph if the shapes allow, and is
// otherwise decided or unrolled while importing.
#include "graph/control_flow.h"

#include <algorithm>

#include "frontend/onnx/operators.h"
#include "frontend/onnx/ops/slicing.h"

namespace afterglow::onnx {
namespace {

using List = aten::Argument::List;

std::vector<Value> tensors_in(std::span<const Item> items) {
  std::vector<Value> tensors;
  for (const Item& item : items) {
    require<VaryingError>(static_cast<bool>(item.tensor),
                          "a sequence's length has to be known, and here the data decides it");
    tensors.push_back(item.tensor);
  }
  return tensors;
}

List as_list(const std::vector<Value>& values) { return {values.begin(), values.end()}; }
std::vector<Item> as_items(const std::vector<Value>& values) {
  return {values.begin(), values.end()};
}

/// While it lives, the symbols that the data gives belong to one body.
class Body {
 public:
  explicit Body(const Operation& op) : folder_(&op.folder()), outer_(folder_->bindings()) {}
  Body(const Body&) = delete;
  Body& operator=(const Body&) = delete;
  ~Body() { folder_->restore(std::move(outer_)); }

 private:
  Folder* folder_;
  Folder::Bindings outer_;
};

/// Whether a body has to take this from outside, so that work on it is done only if the body runs.
/// Sizes stay in view instead.
bool is_data(const Operation& op, Value x) {
  return x->known == Known::WhenCalled && !op.folder().constant(x) && !op.folder().known_sizes(x);
}

/// Tries the first way, and leaves no trace of it if it fails. The second gets the reason.
Results first_that_works(const Operation& op, const std::function<Results()>& first,
                         const std::function<Results(const std::string&)>& second) {
  const Graph::Mark start = op.graph().mark();
  const Folder::Bindings bindings = op.folder().bindings();
  try {
    return first();
  } catch (const FormatError&) {
    throw;
  } catch (const Error& error) {
    op.graph().abandon_since(start);
    op.folder().restore(bindings);
    return second(error.what());
  }
}

Results both_branches(const Operation& op, const Expr& truth) {
  std::vector<Value> operands;
  for (const char* name : {"then_branch", "else_branch"}) {
    for (const Value x : op.captures(op.subgraph(name))) {
      if (is_data(op, x) && std::ranges::count(operands, x) == 0) operands.push_back(x);
    }
  }
  const auto branch = [&](const char* name) -> aten::Argument::Function {
    return [&, name](const List& inside) {
      const Body body(op);
      return as_list(tensors_in(op.import(op.subgraph(name), {}, [&](Value x) {
        const size_t position = std::ranges::find(operands, x) - operands.begin();
        return position < operands.size() ? inside[position].value() : x;
      })));
    };
  };
  return as_items(op.call("higher_order::cond", {{"pred", truth},
                                                 {"true_fn", branch("then_branch")},
                                                 {"false_fn", branch("else_branch")},
                                                 {"operands", as_list(operands)}})
                      .values());
}

Results branch(const Operation& op) {
  op.ignore({"then_branch", "else_branch"});
  const auto one = [&](bool holds) {
    return op.import(op.subgraph(holds ? "then_branch" : "else_branch"), {});
  };
  const Value condition = convert(op.single(0), DType::Bool);
  const std::optional<Shape> known = op.folder().known_sizes(condition);
  if (known && known->at(0).is_constant()) return one(known->at(0) != 0);
  return first_that_works(
      op, [&] { return both_branches(op, op.folder().sizes(condition)[0]); },
      [&](const std::string& reason) {
        if (!known) {
          require<VaryingError>(op.folder().can_fix(condition), "{}", reason);
          return one(op.folder().fixed(condition).item().to_int() != 0);
        }
        // Such as a squeeze of a dimension that is 1 in some calls. The others get another graph.
        const bool holds = estimate(known->at(0)) != 0;
        op.graph().add_condition(same(known->at(0), holds ? 1 : 0));
        return one(holds);
      });
}

class Loop {
 public:
  explicit Loop(const Operation& op) : op_(op), body_(op.subgraph("body")) {
    for (size_t i = 2; i < op.input_count(); ++i) first_.push_back(op.item(i));
    require(body_.outputs.size() > first_.size(), "its body returns too few values");
  }

  /// As a loop of the graph, whose values keep their shapes.
  Results rolled() const {
    constexpr int64_t kMostRowsAhead = int64_t{1} << 16;
    Expr count = op_.optional(0) ? max(op_.size(0), 0) : kEndless;
    if (always_lt(kEndless, count)) count = kEndless;
    const bool is_unbounded = always_lt(kMostRowsAhead, count);
    if (op_.optional(1)) count *= truth_of(op_[1]);
    if (count == 0) return unrolled();
    // What is stacked needs room ahead. Without a useful bound, a first run counts the iterations.
    if (is_unbounded && stacked_count() > 0) count = run(count, false).iterations;
    const auto [results, iterations] = run(count, true);
    Results all = as_items(results);
    for (size_t i = first_.size(); i < all.size(); ++i)
      all[i] = slice(results[i], 0, 0, iterations);
    return all;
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
  struct Run {
    std::vector<Value> results;
    Expr iterations;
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
    return op_.import(body_,
                      joined({declared(0, size_value(op_.graph(), DType::I64, number)),
                              declared(1, scalar(op_.graph(), DType::Bool, true))},
                             carried),
                      capture);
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

  Run run(const Expr& count, bool stacks) const {
    Graph& graph = op_.graph();
    const Body body(op_);
    LoopBuilder loop(graph, count);
    std::vector<Value> carried = tensors_in(first_);
    for (Value& x : carried) x = loop.carry(x);
    const std::vector<Value> results =
        tensors_in(iteration(loop.counter(), as_items(carried),
                             [&](Value x) { return is_data(op_, x) ? loop.capture(x) : x; }));
    for (size_t i = 0; i < carried.size(); ++i)
      loop.set_next(carried[i], op_.broadcaster().with_shape(results[i + 1], carried[i].shape()));
    for (const Value row : std::span(results).last(stacks ? stacked_count() : 0)) {
      const auto varies = [&](const Expr& size) { return size.age() >= loop.counter().age(); };
      require<VaryingError>(std::ranges::none_of(row.shape(), varies),
                            "the shape of a result may differ from step to step");
      loop.collect(row, loop.counter());
    }
    const Expr again = truth_of(results[0]);
    if (again == 1 || stacked_count() == 0) return {loop.finish(again), count};
    loop.set_next(loop.carry(scalar(graph, DType::I64, 0)),
                  size_value(graph, DType::I64, loop.counter() + 1));
    const std::vector<Value> last = loop.finish(again);
    return {trimmed(last, 0, 1), bind_count(last.back(), "iterations", count)};
  }

  const Operation& op_;
  const GraphProto& body_;
  std::vector<Item> first_;
};

Results loop(const Operation& op) {
  const Loop loop(op);
  return first_that_works(
      op, [&] { return loop.rolled(); },
      [&](const std::string& reason) {
        try {
          return loop.unrolled();
        } catch (const VaryingError&) {
          fail<VaryingError>(
              "its values must keep their shapes unless the number of iterations is fixed: {}",
              reason);
        }
      });
}

/// The library's scan along the first axes of `rows`. `step` gets the states and a row of each.
std::vector<Value> scanned(
    const Operation& op, const std::vector<Value>& states, const std::vector<Value>& rows,
    const std::function<std::vector<Value>(const std::vector<Value>&)>& step) {
  const aten::Argument::Function combine = [&](const List& arguments) {
    const Body body(op);
    return as_list(step(aten::Argument(arguments).values()));
  };
  return op
      .call("higher_order::scan", {{"combine_fn", combine},
                                   {"init", as_list(states)},
                                   {"xs", as_list(rows)},
                                   {"additional_inputs", List()}})
      .values();
}

std::vector<Value> scan_once(const Operation& op, const std::vector<Value>& inputs,
                             const char* directions) {
  const int64_t count = op.count("num_scan_inputs");
  require(count <= std::ssize(inputs), "num_scan_inputs is more than its inputs");
  const int64_t states = std::ssize(inputs) - count;
  const auto setting = [&](const char* name, size_t position) {
    const Ints all = op.integers(name);
    return position < all.size() ? all[position] : 0;
  };
  const auto directed = [&](Value x, const char* name, size_t position) {
    return setting(name, position) == 0 ? x
                                        : op.apply("aten::flip", {{"self", x}, {"dims", Expr(0)}});
  };
  std::vector<Value> rows = trimmed(inputs, states, 0);
  for (size_t i = 0; i < rows.size(); ++i)
    rows[i] =
        directed(move_axis(rows[i], wrap_axis(setting("scan_input_axes", i), rows[i].rank()), 0),
                 directions, i);
  std::vector<Value> results =
      scanned(op, trimmed(inputs, 0, count), rows, [&](const std::vector<Value>& arguments) {
        return tensors_in(op.import(op.subgraph("body"), as_items(arguments)));
      });
  op.ignore({"scan_output_axes", "scan_output_directions"});
  for (size_t i = 0; states + i < results.size(); ++i) {
    Value& y = results[states + i];
    y = move_axis(directed(y, "scan_output_directions", i), 0,
                  wrap_axis(setting("scan_output_axes", i), y.rank()));
  }
  return results;
}

/// In opset 8 everything has a batch axis first.
Results scan(const Operation& op) {
  if (op.opset() >= 9) return as_items(scan_once(op, op.tensors(), "scan_input_directions"));
  return as_items(scanned(op, {}, op.tensors(1), [&](const std::vector<Value>& one) {
    return scan_once(op, one, "directions");
  }));
}

}  // namespace

void define_control_flow(Operators& operators) {
  operators.define("If", branch);
  operators.define("Loop", loop);
  operators.define("Scan", scan);
}

}  // namespace afterglow::onnx

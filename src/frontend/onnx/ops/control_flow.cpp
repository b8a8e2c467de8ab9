// If and Scan. A branch that the shapes do not allow is decided while importing.
#include <algorithm>

#include "frontend/onnx/operators.h"
#include "frontend/onnx/ops/bodies.h"

namespace afterglow::onnx {
namespace {

using List = aten::Argument::List;

List as_list(const std::vector<Value>& values) { return {values.begin(), values.end()}; }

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
        // Such as a squeeze of a dimension that is 1 in some calls. The others get another graph,
        // unless that size comes from the data.
        const bool holds = estimate(known->at(0)) != 0;
        const Condition is_usual{
            same(known->at(0), holds ? 1 : 0).margin,
            fmt::format("{} to take its {} branch, as one graph cannot hold both ({})",
                        to_string(op.graph().origin()), holds ? "then" : "else", reason)};
        op.graph().add_condition(is_usual);
        op.broadcaster().prefer(is_usual);
        return one(holds);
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
    return setting(name, position) == 0 ? x : flipped(op, x, 0);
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
  operators.define("Scan", scan);
}

}  // namespace afterglow::onnx

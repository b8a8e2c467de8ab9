// Every function and conversion, on the values where implementations differ.
#include <bit>
#include <cmath>
#include <limits>

#include "graph/builders.h"
#include "interpreter/interpreter.h"
#include "loops/math.h"
#include "support.h"

namespace afterglow::test {
namespace {

using namespace graph;

constexpr double kInf = std::numeric_limits<double>::infinity();
constexpr double kNan = std::numeric_limits<double>::quiet_NaN();

std::vector<DType> all_dtypes() {
  std::vector<DType> dtypes;
  for (int i = 0; i <= static_cast<int>(DType::F64); ++i) dtypes.push_back(static_cast<DType>(i));
  return dtypes;
}

Array awkward_values(DType dtype) {
  if (is_float(dtype)) {
    return Array::from<double>(dtype, {19},
                               {0, -0.0, 1, -1, 0.5, -2.5, 1.5, 1e-40, 3e9, -3e9, 1e19, 65520,
                                257.5, -129, 88.5, -100, kInf, -kInf, kNan});
  }
  return Array::from<int64_t>(
      dtype, {9},
      {0, 1, -1, 2, 7, 64, -100, Scalar::lowest(dtype).to_int(), Scalar::highest(dtype).to_int()});
}

/// The distance in units of the last place of `dtype`. A wrong NaN, infinity or sign is infinite.
double ulps(double actual, double exact, DType dtype) {
  const double rounded = Scalar(exact).rounded_to(dtype).to_double();
  if (std::isnan(exact) || std::isnan(actual))
    return std::isnan(exact) == std::isnan(actual) ? 0 : kInf;
  if (std::signbit(actual) != std::signbit(exact)) return kInf;
  if (actual == rounded) return 0;
  const int exponent = std::max(std::ilogb(exact), dtype == DType::F64 ? -1022 : -126);
  return std::abs(actual - exact) / std::ldexp(1.0, exponent - (dtype == DType::F64 ? 52 : 23));
}

/// As loops/math.h states them. The C library promises about as much for the rest.
double allowed_ulps(Fn fn) {
  if (fn == Fn::Erf || fn == Fn::Erfc) return 8;
  const std::array less_accurate{Fn::Expm1, Fn::Tan,  Fn::Asin,  Fn::Acos,  Fn::Atan,  Fn::Atan2,
                                 Fn::Sinh,  Fn::Cosh, Fn::Asinh, Fn::Acosh, Fn::Atanh, Fn::Lgamma};
  return std::ranges::count(less_accurate, fn) > 0 ? 4 : 2;
}

using Elements = testing::TestWithParam<std::string>;

void expect_same_as_interpreter(const Graph& graph, const std::vector<Array>& inputs,
                                const std::string& target) {
  const std::vector<Array> expected = interpreter::run(graph, inputs);
  const std::vector<Array> actual = run(*compile(print(graph), target).executable, inputs);
  for (size_t i = 0; i < expected.size(); ++i) {
    const Value node = graph.outputs()[i];
    SCOPED_TRACE(fmt::format("{} from {} to {}", name_of(node), inputs[0].dtype(), node.dtype()));
    if (!is_float(node.dtype())) {
      EXPECT_EQ(actual[i].values<int64_t>(), expected[i].values<int64_t>());
      continue;
    }
    const std::vector<double> got = actual[i].values<double>();
    const std::vector<double> wanted = expected[i].values<double>();
    const double allowed = node.is(graph::Op::Map) ? allowed_ulps(node->attributes.fn) : 0;
    for (size_t j = 0; j < got.size(); ++j) {
      EXPECT_LE(ulps(got[j], wanted[j], node.dtype()), allowed)
          << got[j] << " for " << wanted[j] << " at " << j;
    }
  }
}

TEST_P(Elements, FunctionsMatchTheInterpreter) {
  for (const DType dtype : all_dtypes()) {
    const Array values = awkward_values(dtype);
    Graph graph;
    const Value x = graph.add_input("x", values.type());
    const Value column = insert_axis(x, 1);
    for (const FnInfo& row : all_functions()) {
      if (!contains(row.domain, dtype) || row.arity > 2) continue;
      const bool divides = is_integer(dtype) && (row.fn == Fn::Div || row.fn == Fn::Rem);
      graph.add_output(row.arity == 1 ? map(row.fn, {x})
                                      : map(row.fn, {column, divides ? x | 1 : x}));
    }
    graph.add_output(select(convert(column, DType::Bool), x, column));
    expect_same_as_interpreter(graph, {values}, GetParam());
  }
}

TEST_P(Elements, ConversionsMatchTheInterpreter) {
  for (const DType from : all_dtypes()) {
    const Array values = awkward_values(from);
    Graph graph;
    const Value x = graph.add_input("x", values.type());
    for (const DType to : all_dtypes()) graph.add_output(convert(x, to));
    expect_same_as_interpreter(graph, {values}, GetParam());
  }
}

/// A prime stride through all floats meets every exponent and many mantissas.
Array spread_floats(uint64_t stride) {
  std::vector<double> xs;
  for (uint64_t bits = 0; bits <= UINT32_MAX; bits += stride)
    xs.push_back(std::bit_cast<float>(static_cast<uint32_t>(bits)));
  return Array::from(DType::F32, {std::ssize(xs)}, xs);
}

/// Over `build`'s result, against the interpreter's in float64.
double worst_error(const std::function<Value(Value)>& build, const Array& input,
                   const std::string& target) {
  const auto graph_for = [&](DType dtype) {
    Graph graph;
    graph.add_output(build(convert(graph.add_input("x", input.type()), dtype)));
    return graph;
  };
  const Graph graph = graph_for(input.dtype());
  const auto ys = run(*compile(print(graph), target).executable, {input})[0].values<double>();
  const auto exact = interpreter::run(graph_for(DType::F64), std::array{input})[0].values<double>();
  double worst = 0;
  for (size_t i = 0; i < ys.size(); ++i)
    worst = std::max(worst, ulps(ys[i], exact[i], input.dtype()));
  return worst;
}

TEST_P(Elements, VectorMathKeepsItsErrorBounds) {
  const Array many = spread_floats(32'749);
  const Array few = spread_floats(16'000'057);
  for (const FnInfo& row : all_functions()) {
    if (!loops::is_slow(row.fn) && row.fn != Fn::Rem && row.fn != Fn::Hypot) continue;
    const auto build = [&](Value x) {
      return row.arity == 1 ? map(row.fn, {x}) : map(row.fn, {insert_axis(x, 1), x});
    };
    EXPECT_LE(worst_error(build, row.arity == 1 ? many : few, GetParam()),
              row.fn == Fn::Rem ? 0 : allowed_ulps(row.fn))
        << row.name;
  }
  EXPECT_LE(worst_error([](Value x) { return 1 + exp(minimum(x, 88)); }, many, GetParam()), 4);
  const Array doubles = Array::from(DType::F64, many.shape(), many.values<double>());
  EXPECT_LE(worst_error(exp, doubles, GetParam()), 2);
}

// Programs round these down, as for the level of a feature pyramid or a number's digits.
TEST_P(Elements, PowersAndTheirLogarithmsAreExact) {
  for (const auto& [fn, base, most] : {std::tuple(Fn::Log2, 2, 127), {Fn::Log10, 10, 10}}) {
    Graph graph;
    const Value powers = map(Fn::Pow, {base, graph.add_input("x", {DType::F32, {most + 1}})});
    graph.add_output(powers);
    graph.add_output(map(fn, {powers}));
    const std::vector inputs{Array::from(DType::F32, {most + 1}, axis_range(0, most + 1))};
    expect_same(run(*compile(print(graph), GetParam()).executable, inputs),
                interpreter::run(graph, inputs));
  }
}

INSTANTIATE_TEST_SUITE_P(, Elements, testing::ValuesIn(targets()),
                         [](const auto& info) { return info.param; });

}  // namespace
}  // namespace afterglow::test

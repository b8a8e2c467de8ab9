// Every function and conversion, on the values where implementations differ.
#include <bit>
#include <cmath>
#include <limits>

#include "graph/builders.h"
#include "interpreter/interpreter.h"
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
double allowed_ulps(Fn fn) { return fn == Fn::Erf ? 8 : 2; }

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

TEST_P(Elements, VectorMathKeepsItsErrorBounds) {
  // A prime stride through all floats meets every exponent and many mantissas.
  constexpr uint64_t kStride = 8191;
  std::vector<double> xs;
  for (uint64_t bits = 0; bits <= UINT32_MAX; bits += kStride)
    xs.push_back(std::bit_cast<float>(static_cast<uint32_t>(bits)));
  const Array input = Array::from(DType::F32, {std::ssize(xs)}, xs);

  using Exact = double (*)(double);
  for (const auto& [fn, exact] : std::vector<std::pair<Fn, Exact>>{
           {Fn::Exp, std::exp}, {Fn::Log, std::log}, {Fn::Tanh, std::tanh}, {Fn::Erf, std::erf}}) {
    const std::string text =
        fmt::format("%x = input : {}\n%y = {} %x\nreturn %y", input.type(), fn);
    const auto ys = run(*compile(text, GetParam()).executable, {input})[0].values<double>();
    double worst = 0;
    for (size_t i = 0; i < xs.size(); ++i)
      worst = std::max(worst, ulps(ys[i], exact(xs[i]), DType::F32));
    EXPECT_LE(worst, allowed_ulps(fn)) << to_string(fn);
  }
}

INSTANTIATE_TEST_SUITE_P(, Elements, testing::ValuesIn(targets()),
                         [](const auto& info) { return info.param; });

}  // namespace
}  // namespace afterglow::test

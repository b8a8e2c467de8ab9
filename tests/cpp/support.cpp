#include "support.h"

#include <algorithm>
#include <cmath>
#include <cstdlib>

#include "compiler/autotune.h"
#include "fences.h"
#include "interpreter/interpreter.h"

namespace afterglow::test {
namespace {

/// Shared by all tests, so that a weak key would show.
constexpr const char* kCodeCache = AFTERGLOW_TEST_CACHE;

/// The C API finds it in the environment.
const int kIsSet = setenv("AFTERGLOW_CACHE", kCodeCache, 1);  // NOLINT(concurrency-mt-unsafe)

std::optional<std::vector<Array>> unless_out_of_range(
    const std::function<std::vector<Array>()>& call) try {
  return call();
} catch (const IndexError&) {
  return std::nullopt;
}

double tolerance(DType dtype) {
  if (is_half(dtype)) return 1e-2;
  return dtype == DType::F32 ? 2e-5 : 1e-12;
}

void expect_floats_close(const Array& actual, const Array& expected) {
  const std::vector<double> got = actual.values<double>();
  const std::vector<double> wanted = expected.values<double>();
  double scale = 1;
  for (const double x : wanted) scale = std::isfinite(x) ? std::max(scale, std::abs(x)) : scale;
  for (size_t i = 0; i < got.size(); ++i) {
    if (got[i] == wanted[i] || (std::isnan(got[i]) && std::isnan(wanted[i]))) continue;
    ASSERT_NEAR(got[i], wanted[i], scale * tolerance(actual.dtype())) << "element " << i;
  }
}

}  // namespace

std::vector<std::string> targets(bool with_dots) {
  std::vector<std::string> names;
  for (const Target& target : all_targets()) {
    if (target.runs_here() && (with_dots || target.extends.empty()))
      names.emplace_back(target.name);
  }
  return names;
}

int fuzz_count(int usual) {
  const char* asked = std::getenv("AFTERGLOW_FUZZ_GRAPHS");  // NOLINT(concurrency-mt-unsafe)
  return asked == nullptr ? usual : std::stoi(asked);
}

std::vector<Array> random_inputs(const graph::Graph& graph, const Ints& size_values) {
  Random random(0);
  const Sizes sizes{graph.sizes(), size_values};
  std::vector<Array> inputs;
  for (const graph::Value input : graph.inputs())
    inputs.push_back(random.array(input.dtype(), sizes(input.shape())));
  return inputs;
}

compiler::Compiled compile(const std::string& text, const std::string& target) {
  return compiler::compile(graph::parse(text), {.target = target, .cache_folder = kCodeCache});
}

std::vector<Array> run(const runtime::Executable& executable, const std::vector<Array>& inputs,
                       int threads) {
  std::vector<Array> copies;
  copies.reserve(inputs.size());
  std::vector<TensorView> views;
  for (const Array& input : inputs) {
    const bool is_dense = input.view().is_contiguous();
    views.push_back(
        copies.emplace_back(is_dense ? fenced(input.dtype(), input.shape()) : input).view());
    if (is_dense) copy(input.view(), views.back());
  }
  const runtime::Signature& signature = executable.signature();
  Sizes sizes = signature.bind(views);
  std::vector<Array> outputs(signature.outputs.size());
  const auto allocate = [&](size_t output, const Ints& shape) {
    return (outputs[output] = fenced(signature.outputs[output].type.dtype, shape)).view().data;
  };
  std::vector<std::byte*> places;
  for (const runtime::Parameter& output : signature.outputs)
    places.push_back(signature.comes_from_data(output.type)
                         ? nullptr
                         : allocate(places.size(), sizes(output.type.shape)));
  executable.run({.inputs = views,
                  .outputs = places,
                  .allocate = allocate,
                  .team = {&runtime::own_threads(), threads}},
                 sizes);
  return joined(written_of(signature, copies), outputs);
}

void expect_close(const std::vector<Array>& actual, const std::vector<Array>& expected) {
  ASSERT_EQ(actual.size(), expected.size());
  for (size_t i = 0; i < actual.size(); ++i) {
    SCOPED_TRACE(fmt::format("output {}", i));
    ASSERT_EQ(to_string(actual[i].type()), to_string(expected[i].type()));
    if (is_float(actual[i].dtype())) {
      expect_floats_close(actual[i], expected[i]);
    } else {
      EXPECT_EQ(actual[i].values<int64_t>(), expected[i].values<int64_t>());
    }
  }
}

void expect_same(const std::vector<Array>& actual, const std::vector<Array>& expected) {
  expect_close(actual, expected);
  for (size_t i = 0; i < actual.size() && !testing::Test::HasFailure(); ++i) {
    const auto is_same = [](double a, double b) {
      return (a == b && std::signbit(a) == std::signbit(b)) || (std::isnan(a) && std::isnan(b));
    };
    EXPECT_TRUE(
        std::ranges::equal(actual[i].values<double>(), expected[i].values<double>(), is_same))
        << "output " << i << " differs in its last bits";
  }
}

void expect_compiled_matches(const std::string& text, const std::vector<Ints>& size_values) {
  const graph::Graph graph = graph::parse(text);
  SCOPED_TRACE(graph::print(graph, 8));
  std::vector<std::vector<Array>> inputs;
  std::vector<std::optional<std::vector<Array>>> expected;
  for (const Ints& values : size_values) {
    inputs.push_back(random_inputs(graph, values));
    expected.push_back(unless_out_of_range(
        [&] { return interpreter::run(graph, inputs.back(), {graph.sizes(), values}); }));
  }
  for (const std::string& target : targets()) {
    const compiler::Compiled model = compile(text, target);
    Random random(std::hash<std::string>()(text + target));
    Target machine = host_target(target).on(random.among<int64_t>({1, 2, 3, 16}));
    machine.l2_bytes = int64_t{1024} << random.between(0, 8);
    const auto planner = [number = static_cast<int>(random.between(0, compiler::kCandidates - 1))](
                             graph::Value, const kernels::Plan& usual) {
      return compiler::candidate(usual, number);
    };
    const FencedProgram fenced(graph::parse(text), {.target = target, .cache_folder = kCodeCache},
                               machine, planner);
    for (size_t i = 0; i < size_values.size(); ++i) {
      SCOPED_TRACE(fmt::format("target {}, sizes {}", target, size_values[i]));
      const auto usual = unless_out_of_range([&] { return run(*model.executable, inputs[i]); });
      ASSERT_EQ(usual.has_value(), expected[i].has_value());
      if (const auto& wanted = expected[i]; usual && wanted) expect_close(*usual, *wanted);
      for (const Fence fence : {Fence::Before, Fence::After}) {
        const auto other = unless_out_of_range([&] { return fenced.run(inputs[i], fence); });
        ASSERT_EQ(other.has_value(), usual.has_value());
        if (other && usual) expect_same(*other, *usual);
      }
    }
  }
}

}  // namespace afterglow::test

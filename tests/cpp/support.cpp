#include "support.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <cstdlib>

#include "interpreter/interpreter.h"

namespace afterglow::test {
namespace {

/// Shared by all tests, so that a weak key would show.
constexpr const char* kCodeCache = AFTERGLOW_TEST_CACHE;

/// The C API finds it in the environment.
const int kIsSet = setenv("AFTERGLOW_CACHE", kCodeCache, 1);  // NOLINT(concurrency-mt-unsafe)

Array fenced(DType dtype, const Ints& shape) {
  const int64_t page = sysconf(_SC_PAGESIZE);
  const int64_t bytes = byte_size({dtype, to_shape(shape)}).value();
  const int64_t usable = round_up(bytes, page).value();
  const size_t mapped = usable + (2 * page);
  auto* start =
      static_cast<std::byte*>(mmap(nullptr, mapped, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
  mprotect(start + page, usable, PROT_READ | PROT_WRITE);
  std::fill_n(start + page, usable, std::byte{0xFF});  // NaN, so that unwritten elements show
  return {{dtype, start + page + usable - bytes, shape, contiguous_strides(shape)},
          std::shared_ptr<void>(start, [mapped](void* block) { munmap(block, mapped); })};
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

Array Random::array(DType dtype, const Ints& shape) {
  std::vector<double> values(numel(to_shape(shape)).value());
  for (double& value : values) {
    value = is_float(dtype) ? static_cast<double>(between(-1000, 1000)) / 1000
                            : static_cast<double>(between(0, dtype == DType::Bool ? 1 : 4));
  }
  return Array::from(dtype, shape, values);
}

std::vector<std::string> targets(bool with_dots) {
  std::vector<std::string> names;
  for (const loops::Target& target : loops::all_targets()) {
    if (target.runs_here() && (with_dots || target.extends.empty()))
      names.emplace_back(target.name);
  }
  return names;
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
  const Sizes sizes = executable.signature().bind(views);
  std::vector<Array> outputs;
  std::vector<std::byte*> places;
  for (const TensorType& type : executable.signature().outputs) {
    places.push_back(outputs.emplace_back(fenced(type.dtype, sizes(type.shape))).view().data);
  }
  executable.run({.inputs = views, .outputs = places, .team = {&runtime::own_threads(), threads}});
  return outputs;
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

void expect_compiled_matches(const std::string& text, const std::vector<Ints>& size_values) {
  const graph::Graph graph = graph::parse(text);
  SCOPED_TRACE(graph::print(graph, 8));
  std::vector<compiler::Compiled> compiled;
  for (const std::string& target : targets())
    ASSERT_NO_THROW(compiled.push_back(compile(text, target)));
  for (const Ints& values : size_values) {
    const std::vector<Array> inputs = random_inputs(graph, values);
    const std::vector<Array> expected = interpreter::run(graph, inputs, {graph.sizes(), values});
    for (const compiler::Compiled& model : compiled) {
      SCOPED_TRACE(fmt::format("target {}, sizes {}", model.report.target, values));
      expect_close(run(*model.executable, inputs), expected);
    }
  }
}

}  // namespace afterglow::test

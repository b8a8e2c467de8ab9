// Random graphs through every pass and target. AFTERGLOW_FUZZ_GRAPHS asks for a longer run.
#include "graph/compact.h"
#include "graph/copy.h"
#include "graph/verify.h"
#include "interpreter/interpreter.h"
#include "random_graph.h"
#include "support.h"

namespace afterglow::test {
namespace {

constexpr int kShards = 4;
using Fuzz = testing::TestWithParam<int>;

/// Calls `check` with this shard's graphs, and with values for their sizes.
void for_each_graph(
    int shard, const std::function<void(const graph::Graph&, const std::vector<Ints>&)>& check) {
  for (int seed = shard; seed < fuzz_count(60) && !testing::Test::HasFailure(); seed += kShards) {
    SCOPED_TRACE(fmt::format("seed {}", seed));
    Random random(seed);
    const graph::Graph graph = random_graph(random);
    const size_t count = graph.sizes().size();
    std::vector<Ints> sizes{Ints(count, 0)};
    if (count > 0) sizes.insert(sizes.end(), {Ints(count, 1), Ints(count, 2)});
    for (size_t i = 0; i < 2 * count; ++i) sizes.push_back(random_sizes(graph, random));
    check(graph, sizes);
  }
}

TEST_P(Fuzz, RandomGraphsMatchTheInterpreter) {
  for_each_graph(GetParam(), [](const graph::Graph& graph, const std::vector<Ints>& sizes) {
    expect_compiled_matches(graph::print(graph), sizes);
  });
}

/// The bytes of all results, or the error.
std::string outcome(const graph::Graph& graph, const Ints& sizes) try {
  std::string text;
  for (const Array& result :
       interpreter::run(graph, random_inputs(graph, sizes), {graph.sizes(), sizes})) {
    const Array dense = result.clone();
    text += to_string(dense.type());
    text.append(reinterpret_cast<const char*>(dense.view().data), byte_size(dense.type()).value());
  }
  return text;
} catch (const IndexError& error) {
  return error.what();
}

TEST_P(Fuzz, RandomGraphsPrintAndParseBack) {
  for_each_graph(GetParam(), [](const graph::Graph& graph, const std::vector<Ints>& sizes) {
    const std::string text = graph::print(graph);
    SCOPED_TRACE(graph::print(graph, 8));
    const graph::Graph parsed = graph::parse(text);
    EXPECT_EQ(graph::print(parsed), text);
    for (const Ints& values : sizes) EXPECT_EQ(outcome(parsed, values), outcome(graph, values));
  });
}

TEST_P(Fuzz, RandomGraphsExpandFromTheirCompactForm) {
  for_each_graph(GetParam(), [](const graph::Graph& graph, const std::vector<Ints>& /*sizes*/) {
    const graph::Graph with_inputs_first = graph::clone(graph);
    const graph::Graph expanded = graph::CompactGraph(with_inputs_first).expanded();
    graph::verify(expanded);
    EXPECT_EQ(graph::print(expanded), graph::print(with_inputs_first));
    EXPECT_EQ(expanded.sizes(), with_inputs_first.sizes());
  });
}

INSTANTIATE_TEST_SUITE_P(, Fuzz, testing::Range(0, kShards));

}  // namespace
}  // namespace afterglow::test

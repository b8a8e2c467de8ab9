// Compiled files.
#include <unistd.h>

#include <fstream>

#include "driver/ahead.h"
#include "graph/copy.h"
#include "image/file.h"
#include "random_graph.h"
#include "support.h"

namespace afterglow::test {
namespace {

std::string compiled_file(const graph::Graph& graph, const std::vector<std::string>& targets) {
  const storage::Model model{
      .functions = {{"forward", {std::make_shared<const graph::Graph>(graph::clone(graph))}}}};
  std::string bytes;
  driver::write_compiled(model, driver::targets_named(targets), {},
                         [&](std::span<const std::byte> part) {
                           bytes.append(reinterpret_cast<const char*>(part.data()), part.size());
                         });
  return bytes;
}

/// The module outlives its file.
runtime::Compiled load(const std::string& bytes) {
  const std::string path = fmt::format("{}/image-{}.agx", testing::TempDir(), getpid());
  std::ofstream(path, std::ios::binary) << bytes;
  const std::shared_ptr<void> remover(nullptr, [&](void* /*unused*/) { unlink(path.c_str()); });
  return image::load_file(path, {&runtime::own_threads(), 2}).functions.at(0).variants.at(0);
}

TEST(FuzzCompiledFiles, GiveTheBitsOfTheirGraphs) {
  for (int seed = 0; seed < fuzz_count(24) && !HasFailure(); ++seed) {
    Random random(seed);
    const graph::Graph graph = random_graph(random);
    SCOPED_TRACE(graph::print(graph, 8));
    const std::string target = random.among(targets());
    const runtime::Compiled direct = compile(graph::print(graph), target);
    const runtime::Compiled mapped = load(compiled_file(graph, {target}));
    for (const Ints& sizes : {Ints(graph.sizes().size(), 0), Ints(graph.sizes().size(), 1),
                              random_sizes(graph, random)}) {
      const std::vector<Array> inputs = random_inputs(graph, sizes);
      try {
        const std::vector<Array> expected = run(*direct.executable, inputs);
        expect_same(run(*mapped.executable, inputs), expected);
      } catch (const IndexError& error) {
        EXPECT_THAT([&] { run(*mapped.executable, inputs); }, fails_with<IndexError>(error.what()));
        EXPECT_THROW(run(*direct.executable, inputs), IndexError);
      }
    }
  }
}

graph::Graph layer() {
  const auto constant = [](graph::Graph& graph, const TensorType& type) {
    return graph.add_constant(Random(1).array(type.dtype, to_ints(type.shape)));
  };
  return graph::parse(R"(
    size n in [0, 100]
    %x = input : f32[n, 64]
    %w = constant [...] : f32[64, 64]
    %y = matmul %x, %w
    return %y)",
                      {.constant = constant});
}

TEST(CompiledFile, TakesTheBestTargetThatRunsHere) {
  std::vector<std::string> all;
  std::vector<std::string> foreign;
  for (const Target& target : all_targets()) {
    all.emplace(all.begin(), target.name);
    if (target.architecture != platform::kHostArchitecture) foreign.emplace_back(target.name);
  }
  EXPECT_EQ(load(compiled_file(layer(), all)).report.target, host_target().name);
  EXPECT_THAT([&] { load(compiled_file(layer(), {foreign[0]})); },
              fails_with<CpuError>(fmt::format("'{}' needs", foreign[0])));
}

TEST(CompiledFile, DamageAnywhereIsRefused) {
  constexpr size_t kFirstWeight = 4096;
  const std::string whole = compiled_file(layer(), {std::string(host_target().name)});
  for (size_t at = 0; at < whole.size(); ++at) {
    const bool is_at_an_end = at < 16 || at + 32 > whole.size();
    if (!is_at_an_end && (at < kFirstWeight || at % 97 != 0)) continue;
    std::string damaged = whole;
    damaged[at] ^= 4;
    EXPECT_THROW(load(damaged), FormatError) << "byte " << at;
    EXPECT_THROW(load(whole.substr(0, at)), FormatError) << "the first " << at;
  }
  EXPECT_THROW(load(whole + "x"), FormatError);
}

}  // namespace
}  // namespace afterglow::test

// What gets fused, where values are placed, and what the inner loops look like.
#include "schedule/schedule.h"

#include <algorithm>

#include "codegen/codegen.h"
#include "compiler/backends.h"
#include "graph/builders.h"
#include "schedule/memory.h"
#include "support.h"

namespace afterglow::test {
namespace {

using testing::ElementsAre;

struct Scheduled {
  explicit Scheduled(const std::string& text, const Target& target = find_target("avx512"))
      : graph(graph::parse(text)) {
    compiler::optimize(graph, {});
    compiler::specialize(graph, target, {});
    schedule::Scheduled scheduled = schedule::make_schedule(graph, target);
    steps = std::move(scheduled.kernels);
    program = std::move(scheduled.program);
  }

  std::vector<std::string> kinds() const {
    std::vector<std::string> result(steps.size());
    std::ranges::transform(steps, result.begin(), &kernels::Generated::kind);
    return result;
  }

  graph::Graph graph;
  std::vector<schedule::Scheduled::Kernel> steps;
  runtime::Program program;
};

constexpr const char* kDenseLayer = R"(
  %x = input : f32[60, 256]
  %w = input : f32[256, 128]
  %bias = input : f32[1, 128]
  %p = matmul %x, %w
  %a = add %p, %bias
  %b = tanh %a
  %c = mul %a, %b
  %heads = reshape %c shape=[60, 2, 64]
  %y = transpose %heads axes=[1, 0, 2]
  return %y)";

TEST(Fusion, AnEpilogueAndALayoutChangeJoinTheProduct) {
  EXPECT_THAT(Scheduled(kDenseLayer).kinds(), ElementsAre("copy", "matmul"));
}

TEST(Fusion, AProducerJoinsAReductionUnlessItIsNeededTwice) {
  const std::string prefix = "%x = input : f32[4, 99]\n%e = exp %x\n%s = reduce_sum %e axes=[1]\n";
  EXPECT_THAT(Scheduled(prefix + "%y = log %s\nreturn %y").kinds(), ElementsAre("reduce_sum"));
  EXPECT_THAT(Scheduled(prefix + "%y = div %e, %s\nreturn %y").kinds(),
              ElementsAre("elementwise", "reduce_sum", "elementwise"));
}

TEST(Fusion, ADifferenceFromTheMeanIsNotStored) {
  const std::string text = R"(
    %x = input : f32[4, 99]
    %total = reduce_sum %x axes=[1]
    %d = sub %x, %total
    %squares = mul %d, %d
    %spread = reduce_sum %squares axes=[1]
    %y = div %d, %spread
    return %y)";
  EXPECT_THAT(Scheduled(text).kinds(), ElementsAre("reduce_sum", "reduce_sum", "elementwise"));
  expect_compiled_matches(text);
}

std::string chain(int length, std::string_view op) {
  std::string text = "%0 = input : f32[4, 1000]\n";
  for (int i = 1; i <= length; ++i) text += fmt::format("%{} = {} %{}\n", i, op, i - 1);
  return text + fmt::format("return %{}", length);
}

TEST(Fusion, AVeryLongChainIsCut) {
  EXPECT_GT(Scheduled(chain(1000, "neg")).steps.size(), 5);
  expect_compiled_matches(chain(1000, "neg"));
}

TEST(Placement, PartsAreWrittenStraightIntoTheirConcatenation) {
  const std::string text = R"(
    %x = input : f32[60, 64]
    %a = softmax %x
    %t = tanh %x
    %b = softmax %t
    %y = concat %a, %b axes=[0]
    return %y)";
  EXPECT_THAT(Scheduled(text).kinds(), testing::Not(testing::Contains("concat")));
  expect_compiled_matches(text);
}

TEST(Placement, AnUpdateOfTheStateTouchesOnlyItsPart) {
  graph::Graph graph;
  const graph::Value row = graph.add_input("row", {DType::F32, {1, 64}});
  const graph::Value cache = graph.add_input("cache", {DType::F32, {8192, 64}});
  graph.add_output(graph::update(cache, 0, 7, tanh(row)));
  graph.set_writes({.inputs = {1}, .state = {1}});
  const Scheduled scheduled(graph::print(graph));
  EXPECT_THAT(scheduled.kinds(), testing::Not(testing::Contains("copy")));
  EXPECT_LT(scheduled.program.arenas[0].bytes.value(), 1024);
}

TEST(Memory, AChainNeedsTwoBuffers) {
  const Scheduled scheduled(chain(9, "softmax"));
  EXPECT_EQ(scheduled.program.arenas[0].bytes, Expr(2) * 4 * 1000 * 4);
}

TEST(Memory, BuffersThatAreAliveTogetherLieApart) {
  Random random(0);
  std::vector<schedule::Lifetime> lives;
  for (size_t now = 0; now < 150; ++now)
    lives.push_back(
        {random.between(1, 9) * 64, now, now + random.between(1, random.one_in(3) ? 100 : 1)});
  const schedule::MemoryPlan plan = schedule::plan_memory(lives);
  const auto start = [&](size_t i) { return plan.offsets[i].value(); };
  const auto end = [&](size_t i) { return start(i) + lives[i].bytes.value(); };
  for (size_t i = 0; i < lives.size(); ++i) {
    for (size_t j = i + 1; j <= lives[i].last_step && j < lives.size(); ++j)
      EXPECT_TRUE(end(i) <= start(j) || end(j) <= start(i)) << i << " and " << j;
  }
}

TEST(Memory, TheArenaIsLittleMoreThanWhatIsAliveAtOnce) {
  constexpr size_t kSteps = 300;
  Random random(0);
  std::vector<schedule::Lifetime> lives;
  std::vector<int64_t> alive(2 * kSteps);
  for (size_t now = 0; now < kSteps; ++now) {
    lives.push_back({random.between(1, 9) * 64, now, now + random.between(1, 4)});
    for (size_t step = now; step <= lives.back().last_step; ++step)
      alive[step] += lives.back().bytes.value();
  }
  EXPECT_LE(schedule::plan_memory(lives).arena_bytes.value(), std::ranges::max(alive) * 5 / 4);
}

// Cubic planning would take hours.
TEST(Memory, ManyBuffersMayBeAliveAtOnce) {
  constexpr size_t kBuffers = 10'000;
  std::vector<schedule::Lifetime> lives;
  while (lives.size() < kBuffers) lives.push_back({64, lives.size(), kBuffers});
  EXPECT_EQ(schedule::plan_memory(lives).arena_bytes, Expr(kBuffers) * 64);
}

TEST(Compiler, IdenticalKernelsAreCompiledOnce) {
  const compiler::Report report = compile(chain(9, "softmax")).report;
  EXPECT_EQ(report.kernels.size(), 9);
  EXPECT_EQ(report.distinct_kernels, 1);
}

int64_t occurrences(std::string_view text, std::string_view word) {
  int64_t count = 0;
  for (size_t at = text.find(word); at != std::string_view::npos; at = text.find(word, at + 1))
    ++count;
  return count;
}

/// The first innermost loop, from LLVM's comment on it to its backward jump.
std::string inner_loop(const std::string& assembly) {
  const size_t start = assembly.find("Inner Loop Header");
  return assembly.substr(start, assembly.find("\tj", start) - start);
}

TEST(Code, TheInnerLoopOfAProductIsVectorArithmeticWithoutSpills) {
  const std::map<std::string_view, std::tuple<std::string, std::string, int>> expected = {
      {"avx512", {"vfmadd", "%zmm", 24}},
      {"avx2", {"vfmadd", "%ymm", 12}},
      {"baseline", {"mulps", "%xmm", 10}}};
  for (const auto& [name, wanted] : expected) {
    const Target& target = find_target(name);
    const auto& [instruction, registers, count] = wanted;
    const std::string loop =
        inner_loop(codegen::assembly(Scheduled(kDenseLayer, target).steps.back().kernel, target));
    SCOPED_TRACE(loop);
    EXPECT_GE(occurrences(loop, instruction), count);
    EXPECT_GT(occurrences(loop, registers), count);
    EXPECT_EQ(occurrences(loop, "%rsp"), 0);
  }
}

/// The straight run of instructions that has `instruction` most often.
std::string busiest_block(std::string_view assembly, std::string_view instruction) {
  std::string_view best;
  for (size_t start = 0; start < assembly.size();) {
    const size_t end = std::min(assembly.find(":\n", start), assembly.find(": ", start));
    const std::string_view block = assembly.substr(start, end - start);
    if (occurrences(block, instruction) > occurrences(best, instruction)) best = block;
    start += block.size() + 1;
  }
  return std::string(best.substr(0, std::min(best.find("\tj"), best.find("\tb."))));
}

TEST(Code, NarrowProductsUseDotInstructionsWithoutSpills) {
  using Row = std::tuple<const char*, const char*, const char*, const char*, int>;
  for (const auto& [name, left, sums, instruction, count] :
       {Row{"avx512_bf16", "bf16", "f32", "vdpbf16ps", 24},
        {"avx512_vnni", "u8", "i32", "vpdpbusd", 24},
        {"avx512", "u8", "i32", "vpmaddwd", 24},
        {"avx2_vnni", "u8", "i32", "{vex}\tvpdpbusd", 12},
        {"avx2", "u8", "i32", "vpmaddwd", 12},
        {"avx512", "u8", "i32", "vpmaddubsw", 20},
        {"avx2", "u8", "i32", "vpmaddubsw", 8},
        {"baseline", "u8", "i32", "pmaddwd", 10},
        {"neon", "u8", "i32", "sdot", 24},
        {"neon", "f16", "f32", "fmla", 24}}) {
    const Target& target = find_target(name);
    const bool can_saturate = std::string_view(instruction) == "vpmaddubsw";
    const std::string text =
        fmt::format(R"(
      %x = input : {0}[60, 256]
      %w = input : {1}[256, 128]
      %a = convert %x dtype={2}
      %b = convert %w dtype={2}
      %y = matmul %a, %b pair_limit={3}
      return %y)",
                    left, left[0] == 'u' ? "i8" : left, sums, can_saturate ? 128 : 129);
    const std::string assembly =
        codegen::assembly(Scheduled(text, target).steps.back().kernel, target);
    const std::string loop = busiest_block(assembly, instruction);
    SCOPED_TRACE(name + loop);
    EXPECT_GE(occurrences(loop, instruction), count);
    EXPECT_EQ(occurrences(loop, "Spill") + occurrences(loop, "Reload"), 0);
    EXPECT_EQ(occurrences(assembly, "pmaddubsw") > 0, can_saturate);
  }
}

TEST(Code, BlockProductsUseDotInstructionsWithoutSpillsBetweenThem) {
  for (const auto& [name, instruction] : {std::pair{"avx512_vnni", "vpdpbusd"},
                                          {"avx2_vnni", "{vex}\tvpdpbusd"},
                                          {"avx512", "vpmaddubsw"},
                                          {"avx2", "vpmaddubsw"}}) {
    for (const int bits : {4, 8}) {
      const Target& target = find_target(name);
      const std::string text = fmt::format(R"(
        %x = input : f32[120, 256]
        %levels = input : u8[8, {}, 64]
        %scales = input : bf16[8, 8, 16]
        %blocks = quantize_blocks %x
        %y = block_matmul %blocks, %levels, %scales columns=128
        return %y)",
                                           8 * bits);
      const std::string loop = busiest_block(
          codegen::assembly(Scheduled(text, target).steps.back().kernel, target), instruction);
      SCOPED_TRACE(name + loop);
      ASSERT_GE(occurrences(loop, instruction), 32);
      // The float sums are touched only after a block's steps, so they may wait in memory.
      const size_t first = loop.find(instruction);
      EXPECT_EQ(occurrences(loop.substr(first, loop.rfind(instruction) - first), "Spill"), 0);
    }
  }
}

TEST(Code, VectorMathCallsNoLibrary) {
  for (const Target& target : all_targets()) {
    const auto calls = [&](std::string_view fn) {
      const std::string code =
          codegen::assembly(Scheduled(chain(1, fn), target).steps[0].kernel, target);
      return occurrences(code, target.architecture == Architecture::Arm ? "\tbl" : "\tcall");
    };
    SCOPED_TRACE(target.name);
    EXPECT_GT(calls("sin"), 0);  // so a call would be noticed
    for (const char* fn : {"exp", "log", "tanh", "erf"}) EXPECT_EQ(calls(fn), 0) << fn;
  }
}

TEST(Code, AFormulaOfSizesIsWorkedOutOnce) {
  graph::Graph graph;
  const Expr n = graph.add_size("n", {2, 1000});
  const Expr part = truncate(Real(Fn::Log2, {Real(n)}));
  const graph::Value x = graph.add_input("x", {DType::F32, {n, n}});
  graph.add_output(-slice(slice(x, 0, 0, part), 1, part, part));
  const Target& target = find_target("avx2");
  const std::string code =
      codegen::assembly(Scheduled(graph::print(graph), target).steps[0].kernel, target);
  EXPECT_EQ(occurrences(code, "log2"), 1);
  EXPECT_LT(code.find("log2"), code.find("Loop Header"));
}

TEST(Loops, TheVerifierRefusesAValueOutOfScope) {
  loops::Kernel kernel = Scheduled(chain(1, "neg")).steps[0].kernel;
  EXPECT_THAT(loops::print(kernel), testing::HasSubstr("f32x16 = neg"));
  kernel.body.erase(kernel.body.begin());
  EXPECT_THAT([&] { loops::verify(kernel); }, fails_with<InternalError>("in scope"));
}

}  // namespace
}  // namespace afterglow::test

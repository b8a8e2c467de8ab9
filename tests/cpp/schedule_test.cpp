// What gets fused, where values are placed, and what the inner loops look like.
#include "schedule/schedule.h"

#include <algorithm>

#include "codegen/codegen.h"
#include "compiler/backends.h"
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
    steps = schedule::make_steps(graph, target);
  }

  std::vector<std::string> kinds() const {
    std::vector<std::string> result(steps.size());
    std::ranges::transform(steps, result.begin(), &schedule::Step::kind);
    return result;
  }

  graph::Graph graph;
  std::vector<schedule::Step> steps;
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

std::string chain(int length, std::string_view op) {
  std::string text = "%0 = input : f32[4, 1000]\n";
  for (int i = 1; i <= length; ++i) text += fmt::format("%{} = {} %{}\n", i, op, i - 1);
  return text + fmt::format("return %{}", length);
}

TEST(Fusion, AVeryLongChainIsCut) {
  EXPECT_GT(Scheduled(chain(1000, "neg")).steps.size(), 5);
  expect_compiled_matches(chain(1000, "neg"));
}

TEST(Memory, AChainNeedsTwoBuffers) {
  const Scheduled scheduled(chain(9, "softmax"));
  EXPECT_EQ(schedule::plan_memory(scheduled.steps).arena_bytes, Expr(2) * 4 * 1000 * 4);
}

/// Steps whose results have these lengths, in lines of 64 bytes, and read these earlier ones.
struct Lifetimes {
  void add(int64_t lines, const std::vector<size_t>& reads) {
    schedule::Step step{{.result = graph.add_input("", {DType::U8, {lines * 64}})}};
    for (const size_t read : reads) step.reads.push_back(steps[read].result);
    steps.push_back(std::move(step));
  }

  graph::Graph graph;
  std::vector<schedule::Step> steps;
};

TEST(Memory, ValuesThatAreAliveTogetherLieApart) {
  Random random(0);
  Lifetimes model;
  model.add(1, {});
  std::vector<size_t> last_read{0};
  for (int64_t now = 1; now < 150; ++now) {
    const size_t read = random.between(random.one_in(3) ? 0 : now - 1, now - 1);
    model.add(random.between(1, 9), {read});
    last_read[read] = last_read.emplace_back(now);
  }
  const schedule::MemoryPlan plan = schedule::plan_memory(model.steps);
  const auto start = [&](size_t i) { return plan.offsets.at(model.steps[i].result).value(); };
  const auto end = [&](size_t i) { return start(i) + model.steps[i].result.size(0).value(); };
  for (size_t i = 0; i < last_read.size(); ++i) {
    for (size_t j = i + 1; j <= last_read[i]; ++j)
      EXPECT_TRUE(end(i) <= start(j) || end(j) <= start(i)) << i << " and " << j;
  }
}

// Cubic planning would take hours.
TEST(Memory, ManyValuesMayBeAliveAtOnce) {
  constexpr size_t kValues = 10'000;
  Lifetimes model;
  std::vector<size_t> all;
  while (all.size() < kValues) {
    all.push_back(all.size());
    model.add(1, {});
  }
  model.add(1, all);
  EXPECT_EQ(schedule::plan_memory(model.steps).arena_bytes, Expr(kValues + 1) * 64);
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

TEST(Loops, TheVerifierRefusesAValueOutOfScope) {
  loops::Kernel kernel = Scheduled(chain(1, "neg")).steps[0].kernel;
  EXPECT_THAT(loops::print(kernel), testing::HasSubstr("f32x16 = neg"));
  kernel.body.erase(kernel.body.begin());
  EXPECT_THAT([&] { loops::verify(kernel); }, fails_with<InternalError>("in scope"));
}

}  // namespace
}  // namespace afterglow::test

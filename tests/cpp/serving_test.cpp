// Saved models through the C API, also from many threads.
#include <afterglow/afterglow.h>

#include <filesystem>
#include <latch>
#include <thread>

#include "graph/builders.h"
#include "graph/control_flow.h"
#include "storage/model.h"
#include "support.h"

namespace afterglow::test {
namespace {

using testing::HasSubstr;

std::vector<std::byte> saved(const storage::Model& model) {
  std::vector<std::byte> bytes;
  storage::write_model(model, [&](std::span<const std::byte> part) {
    bytes.insert(bytes.end(), part.begin(), part.end());
  });
  return bytes;
}

storage::Model model_of(const std::string& text) {
  const auto constant = [](graph::Graph& graph, const TensorType& type) {
    return graph.add_constant(Random(1).array(type.dtype, to_ints(type.shape)));
  };
  return {.functions = {{"forward",
                         {std::make_shared<const graph::Graph>(
                             graph::parse(text, {.constant = constant}))}}}};
}

std::shared_ptr<afterglow_model> load(const storage::Model& stored) {
  const std::vector<std::byte> bytes = saved(stored);
  afterglow_model* model = nullptr;
  EXPECT_EQ(afterglow_load_memory(bytes.data(), bytes.size(), 3, &model), AFTERGLOW_OK)
      << afterglow_last_error();
  return {model, afterglow_free};
}

constexpr const char* kLookup = R"(
  size n in [1, 1000]
  %ids = input : i64[n]
  %table = constant [...] : f32[50, 128]
  %w = constant [...] : f32[128, 96]
  %rows = gather %table, %ids
  %p = matmul %rows, %w
  %y = softmax %p
  return %y)";

struct Lookup {
  explicit Lookup(int64_t count) : ids(count, count % 50), shape{count, 96}, result(count * 96) {}

  afterglow_status run(const afterglow_model* model) {
    const afterglow_tensor input{AFTERGLOW_INT64, 1, shape.data(), ids.data()};
    const afterglow_tensor output{AFTERGLOW_FLOAT32, 2, shape.data(), result.data()};
    return afterglow_run(model, &input, 1, &output, 1);
  }

  Ints ids;
  Ints shape;
  std::vector<float> result;
};

TEST(CApi, DescribesAModelAndReportsEachKindOfError) {
  const auto model = load(model_of(kLookup));
  EXPECT_STREQ(afterglow_input(model.get(), 0)->name, "ids");
  EXPECT_EQ(afterglow_input(model.get(), 1), nullptr);
  const afterglow_tensor_info& output = *afterglow_output(model.get(), 0);
  EXPECT_EQ(Ints(output.shape, output.shape + output.rank), (Ints{-1, 96}));

  const auto expect_error = [](afterglow_status status, afterglow_status expected,
                               const char* message) {
    EXPECT_EQ(status, expected);
    EXPECT_THAT(afterglow_last_error(), HasSubstr(message));
  };
  Lookup call(4);
  expect_error(call.run(nullptr), AFTERGLOW_ARGUMENT_ERROR, "null");
  expect_error(Lookup(1001).run(model.get()), AFTERGLOW_ARGUMENT_ERROR, "from 1 to 1000");
  call.ids[2] = 50;
  expect_error(call.run(model.get()), AFTERGLOW_INDEX_ERROR, "out of range");
  call.shape[1] = 95;
  expect_error(call.run(model.get()), AFTERGLOW_ARGUMENT_ERROR,
               "output 0: expected float32 [4, 96]");
  afterglow_model* none = model.get();
  expect_error(afterglow_load("/no/such/file", 0, &none), AFTERGLOW_FILE_ERROR, "/no/such/file");
  expect_error(afterglow_load_memory("text", 4, 0, &none), AFTERGLOW_FORMAT_ERROR,
               "not an Afterglow");
  EXPECT_EQ(none, nullptr);
}

/// `add` adds its argument to a total. `first` returns as many of the total's elements as it is
/// told.
storage::Model totals() {
  storage::Model model = model_of(R"(
    writes [1]
    state [1]
    %x = input : f32[4]
    %total = input : f32[4]
    %sum = add %total, %x
    return %sum)");
  model.functions[0].name = "add";
  graph::Graph graph;
  const graph::Value count = graph.add_input("count", {DType::I64, {}});
  const graph::Value total = graph.add_input("total", {DType::F32, {4}});
  graph.add_output(graph::slice(total, 0, 0, graph::bind_count(count, "n", 4)));
  model.functions.push_back({"first", {std::make_shared<const graph::Graph>(std::move(graph))}});
  for (storage::Function& function : model.functions) function.state = {0};
  model.state = {{"total", Array::from(DType::F32, {4}, std::vector<double>{1, 2, 3, 4})}};
  return model;
}

TEST(CApi, FunctionsShareAStateAndOutputsTakeTheirSizeFromTheData) {
  const auto model = load(totals());
  ASSERT_EQ(afterglow_function_count(model.get()), 2);
  EXPECT_STREQ(afterglow_function_name(model.get(), 1), "first");
  EXPECT_EQ(afterglow_function(model.get(), "last"), nullptr);
  const afterglow_model* reader = afterglow_function(model.get(), "first");

  using Floats = std::vector<float>;
  const auto allocate = [](void* context, size_t, const afterglow_tensor_info* output) -> void* {
    static_cast<Floats*>(context)->resize(output->shape[0]);
    return static_cast<Floats*>(context)->data();
  };
  const auto first = [&](afterglow_state* state, int64_t count,
                         afterglow_status expected = AFTERGLOW_OK) {
    Floats result;
    const afterglow_tensor input{AFTERGLOW_INT64, 0, nullptr, &count};
    EXPECT_EQ(afterglow_call(reader, state, &input, 1, allocate, &result), expected)
        << afterglow_last_error();
    return result;
  };
  afterglow_state* state = nullptr;
  afterglow_state* copy = nullptr;
  ASSERT_EQ(afterglow_state_create(model.get(), &state), AFTERGLOW_OK);
  Floats ones(4, 1);
  const int64_t length = 4;
  const afterglow_tensor x{AFTERGLOW_FLOAT32, 1, &length, ones.data()};
  EXPECT_EQ(afterglow_call(model.get(), state, &x, 1, allocate, nullptr), AFTERGLOW_OK);
  ASSERT_EQ(afterglow_state_copy(state, &copy), AFTERGLOW_OK);
  EXPECT_EQ(afterglow_state_reset(state), AFTERGLOW_OK);

  EXPECT_EQ(first(copy, 3), (Floats{2, 3, 4}));
  EXPECT_EQ(first(state, 2), (Floats{1, 2}));
  EXPECT_EQ(first(nullptr, 4), (Floats{1, 2, 3, 4}));
  EXPECT_EQ(first(state, 0), Floats());
  first(state, 5, AFTERGLOW_ARGUMENT_ERROR);
  afterglow_state_free(state);
  afterglow_state_free(copy);
}

TEST(CApi, TheCallersThreadsDoAllTheWork) {
  const auto threads_alive = [] {
    return std::ranges::distance(std::filesystem::directory_iterator("/proc/self/task"));
  };
  const auto run = [](void* calls, int count, void (*work)(void*), void* job) {
    ++*static_cast<int*>(calls);
    EXPECT_EQ(count, 3);
    const std::jthread helper(work, job);
    work(job);
  };
  std::jthread([] {}).join();  // a sanitizer starts its own with the first
  const auto before = threads_alive();
  int calls = 0;
  const afterglow_thread_pool pool{3, run, &calls};
  const std::vector<std::byte> bytes = saved(model_of(kLookup));
  afterglow_model* model = nullptr;
  ASSERT_EQ(afterglow_load_memory_with_pool(bytes.data(), bytes.size(), &pool, &model),
            AFTERGLOW_OK);
  calls = 0;
  Lookup hooked(900);
  EXPECT_EQ(hooked.run(model), AFTERGLOW_OK);
  afterglow_free(model);
  EXPECT_EQ(calls, 1);
  EXPECT_LE(threads_alive(), before + 1);  // the helper may still be ending

  Lookup usual(900);
  EXPECT_EQ(usual.run(load(model_of(kLookup)).get()), AFTERGLOW_OK);
  EXPECT_EQ(hooked.result, usual.result);
}

TEST(CApi, APoolMayRunAnotherCallWhileItWaits) {
  static constexpr int64_t kLength = 1 << 18;
  struct Job {
    afterglow_model* model = nullptr;
    std::vector<float> inner = std::vector<float>(kLength, 500);
    bool steals = false;

    void add_one(std::vector<float>& x) const {
      const afterglow_tensor input{AFTERGLOW_FLOAT32, 1, &kLength, x.data()};
      EXPECT_EQ(afterglow_run(model, &input, 1, nullptr, 0), AFTERGLOW_OK);
    }
  } job;
  const auto run = [](void* context, int /*count*/, void (*work)(void*), void* shared) {
    work(shared);
    if (auto& own = *static_cast<Job*>(context); std::exchange(own.steals, false))
      own.add_one(own.inner);
  };
  const afterglow_thread_pool pool{2, run, &job};
  const std::vector<std::byte> bytes = saved(model_of(fmt::format(
      "writes [0]\n%x = input : f32[{}]\n%one = constant [1] : f32[]\n%y = add %x, %one\nreturn %y",
      kLength)));
  ASSERT_EQ(afterglow_load_memory_with_pool(bytes.data(), bytes.size(), &pool, &job.model),
            AFTERGLOW_OK);
  std::vector<float> outer(kLength, 10);
  job.steals = true;
  job.add_one(outer);
  afterglow_free(job.model);
  EXPECT_EQ(std::ranges::count(outer, 11), kLength);
  EXPECT_EQ(std::ranges::count(job.inner, 501), kLength);
}

void in_32_threads(const std::function<void(int)>& work) {
  constexpr int kThreads = 32;
  std::latch start(kThreads);
  std::vector<std::jthread> threads;
  for (int i = 0; i < kThreads; ++i) {
    threads.emplace_back([&, i] {
      start.arrive_and_wait();
      work(i);
    });
  }
}

TEST(Threads, RacingCallsGiveTheAnswersOfSerialOnes) {
  const auto model = load(model_of(kLookup));
  std::vector<Lookup> calls;
  for (int i = 0; i < 32; ++i) calls.emplace_back(1 + (i * 20));
  in_32_threads([&](int i) {
    for (int turn = 0; turn < 5; ++turn) EXPECT_EQ(calls[i].run(model.get()), AFTERGLOW_OK);
  });
  for (const Lookup& raced : calls) {
    Lookup serial(raced.shape[0]);
    ASSERT_EQ(serial.run(model.get()), AFTERGLOW_OK);
    EXPECT_EQ(serial.result, raced.result);
  }
}

TEST(Threads, CallsTakeTurnsAtState) {
  storage::Model counter = model_of(R"(
    writes [0]
    state [0]
    %count = input : i64[]
    %one = constant [1] : i64[]
    %next = add %count, %one
    return %next, %next)");
  counter.functions[0].state = {0};
  counter.state = {{"count", Array::scalar(DType::I64, 0)}};
  const auto model = load(counter);
  Ints seen(32);
  in_32_threads([&](int i) {
    const afterglow_tensor output{AFTERGLOW_INT64, 0, nullptr, &seen[i]};
    EXPECT_EQ(afterglow_run(model.get(), nullptr, 0, &output, 1), AFTERGLOW_OK);
  });
  EXPECT_THAT(seen, testing::UnorderedElementsAreArray(axis_range(1, 33)));
}

}  // namespace
}  // namespace afterglow::test

// A batched graph against the original, row by row.
#include "graph/batching.h"

#include "graph/verify.h"
#include "interpreter/interpreter.h"
#include "support.h"

namespace afterglow::test {
namespace {

using namespace graph;

Array row_of(const Array& x, int64_t row) {
  const Ints origin(x.shape().size());
  return x.sliced(replaced(origin, 0, row), Ints(origin.size(), 1), replaced(x.shape(), 0, 1))
      .reshaped(trimmed(x.shape(), 1, 0));
}

Array integers(const Ints& numbers) {
  return Array::from(DType::I64, {std::ssize(numbers)}, numbers);
}

TEST(Batching, EachRowGetsItsOwnResults) {
  const Graph single = parse(R"(
    %x = input : f32[2, 3]
    %s = input : f32[]
    %w = input : f32[3, 3]
    %zero = constant [0] : f32[]
    %scaled = mul %w, %s
    %product = matmul %x, %w
    %mixed = matmul %product, %scaled
    %turned = transpose %mixed axes=[1, 0]
    %joined = concat %turned, %w axes=[1]
    %part = slice %joined shape=[3, 2] starts=[0, 1] steps=[1, 2]
    %padded = pad %part, %zero shape=[3, 3] starts=[0, 1]
    %order = argsort %x
    %shared_rows = gather %w, %order
    %own_rows = gather %padded, %order
    %added = scatter_add %w, %own_rows, %order
    %updated = update %w, %x shape=[2, 3] starts=[1, 0] steps=[1, 1]
    %total = reduce_sum %shared_rows axes=[0, 2]
    %weights = softmax %added
    %attended = attention %x, %w, %updated, %zero, %zero
    %same = exp %w
    return %total, %weights, %attended, %same)");
  const Graph many = batched(single, {4, {0, 1}});
  verify(many);
  const std::vector<Array> inputs = random_inputs(many);
  const std::vector<Array> results = interpreter::run(many, inputs);
  for (int64_t row = 0; row < 4; ++row) {
    std::vector<Array> own;
    for (const Array& result : results) own.push_back(row_of(result, row));
    expect_close(own, interpreter::run(single, std::vector{row_of(inputs[0], row),
                                                           row_of(inputs[1], row), inputs[2]}));
  }
}

TEST(Batching, AllRowsWriteBeforeTheWantedOnesRead) {
  Graph single = parse(R"(
    %cache = input : i64[4]
    %slot = input : i64[]
    %value = input : i64[]
    %written = scatter %cache, %value, %slot
    %total = reduce_sum %written axes=[0]
    %y = mul %total, %value
    return %written, %y)");
  single.set_writes({.inputs = {0}});
  const Graph many = batched(single, {3, {1, 2}, 2});
  expect_close(interpreter::run(many, std::vector{integers({1, 1, 1, 1}), integers({3, 0, 1}),
                                                  integers({2, 3, 4}), integers({2, 0})}),
               {integers({3, 4, 1, 2}), integers({40, 20}).reshaped({2, 1})});
}

TEST(Batching, NamesWhatItCannotDo) {
  const Graph single = parse(R"(
    %x = input : f32[1, 4, 2]
    %y = max_pool %x shape=[2] starts=[0] steps=[2] dilations=[1] window=[2]
    return %y)");
  EXPECT_THAT([&] { batched(single, {2, {0}}); }, fails_with<UnsupportedError>("max_pool"));
}

}  // namespace
}  // namespace afterglow::test

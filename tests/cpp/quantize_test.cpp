// Products of narrow operands, with random and awkward sizes, against the interpreter.
#include <cstdlib>

#include "compiler/backends.h"
#include "graph/builders.h"
#include "graph/copy.h"
#include "interpreter/interpreter.h"
#include "quantize/quantizers.h"
#include "support.h"

namespace afterglow::test {
namespace {

using namespace graph;

/// Integers take their whole range.
Array filled(Random& random, DType dtype, const Ints& shape) {
  if (is_float(dtype)) return random.array(dtype, shape);
  Ints values(numel(to_shape(shape)).value());
  for (int64_t& value : values)
    value = random.between(Scalar::lowest(dtype).to_int(), Scalar::highest(dtype).to_int());
  return Array::from(dtype, shape, values);
}

class RandomProduct {
 public:
  explicit RandomProduct(uint64_t seed) : random_(seed) {
    using Pair = std::pair<DType, DType>;
    std::tie(left_, right_) = random_.among<Pair>({{DType::U8, DType::I8},
                                                   {DType::U8, DType::I8},
                                                   {DType::I8, DType::I8},
                                                   {DType::U8, DType::U8},
                                                   {DType::BF16, DType::BF16},
                                                   {DType::F16, DType::F16},
                                                   {DType::F32, DType::I8},
                                                   {DType::F32, DType::BF16}});
    graph.add_output(random_.one_in(2) ? convolution() : linear());
  }

  Graph graph;
  Ints sizes;
  std::vector<Array> inputs;

 private:
  Expr maybe_symbolic(int64_t size) {
    if (!random_.one_in(4)) return size;
    sizes.push_back(size);
    return graph.add_size(fmt::format("n{}", sizes.size()), {1, 400});
  }

  Value widened(Value x, bool has_zero) {
    if (is_float(left_)) return convert(x, DType::F32);
    const Value wide = convert(x, DType::I32);
    return has_zero ? wide - filled(random_, x.dtype(), {}).item() : wide;
  }

  Value input(const Shape& shape) {
    inputs.push_back(filled(random_, left_, Sizes{graph.sizes(), sizes}(shape)));
    return widened(graph.add_input("x", {left_, shape}), !random_.one_in(3));
  }

  Value weight(const Ints& shape) {
    return widened(graph.add_constant(filled(random_, right_, shape)), random_.one_in(5));
  }

  /// With the weight quantized again, as the precision pass does it.
  Value maybe_in_pairs(Value product) {
    const std::optional<quantize::Levels> x = quantize::as_levels(product.operand(0));
    if (!is_byte(left_) || !x || random_.one_in(2)) return product;
    const Value in_float = with_operands(product, {convert(product.operand(0), DType::F32),
                                                   convert(product.operand(1), DType::F32)});
    quantize::Levels weight = quantize::quantize_weight_in_pairs(in_float);
    weight.scale = {};
    return quantize::multiply(in_float, *x, weight);
  }

  Value linear() {
    const auto depth = random_.among<int64_t>({1, 3, 6, 64, 67, 130, 1030, 4100});
    const int64_t columns = random_.between(1, depth > 200 ? 40 : 150);
    const Value x = input(
        {maybe_symbolic(random_.among<int64_t>({1, 2, 7, 29, depth > 200 ? 13 : 300})), depth});
    const Value y = matmul(x, weight({depth, columns}));
    const int64_t group = 2 * random_.between(1, 40);
    const bool is_int4 =
        left_ == DType::F32 && quantize::int4_group(depth, group) > 0 && random_.one_in(2);
    return is_int4 ? quantize::with_int4_weights(y, group) : maybe_in_pairs(y);
  }

  Value convolution() {
    const auto groups = random_.among<int64_t>({1, 1, 2, 3});
    const auto channels = random_.among<int64_t>({1, 3, 4, 5, 16, 18, 33, 260});
    Attributes a;
    Shape shape{random_.between(1, 2)};
    for (int64_t axis = random_.between(1, 2); axis > 0; --axis) {
      const int64_t window = a.window.emplace_back(random_.between(1, 3));
      const int64_t reach = (window - 1) * a.dilations.emplace_back(random_.between(1, 2));
      const int64_t padding = random_.between(0, reach);
      const Expr extra = maybe_symbolic(random_.between(1, channels > 100 ? 3 : 9));
      shape.push_back(extra + reach);
      a.starts.emplace_back(padding);
      a.shape.push_back((extra - 1 + (2 * padding)) / a.steps.emplace_back(random_.between(1, 2)) +
                        1);
    }
    const Value x = input(joined(shape, {groups * channels}));
    return maybe_in_pairs(graph.add(
        Op::Conv, {x, weight(joined({groups * random_.between(1, 20), channels}, a.window))}, a));
  }

  Random random_;
  DType left_;
  DType right_;
};

class NarrowFuzz : public testing::TestWithParam<int> {};

TEST_P(NarrowFuzz, EveryTargetMatchesTheInterpreter) {
  const char* wanted = std::getenv("AFTERGLOW_FUZZ_GRAPHS");  // NOLINT(concurrency-mt-unsafe)
  for (int seed = GetParam(); seed < (wanted == nullptr ? 24 : std::stoi(wanted)) && !HasFailure();
       seed += 2) {
    const RandomProduct product(seed);
    SCOPED_TRACE(fmt::format("seed {}\n{}", seed, print(product.graph, 1)));
    const Sizes sizes{product.graph.sizes(), product.sizes};
    const std::vector<Array> expected = interpreter::run(product.graph, product.inputs, sizes);
    for (const std::string& target : targets(true)) {
      SCOPED_TRACE(target);
      expect_close(run(*compiler::compile(clone(product.graph), {.target = target}).executable,
                       product.inputs),
                   expected);
    }
    for (const char* target : {"avx512_bf16", "neon"}) {  // packed for CPUs that may not be here
      Graph packed = clone(product.graph);
      compiler::optimize(packed, {});
      compiler::specialize(packed, find_target(target), {});
      expect_close(interpreter::run(packed, product.inputs, sizes), expected);
    }
  }
}

INSTANTIATE_TEST_SUITE_P(Shards, NarrowFuzz, testing::Range(0, 2));

}  // namespace
}  // namespace afterglow::test

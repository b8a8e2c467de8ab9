// Random graphs through every pass and target. AFTERGLOW_FUZZ_GRAPHS asks for a longer run.
#include <algorithm>
#include <cstdlib>

#include "graph/builders.h"
#include "support.h"

namespace afterglow::test {
namespace {

using namespace graph;

class Generator {
 public:
  explicit Generator(uint64_t seed) : random_(seed) {}

  std::string text() {
    constexpr int64_t kMostElements = 20'000;
    Shape shape(random_.between(1, 4));
    for (Expr& size : shape) size = awkward_size(shape.size() > 2 ? 17 : 70);
    values_.push_back(input(shape));
    for (int64_t left = random_.between(1, 12); left > 0; --left) {
      const Value next = extend(random_.one_in(4) ? random_.among(values_) : values_.back());
      if (next.rank() > 0 && next.rank() < 6 && numel(next.shape()).value() < kMostElements)
        values_.push_back(next);
    }
    graph_.add_output(values_.back());
    if (random_.one_in(2))
      graph_.add_output(convert(random_.among(values_),
                                random_.among<DType>({DType::F32, DType::F16, DType::BF16})));
    graph_.erase_unused();
    return print(graph_);
  }

 private:
  int64_t awkward_size(int64_t most) {
    return random_.one_in(2) ? random_.between(1, most) : random_.among<int64_t>({1, 2, 4, 8, 16});
  }

  Value input(const Shape& shape) { return graph_.add_input("", {DType::F32, shape}); }

  Value operand(const Shape& shape) {
    return random_.one_in(2) ? input(shape)
                             : graph_.add_constant(random_.array(DType::F32, to_ints(shape)));
  }

  Value extend(Value x) {
    const int64_t axis = random_.between(0, x.rank() - 1);
    const int64_t size = x.size(axis).value();
    switch (random_.between(0, 15)) {
      case 0: return map(random_.among<Fn>({Fn::Neg, Fn::Abs, Fn::Tanh, Fn::Erf}), {x});
      case 1:
      case 2: return map(random_.among<Fn>({Fn::Add, Fn::Sub, Fn::Mul, Fn::Max}), {x, partner(x)});
      case 3:
      case 4: return move_axis(x, axis, random_.between(0, x.rank() - 1));
      case 5:
      case 6: return regrouped(x, axis);
      case 7: {
        const auto step = random_.among<int64_t>({1, 1, 2, 3, -1, -2});
        const int64_t start = random_.between(0, size - 1);
        const int64_t most = (step > 0 ? size - 1 - start : start) / std::abs(step);
        return slice(x, axis, start, random_.between(most / 2, most) + 1, step);
      }
      case 8: {
        const Shape none(x.rank());
        return pad(x, replaced(none, axis, awkward_size(3)),
                   replaced(none, axis, random_.between(0, 2)), 0.5);
      }
      case 9:
        return concat(
            {x, random_.one_in(2) ? x : operand(replaced(x.shape(), axis, awkward_size(9)))}, axis);
      case 10: return reduce(random_.among<Op>({Op::ReduceMax, Op::ReduceMin}), x, {axis});
      case 11: return random_.one_in(2) ? graph_.add(Op::Softmax, {x}) : mean(x, {axis});
      case 12: {
        const Value index = graph_.add_input("", {DType::I64, {awkward_size(20)}});
        return take(x, axis, map(Fn::Rem, {index, size}));
      }
      case 13:
        return scaled(matmul(with_rank(x, std::max<int64_t>(x.rank(), 2)),
                             operand({x.size(-1), awkward_size(70)})),
                      x.size(-1).value());
      case 14: return x.rank() >= 3 ? windowed(x) : x;
      default: return broadcast(insert_axis(x, axis), insert_size(x.shape(), axis));
    }
  }

  Shape insert_size(Shape shape, int64_t axis) {
    shape.insert(shape.begin() + axis, random_.between(1, 3));
    return shape;
  }

  /// A per-channel scale and shift, as a batch norm leaves, which also keeps the values small.
  Value scaled(Value product, int64_t terms) {
    return product * (operand({product.size(-1)}) / static_cast<double>(terms)) +
           operand({product.size(-1)});
  }

  Value partner(Value x) {
    const Value other = random_.among(values_);
    if (numel(other.shape()) == numel(x.shape())) return reshape(other, x.shape());
    Shape shape = x.shape();
    for (Expr& size : shape) size = random_.one_in(2) ? size : 1;
    return operand(shape);
  }

  /// Merges an axis with the next, and perhaps splits that again elsewhere.
  Value regrouped(Value x, int64_t axis) {
    const int64_t last = std::min(axis + random_.between(0, 1), x.rank() - 1);
    const int64_t size = numel(pick(x.shape(), axis_range(axis, last + 1))).value();
    int64_t factor = random_.between(1, size);
    while (size % factor != 0) --factor;
    const Shape middle = random_.one_in(3) ? Shape{size} : Shape{size / factor, factor};
    return reshape(x, joined(joined(trimmed(x.shape(), 0, x.rank() - axis), middle),
                             trimmed(x.shape(), last + 1, 0)));
  }

  Value windowed(Value x) {
    Attributes a;
    for (int64_t axis = 1; axis + 1 < x.rank(); ++axis) {
      a.window.push_back(random_.between(1, 3));
      a.steps.push_back(random_.between(1, 2));
      a.dilations.push_back(random_.between(1, 2));
      a.starts.emplace_back(random_.between(0, 2));
      a.shape.push_back(ceil_div(x.size(axis), a.steps.back()));
    }
    if (random_.one_in(4)) return graph_.add(Op::SumPool, {x}, a);
    const int64_t channels = x.size(-1).value();
    auto groups = random_.among<int64_t>({1, 1, 2, channels});
    while (channels % groups != 0) --groups;
    const Shape weight =
        joined({groups * awkward_size(groups > 2 ? 2 : 20), channels / groups}, to_shape(a.window));
    return scaled(graph_.add(Op::Conv, {x, operand(weight)}, a), channels / groups);
  }

  Random random_;
  Graph graph_;
  std::vector<Value> values_;
};

constexpr int kShards = 4;
using Fuzz = testing::TestWithParam<int>;

TEST_P(Fuzz, RandomGraphsMatchTheInterpreter) {
  const char* asked = std::getenv("AFTERGLOW_FUZZ_GRAPHS");  // NOLINT(concurrency-mt-unsafe)
  const int graphs = asked == nullptr ? 60 : std::stoi(asked);
  for (int seed = GetParam(); seed < graphs && !HasFailure(); seed += kShards) {
    SCOPED_TRACE(fmt::format("seed {}", seed));
    expect_compiled_matches(Generator(seed).text());
  }
}

INSTANTIATE_TEST_SUITE_P(, Fuzz, testing::Range(0, kShards));

}  // namespace
}  // namespace afterglow::test

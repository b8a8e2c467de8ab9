#include "random_graph.h"

#include <algorithm>

#include "base/sizes.h"
#include "graph/builders.h"
#include "graph/control_flow.h"

namespace afterglow::test {
namespace {

using namespace graph;

constexpr int64_t kLargestSize = 19;

class Generator {
 public:
  Generator(Graph& graph, Random& random) : random_(random), graph_(graph) {}

  void start() {
    for (int64_t left = random_.between(0, 2); left > 0; --left) {
      const auto most = random_.among<int64_t>({kLargestSize, 512, Range::kInfinity});
      const Expr size = graph_.add_size(fmt::format("n{}", left), {0, most},
                                        random_.among<int64_t>({0, 1, 7, 300}));
      graph_.add_input("", {DType::U8, {size}});  // from which a call reads it
    }
    given_ = graph_.sizes();
    Shape shape(random_.between(1, 4));
    for (Expr& size : shape) size = any_size(shape.size() > 2 ? 17 : 70);
    input(shape);
  }

  void grow(int64_t steps) {
    values_ = graph_.outputs().empty() ? graph_.inputs() : graph_.outputs();
    given_ = graph_.sizes();
    for (const Value node : graph_.nodes()) std::erase(given_, node->attributes.symbol);
    std::erase_if(values_, [](Value x) { return x.dtype() != DType::F32 || x.rank() == 0; });
    if (values_.empty()) values_.push_back(input({any_size(70)}));
    for (; steps > 0; --steps) {
      const Value next = extend(random_.one_in(4) ? random_.among(values_) : values_.back());
      if (next.rank() > 0 && next.rank() < 6 && is_modest(next)) values_.push_back(next);
    }
    if (graph_.outputs().empty() && random_.one_in(3)) write_to_input();
    graph_.add_output(values_.back());
    if (random_.one_in(2)) {
      const Value other = random_.among(values_);
      graph_.add_output(
          convert(other, random_.among<DType>({DType::F32, DType::F16, DType::BF16})));
    }
    graph_.erase_unused();
  }

 private:
  bool is_modest(Value x) const {
    constexpr int64_t kMostElements = 40'000;
    const Sizes largest{graph_.sizes(), Ints(graph_.sizes().size(), kLargestSize)};
    return largest(numel(x.shape())) < kMostElements;
  }

  bool is_from_data(const Expr& size) const {
    return std::ranges::any_of(size.symbols(), [&](const Expr& symbol) {
      return std::ranges::count(given_, symbol) == 0;
    });
  }

  int64_t awkward_size(int64_t most) {
    return random_.one_in(2) ? random_.between(1, most) : random_.among<int64_t>({1, 2, 4, 8, 16});
  }

  Expr any_size(int64_t most) {
    if (given_.empty() || random_.one_in(2)) return awkward_size(most);
    const Expr size = random_.among(given_);
    return random_.among<Expr>({size, size, size, size, size + 1, size / 2, max(size - 2, 0)});
  }

  Value input(const Shape& shape, DType dtype = DType::F32) {
    Shape given = shape;
    std::ranges::replace_if(given, [&](const Expr& size) { return is_from_data(size); }, 1);
    return broadcast(graph_.add_input("", {dtype, given}), shape);
  }

  Value operand(const Shape& shape) {
    if (random_.one_in(2) || !std::ranges::all_of(shape, &Expr::is_constant)) return input(shape);
    return graph_.add_constant(random_.array(DType::F32, to_ints(shape)));
  }

  /// In range, unless the axis is empty.
  Value indices(const Shape& shape, const Expr& size) {
    return map(Fn::Rem, {input(shape, DType::I64), size_value(graph_, DType::I64, max(size, 1))});
  }

  Value extend(Value x) {
    const int64_t axis = random_.between(0, x.rank() - 1);
    switch (random_.between(0, 27)) {
      case 0: return map(random_.among<Fn>({Fn::Neg, Fn::Abs, Fn::Tanh, Fn::Erf}), {x});
      case 1:
      case 2: return map(random_.among<Fn>({Fn::Add, Fn::Sub, Fn::Mul, Fn::Max}), {x, partner(x)});
      case 3:
      case 4: return move_axis(x, axis, random_.between(0, x.rank() - 1));
      case 5:
      case 6: return regrouped(x, axis);
      case 7: return sliced(x, axis);
      case 8: {
        const Shape none(x.rank());
        const Shape before = replaced(none, axis, any_size(3));
        return pad(x, before, replaced(none, axis, random_.between(0, 2)), 0.5);
      }
      case 9:
        return concat({x, random_.one_in(2) ? x : operand(replaced(x.shape(), axis, any_size(9)))},
                      axis);
      case 10: {  // an empty axis gives an infinity, which tanh takes back
        const Value extreme = reduce(random_.among<Op>({Op::ReduceMax, Op::ReduceMin}), x, {axis});
        return always_lt(0, x.size(axis)) ? extreme : tanh(extreme);
      }
      case 11:
        return random_.one_in(2) ? graph_.add(Op::Softmax, {x})
                                 : per_term(sum(x, {axis}), x.size(axis));
      case 12: return take(x, axis, indices({any_size(20)}, x.size(axis)));
      case 13:
        return scaled(matmul(with_rank(x, std::max<int64_t>(x.rank(), 2)),
                             operand({x.size(-1), any_size(70)})),
                      x.size(-1));
      case 14:
      case 15: return x.rank() >= 3 ? windowed(x) : x;
      case 16: return scattered(x);
      case 17: return x.rank() >= 2 ? attended(x) : x;
      case 18: return x.rank() == 4 ? sampled(x) : along_rows(x);
      case 19: return along_rows(x);
      case 20:
      case 21: return updated(x, axis);
      case 22:
      case 23: return depth_ < 2 ? repeated(x, axis) : x;
      case 24: return depth_ < 2 ? branched(x) : x;
      case 25: return take(x, axis, indices({number_up_to(x.size(axis))}, x.size(axis)));
      case 26: return window_from_data(x, axis);
      default: return broadcast(insert_axis(x, axis), insert_size(x.shape(), axis));
    }
  }

  /// From the data. It comes from an input, so that no rounding decides it.
  Expr number_up_to(const Expr& most) {
    const Expr limit = min(most, kLargestSize);
    return bind_count(indices({}, limit + 1), "found", limit);
  }

  Value window_from_data(Value x, int64_t axis) {
    const Expr start = number_up_to(x.size(axis));
    return slice(x, axis, start,
                 random_.one_in(2) ? x.size(axis) - start : min(x.size(axis) - start, 2));
  }

  /// The part may be new, or be made of the same place or of another.
  Value updated(Value x, int64_t axis) {
    const Expr& size = x.size(axis);
    const Expr start = random_.one_in(2) ? number_up_to(size) : min(size, random_.between(0, 2));
    const Expr length = min(size - start, any_size(9));
    const Value part = random_.one_in(3)
                           ? operand(replaced(x.shape(), axis, length))
                           : tanh(slice(x, axis, random_.one_in(2) ? start : 0, length));
    return update(x, axis, start, part);
  }

  /// Some steps from `x`, and back to its shape.
  Value wandered(Value x) {
    ++depth_;
    Value y = x;
    for (int64_t left = random_.between(1, 3); left > 0; --left) {
      const Value next = extend(y);
      if (next.rank() > 0 && next.rank() < 6 && is_modest(next)) y = next;
    }
    --depth_;
    if (y.shape() == x.shape()) return y;
    const Value extreme = reduce(Op::ReduceMax, y, axis_range(0, y.rank()));
    return x * 0.5 + reshape(tanh(extreme), {});
  }

  /// Two carried values, which may swap, and perhaps a third that collects a row in each round.
  Value repeated(Value x, int64_t axis) {
    const Expr count = random_.one_in(2) ? number_up_to(3) : min(any_size(3), 3);
    const Value second = operand(x.shape());
    LoopBuilder loop(graph_, count);
    const Value a = loop.carry(x);
    const Value b = loop.carry(random_.one_in(3) ? x : second);
    const Expr row = min(loop.counter(), x.size(axis));
    const Value part = tanh(slice(b, axis, row, min(x.size(axis) - row, 1)));
    const Value next = random_.one_in(2) ? update(a, axis, row, part) : tanh(wandered(a));
    const bool swaps = random_.one_in(2);
    loop.set_next(swaps ? b : a, next);
    if (swaps) loop.set_next(a, b);
    if (random_.one_in(3)) loop.collect(random_.one_in(2) ? a : next, loop.counter());
    const Expr again = random_.one_in(3) ? indicator(at_least(number_up_to(2), loop.counter())) : 1;
    return random_.among(loop.finish(again));
  }

  Value branched(Value x) {
    const Expr holds = number_up_to(1);
    Value result = x;
    for (const Expr& count : {holds, 1 - holds}) {
      LoopBuilder loop(graph_, count);
      const Value next = wandered(loop.capture(x));
      loop.set_next(loop.carry(result), next);
      result = loop.finish()[0];
    }
    return result;
  }

  /// Others may read its old value.
  void write_to_input() {
    const auto position =
        std::ranges::find(graph_.inputs(), values_.front()) - graph_.inputs().begin();
    if (position == std::ssize(graph_.inputs())) return;
    const Value old = values_.front();
    Value fresh =
        random_.one_in(2) ? scattered(old) : updated(old, random_.between(0, old.rank() - 1));
    for (const Value other : values_) {
      if (other.shape() == old.shape() && random_.one_in(3)) fresh = other;
    }
    graph_.add_output(fresh);
    graph_.set_writes({.inputs = {position}, .state = random_.one_in(2) ? Ints{position} : Ints()});
    if (random_.one_in(2)) values_.push_back(fresh + old);
  }

  Shape insert_size(Shape shape, int64_t axis) {
    shape.insert(shape.begin() + axis, any_size(3));
    return shape;
  }

  Value per_term(Value total, const Expr& terms) {
    return total / size_value(graph_, DType::F32, max(terms, 1));
  }

  /// A per-channel scale and shift, as a batch norm leaves, which also keeps the values small.
  Value scaled(Value product, const Expr& terms) {
    const Value scale = per_term(operand({product.size(-1)}), terms);
    return product * scale + operand({product.size(-1)});
  }

  Value partner(Value x) {
    const Value other = random_.among(values_);
    if (numel(other.shape()) == numel(x.shape())) return reshape(other, x.shape());
    Shape shape = x.shape();
    for (Expr& size : shape) size = random_.one_in(2) ? size : 1;
    return operand(shape);
  }

  Value sliced(Value x, int64_t axis) {
    const Expr& size = x.size(axis);
    if (!size.is_constant() || size == 0) {  // with a border, so that it is in range at every size
      const Shape border = replaced(Shape(x.rank()), axis, 2);
      const Value padded = pad(x, border, border, 0.25);
      return random_.one_in(2) ? slice(padded, axis, random_.between(0, 4), size)
                               : slice(padded, axis, size + 2, size + 1, -1);
    }
    const auto step = random_.among<int64_t>({1, 1, 2, 3, -1, -2});
    const int64_t start = random_.between(0, size.value() - 1);
    const int64_t most = (step > 0 ? size.value() - 1 - start : start) / std::abs(step);
    return slice(x, axis, start, random_.between(most / 2, most) + 1, step);
  }

  /// Merges an axis with the next, and perhaps splits that again elsewhere.
  Value regrouped(Value x, int64_t axis) {
    const int64_t last = std::min(axis + random_.between(0, 1), x.rank() - 1);
    const Expr size = numel(pick(x.shape(), axis_range(axis, last + 1)));
    Shape middle{x.size(last), last == axis ? 1 : x.size(axis)};
    if (size.is_constant() && size != 0) {
      int64_t factor = random_.between(1, size.value());
      while (size % factor != 0) --factor;
      middle = {size / factor, factor};
    }
    if (random_.one_in(3)) middle = {size};
    return reshape(x, joined(joined(trimmed(x.shape(), 0, x.rank() - axis), middle),
                             trimmed(x.shape(), last + 1, 0)));
  }

  Value scattered(Value x) {
    const Shape places{any_size(6)};
    std::vector<Value> chosen(random_.between(1, std::min<int64_t>(x.rank(), 2)));
    for (int64_t i = 0; i < std::ssize(chosen); ++i) chosen[i] = indices(places, x.size(i));
    const Value updates = operand(joined(places, trimmed(x.shape(), std::ssize(chosen), 0)));
    return scatter(random_.among<Op>({Op::Scatter, Op::ScatterAdd, Op::ScatterMul, Op::ScatterMax,
                                      Op::ScatterMin}),
                   x, chosen, updates);
  }

  Value attended(Value x) {
    const Shape keys = replaced(x.shape(), x.rank() - 2, any_size(20));
    const Value values = operand(replaced(keys, x.rank() - 1, any_size(20)));
    const Value scale = per_term(scalar_like(x, 1), x.size(-1));
    const Value masked =
        scalar_like(x, random_.among<double>({0, std::numeric_limits<double>::quiet_NaN()}));
    return graph_.add(Op::Attention, {x, operand(keys), values, scale, masked});
  }

  /// The lattices are in quarters, so that no rounding decides whether a sample is inside.
  Value sampled(Value x) {
    const Expr bins = any_size(5);
    const Value plan = concat({indices({bins, 1}, x.size(0)), indices({bins, 2}, 3)}, 1);
    const Value lattice = convert(indices({bins, 6}, 5), DType::F32) * 0.75 - 1;
    return graph_.add(Op::SampleSum, {x, plan, lattice}) / 4;
  }

  Value along_rows(Value x) {
    switch (random_.between(0, 3)) {
      case 0: return graph_.add(Op::Normalize, {x, scalar_like(x, 1)});
      case 1: return graph_.add(Op::CumulativeMax, {x});
      case 2: return per_term(graph_.add(Op::CumulativeSum, {x}), x.size(-1));
      default: {  // of an input, so that no rounding decides the order
        Attributes a{.descending = random_.between(0, 1)};
        if (random_.one_in(2)) a.shape = {min(x.size(-1), any_size(5))};
        const Value order = graph_.add(Op::ArgSort, {input({x.size(-1)})}, a);
        return take(x, x.rank() - 1, order);
      }
    }
  }

  Value windowed(Value x) {
    Attributes a;
    const bool is_plain = random_.one_in(3);
    for (int64_t axis = 1; axis + 1 < x.rank(); ++axis) {
      a.window.push_back(is_plain ? 3 : random_.between(1, 3));
      a.steps.push_back(is_plain ? 1 : random_.between(1, 2));
      a.dilations.push_back(is_plain ? 1 : random_.between(1, 2));
      a.starts.emplace_back(random_.between(0, 2));
      a.shape.push_back(ceil_div(x.size(axis), a.steps.back()) + random_.between(0, 1));
    }
    if (random_.one_in(4) || !x.size(-1).is_constant() || x.size(-1) == 0) {
      return random_.one_in(2) ? graph_.add(Op::SumPool, {x}, a)
                               : tanh(graph_.add(Op::MaxPool, {x}, a));
    }
    const int64_t channels = x.size(-1).value();
    auto groups = random_.among<int64_t>({1, 1, 2, channels});
    while (channels % groups != 0) --groups;
    const Shape weight =
        joined({groups * awkward_size(groups > 2 ? 2 : 20), channels / groups}, to_shape(a.window));
    return scaled(graph_.add(Op::Conv, {x, operand(weight)}, a), channels / groups);
  }

  Random& random_;
  Graph& graph_;
  std::vector<Value> values_;
  Shape given_;  // the symbols that the inputs determine
  int depth_ = 0;
};

}  // namespace

Graph random_graph(Random& random) {
  Graph graph;
  Generator generator(graph, random);
  generator.start();
  generator.grow(random.between(1, 12));
  return graph;
}

void grow(Graph& graph, Random& random) { Generator(graph, random).grow(random.between(1, 3)); }

Ints random_sizes(const Graph& graph, Random& random) {
  Ints values;
  for (const Expr& size : graph.sizes()) {
    const int64_t wanted = random.between(0, random.one_in(2) ? 2 : kLargestSize);
    values.push_back(std::clamp(wanted, size.range().low, size.range().high));
  }
  return values;
}

}  // namespace afterglow::test

#include "frontend/aten/fourier.h"

#include <numbers>

#include "graph/control_flow.h"

namespace afterglow::aten {
namespace {

/// Up to this length, one product with the whole matrix is quicker than two with a step between
/// them.
constexpr int64_t kLongestDirect = 64;

/// exp(-2 pi i k / n) for the i64 `k`, which is reduced first so that large ones lose no digits.
Complex roots(Value k, const Expr& n, DType dtype) {
  Graph& graph = k.graph();
  const Value turns = convert(map(Fn::Rem, {k, size_value(graph, DType::I64, n)}), DType::F64) /
                      size_value(graph, DType::F64, n);
  const Value angle = turns * (-2 * std::numbers::pi);
  return {convert(map(Fn::Cos, {angle}), dtype), convert(map(Fn::Sin, {angle}), dtype)};
}

Complex table_of_roots(Value like, const Expr& rows, const Expr& columns, const Expr& n) {
  return roots(insert_axis(iota(like.graph(), rows), 1) * iota(like.graph(), columns), n,
               like.dtype());
}

Complex direct(const Complex& x) {
  const Expr& n = x.real.size(-1);
  return product(x, table_of_roots(x.real, n, n, n), [](Value rows, Value matrix) {
    return rows.graph().add(Op::MatMul, {rows, with_rank(matrix, rows.rank())}, {.exact = 1});
  });
}

/// A factor for the first step of a split, or 1 if all are too long. It aims at equal steps, and at
/// whole vectors.
int64_t radix_for(int64_t n) {
  constexpr int64_t kUsual = 32;
  int64_t best = 1;
  const auto cost = [n](int64_t radix) {
    return round_up(radix, 8).value() + std::min(n / radix, kUsual * kUsual);
  };
  for (int64_t radix = 2; radix <= kLongestDirect; ++radix) {
    const bool is_better =
        n > kLongestDirect * kLongestDirect ? radix <= kUsual : cost(radix) < cost(best);
    if (n % radix == 0 && (best == 1 || is_better)) best = radix;
  }
  return best;
}

Complex forward(const Complex& x);

/// Cooley and Tukey's step, for x[row, n] with n = radix * rest. Position j1 * rest + j2 goes to
/// k1 + radix * k2: a transform over j1, a factor for (j2, k1), and a transform over j2.
Complex split(const Complex& x, int64_t radix) {
  const Expr rows = x.real.size(0);
  const Expr n = x.real.size(1);
  const Expr rest = n / radix;
  const Complex first = direct(
      x.each([&](Value part) { return swap_axes(reshape(part, {rows, radix, rest}), 1, 2); }));
  const Complex turned = first * table_of_roots(x.real, rest, radix, n);
  const Complex second = forward(turned.each(
      [&](Value part) { return reshape(swap_axes(part, 1, 2), {rows * radix, rest}); }));
  return second.each([&](Value part) {
    return reshape(swap_axes(reshape(part, {rows, radix, rest}), 1, 2), {rows, n});
  });
}

/// Pease's transform of x[row, 2 * half], whose length is 2 to the power of `steps`. Every step has
/// the same shape, so they can be a loop. Forward leaves the result in bit-reversed order, and the
/// inverse takes it so.
Complex in_a_loop(const Complex& x, const Expr& half, const Expr& steps, bool is_inverse) {
  Graph& graph = x.real.graph();
  const Value places = iota(graph, half);
  const Complex table = roots(places, half * 2, x.real.dtype());
  LoopBuilder loop(graph, steps);
  const Complex now{loop.carry(x.real), loop.carry(x.imaginary_or_zeros())};
  const Value shift =
      size_value(graph, DType::I64, is_inverse ? steps - 1 - loop.counter() : loop.counter());
  const Value chosen = map(Fn::Shl, {map(Fn::Shr, {places, shift}), shift});
  const Complex factors = table.each([&](Value part) { return gather(part, {chosen}); });
  const auto side = [&](int number) {
    return now.each([&](Value part) {
      return is_inverse ? slice(part, 1, number, half, 2) : slice(part, 1, half * number, half);
    });
  };
  const Complex a = side(0);
  const Complex b = is_inverse ? side(1) * factors.conjugate() : side(1);
  const auto [sums, differences] = std::pair(a + b, is_inverse ? a - b : (a - b) * factors);
  const auto together = [&](Value first, Value second) {
    const int64_t axis = is_inverse ? 1 : 2;
    return reshape(concat({insert_axis(first, axis), insert_axis(second, axis)}, axis),
                   x.real.shape());
  };
  loop.set_next(now.real, together(sums.real, differences.real));
  loop.set_next(now.imaginary, together(sums.imaginary, differences.imaginary));
  const std::vector<Value> last = loop.finish();
  return {last[0], last[1]};
}

/// Bluestein's method, for any length: since 2jk = j^2 + k^2 - (k - j)^2, the transform is a
/// convolution, and that can be padded to a power of two.
Complex by_convolution(const Complex& x) {
  Graph& graph = x.real.graph();
  const Expr n = x.real.size(1);
  const Expr steps = truncate(Real(Fn::Ceil, {Real(Fn::Log2, {Real(max(n, 1))})})) + 1;
  const Expr half = max(truncate(Real(Fn::Pow, {2.0, Real(steps - 1)})), n);
  const Expr padded = half * 2;
  const auto chirp = [&](Value j) { return roots(j * j, max(n, 1) * 2, x.real.dtype()); };
  const auto transformed = [&](const Complex& y, bool is_inverse) {
    if (!n.is_constant()) return in_a_loop(y, half, steps, is_inverse);
    return is_inverse ? forward(y.conjugate()).conjugate() : forward(y);
  };

  const Complex own = chirp(iota(graph, n));
  const Value places = with_rank(iota(graph, padded), 2);
  const Complex filter =
      chirp(minimum(places, size_value(graph, DType::I64, padded) - places)).conjugate();
  const Complex signal =
      (x * own).each([&](Value part) { return pad(part, {0, 0}, {0, padded - n}); });
  const Complex sums = transformed(transformed(signal, false) * transformed(filter, false), true);
  const Value scale = size_value(graph, x.real.dtype(), padded);
  return sums.each([&](Value part) { return slice(part, 1, 0, n) / scale; }) * own;
}

/// For x[row, n].
Complex forward(const Complex& x) {
  const Expr& n = x.real.size(1);
  if (!n.is_constant()) return by_convolution(x);
  if (n.value() <= kLongestDirect) return direct(x);
  const int64_t radix = radix_for(n.value());
  return radix == 1 ? by_convolution(x) : split(x, radix);
}

}  // namespace

Complex fourier_transform(const Complex& x, bool is_inverse) {
  const Shape& shape = x.real.shape();
  const Complex rows = x.each(
      [&](Value part) { return reshape(part, {numel(trimmed(shape, 0, 1)), shape.back()}); });
  const Complex result = is_inverse ? forward(rows.conjugate()).conjugate() : forward(rows);
  return result.each([&](Value part) { return reshape(part, shape); });
}

}  // namespace afterglow::aten

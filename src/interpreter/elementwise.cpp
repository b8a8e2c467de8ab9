#include <algorithm>
#include <array>
#include <cmath>

#include "base/error.h"
#include "base/interrupt.h"
#include "interpreter/primitives.h"

namespace afterglow::interpreter {
namespace {

/// Computes the result a chunk at a time, so that large weights need no wide copies.
/// `compute` gets each operand's chunk, and leaves the results in the first.
template <typename T, typename Compute>
Array by_chunks(const Evaluation& call, const Compute& compute) {
  constexpr int64_t kChunk = 512;
  const Array result(call.node.dtype(), call.shape);
  std::vector<Array> operands;
  operands.reserve(call.in.size());
  std::vector<TensorView> views;
  for (const Array& operand : call.in) {
    views.push_back(operands.emplace_back(operand.broadcast_to(call.shape)).view());
  }
  views.push_back(result.view());

  std::array<std::array<T, kChunk>, 3> chunks{};
  for_each_run(views, [&](std::span<const Run> runs, int64_t length) {
    for (int64_t done = 0; done < length; done += kChunk) {
      check_interrupt();
      const size_t count = std::min(+kChunk, length - done);
      const auto rest = [&](Run run) { return Run{run.data + (done * run.step), run.step}; };
      for (size_t i = 0; i < operands.size(); ++i) {
        read_run<T>(operands[i].dtype(), rest(runs[i]), {chunks[i].data(), count});
      }
      for (size_t i = 0; i < count; ++i) {
        chunks[0][i] = compute(chunks[0][i], chunks[1][i], chunks[2][i]);
      }
      write_run<T>(result.dtype(), rest(runs.back()), {chunks[0].data(), count});
    }
  });
  return result;
}

}  // namespace

double apply(Fn fn, DType /*dtype*/, double a, double b, double c) {
  switch (fn) {
    case Fn::Neg: return -a;
    case Fn::Abs: return std::abs(a);
    case Fn::Sqrt: return std::sqrt(a);
    case Fn::Floor: return std::floor(a);
    case Fn::Ceil: return std::ceil(a);
    case Fn::Trunc: return std::trunc(a);
    case Fn::Round: return std::nearbyint(a);
    case Fn::Exp: return std::exp(a);
    case Fn::Expm1: return std::expm1(a);
    case Fn::Log: return std::log(a);
    case Fn::Log1p: return std::log1p(a);
    case Fn::Log2: return std::log2(a);
    case Fn::Log10: return std::log10(a);
    case Fn::Tanh: return std::tanh(a);
    case Fn::Erf: return std::erf(a);
    case Fn::Erfc: return std::erfc(a);
    case Fn::Sin: return std::sin(a);
    case Fn::Cos: return std::cos(a);
    case Fn::Tan: return std::tan(a);
    case Fn::Asin: return std::asin(a);
    case Fn::Acos: return std::acos(a);
    case Fn::Atan: return std::atan(a);
    case Fn::Sinh: return std::sinh(a);
    case Fn::Cosh: return std::cosh(a);
    case Fn::Asinh: return std::asinh(a);
    case Fn::Acosh: return std::acosh(a);
    case Fn::Atanh: return std::atanh(a);
    case Fn::Lgamma: {
      int sign = 0;
      return lgamma_r(a, &sign);
    }
    case Fn::Add: return a + b;
    case Fn::Sub: return a - b;
    case Fn::Mul: return a * b;
    case Fn::Div: return a / b;
    case Fn::Rem: return std::fmod(a, b);
    case Fn::Pow: return std::pow(a, b);
    case Fn::Atan2: return std::atan2(a, b);
    case Fn::Hypot: return std::hypot(a, b);
    case Fn::CopySign: return std::copysign(a, b);
    case Fn::Min: return b < a || std::isnan(b) ? b : a;
    case Fn::Max: return a < b || std::isnan(b) ? b : a;
    case Fn::Eq: return a == b ? 1 : 0;
    case Fn::Ne: return a != b ? 1 : 0;
    case Fn::Lt: return a < b ? 1 : 0;
    case Fn::Le: return a <= b ? 1 : 0;
    case Fn::MulAdd: return std::fma(a, b, c);
    case Fn::Select: return a != 0 ? b : c;
    case Fn::Not:
    case Fn::And:
    case Fn::Or:
    case Fn::Xor:
    case Fn::Shl:
    case Fn::Shr: break;
  }
  unreachable("the function takes floats");
}

int64_t apply(Fn fn, DType dtype, int64_t a, int64_t b, int64_t c) {
  const auto bits = [](int64_t value) { return static_cast<uint64_t>(value); };
  const auto wrap = [](uint64_t value) { return static_cast<int64_t>(value); };
  const auto shifts_all_out = [&] { return b < 0 || b >= 8 * size_of(dtype); };
  if (fn == Fn::Div || fn == Fn::Rem)
    require(b != 0, "ZeroDivisionError: integer division by zero");
  switch (fn) {
    case Fn::Neg: return wrap(0 - bits(a));
    case Fn::Abs: return a < 0 ? wrap(0 - bits(a)) : a;
    case Fn::Not: return dtype == DType::Bool ? 1 - a : ~a;
    case Fn::Add: return wrap(bits(a) + bits(b));
    case Fn::Sub: return wrap(bits(a) - bits(b));
    case Fn::Mul: return wrap(bits(a) * bits(b));
    case Fn::Div: return b == -1 ? wrap(0 - bits(a)) : a / b;
    case Fn::Rem: return b == -1 ? 0 : a % b;
    case Fn::Min: return std::min(a, b);
    case Fn::Max: return std::max(a, b);
    case Fn::And: return a & b;
    case Fn::Or: return a | b;
    case Fn::Xor: return a ^ b;
    case Fn::Shl: return shifts_all_out() ? 0 : wrap(bits(a) << b);
    case Fn::Shr: return a >> (shifts_all_out() ? 63 : b);
    case Fn::Eq: return a == b ? 1 : 0;
    case Fn::Ne: return a != b ? 1 : 0;
    case Fn::Lt: return a < b ? 1 : 0;
    case Fn::Le: return a <= b ? 1 : 0;
    case Fn::MulAdd: return wrap((bits(a) * bits(b)) + bits(c));
    case Fn::Select: return a != 0 ? b : c;
    default: unreachable("the function takes integers");
  }
}

Array map(const Evaluation& call) {
  const Fn fn = call.attributes().fn;
  const DType dtype = call.in.back().dtype();
  return in_wide_type(dtype, [&]<typename T>(T) {
    return by_chunks<T>(call, [&](T a, T b, T c) { return apply(fn, dtype, a, b, c); });
  });
}

Array convert(const Evaluation& call) {
  return in_wide_type(call.in[0].dtype(), [&]<typename T>(T) {
    return by_chunks<T>(call, [](T value, T /*unused*/, T /*unused*/) { return value; });
  });
}

}  // namespace afterglow::interpreter

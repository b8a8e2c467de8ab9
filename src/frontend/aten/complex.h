// Complex values as pairs of real ones, which keeps each part's vectors whole.
#pragma once

#include "frontend/aten/call.h"

namespace afterglow::aten {

/// A null imaginary part is zero, and costs nothing.
struct Complex {
  Value real;
  Value imaginary;

  /// With `change` applied to each part.
  Complex each(const auto& change) const {
    return {change(real), imaginary ? change(imaginary) : Value()};
  }
  Value imaginary_or_zeros() const {
    return imaginary ? imaginary : full(real.graph(), real.type(), 0);
  }
  Complex conjugate() const { return {real, imaginary ? -imaginary : Value()}; }
  Tensor tensor() const {
    return Tensor::complex(Tensor(real), Tensor(broadcast(imaginary_or_zeros(), real.shape())));
  }
};

inline Complex complex_of(const Tensor& x) {
  return {x.value(), x.is_complex() ? x.imaginary().value() : Value()};
}

inline Complex from_polar(Value length, Value angle) {
  return {length * map(Fn::Cos, {angle}), length * map(Fn::Sin, {angle})};
}

/// For any `multiply` that is linear in each of its real operands.
Complex product(const Complex& a, const Complex& b, const auto& multiply) {
  const Value both = multiply(a.real, b.real);
  if (!a.imaginary) return {both, b.imaginary ? multiply(a.real, b.imaginary) : Value()};
  if (!b.imaginary) return {both, multiply(a.imaginary, b.real)};
  return {both - multiply(a.imaginary, b.imaginary),
          multiply(a.real, b.imaginary) + multiply(a.imaginary, b.real)};
}

inline Complex operator*(const Complex& a, const Complex& b) {
  return product(a, b, [](Value x, Value y) { return x * y; });
}
inline Complex operator+(const Complex& a, const Complex& b) {
  return {a.real + b.real, a.imaginary_or_zeros() + b.imaginary_or_zeros()};
}
inline Complex operator-(const Complex& a, const Complex& b) {
  return {a.real - b.real, a.imaginary_or_zeros() - b.imaginary_or_zeros()};
}

}  // namespace afterglow::aten

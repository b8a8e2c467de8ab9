#include "frontend/aten/argument.h"

#include <algorithm>
#include <array>

#include "base/error.h"

namespace afterglow::aten {
namespace {

using ScalarType = std::pair<int64_t, DType>;

// These numbers are part of PyTorch's file formats, so they do not change.
constexpr auto kScalarTypes = std::to_array<ScalarType>({{0, DType::U8},
                                                         {1, DType::I8},
                                                         {2, DType::I16},
                                                         {3, DType::I32},
                                                         {4, DType::I64},
                                                         {5, DType::F16},
                                                         {6, DType::F32},
                                                         {7, DType::F64},
                                                         {11, DType::Bool},
                                                         {15, DType::BF16}});

}  // namespace

std::optional<DType> dtype_from_torch(int64_t scalar_type) {
  const auto* found = std::ranges::find(kScalarTypes, scalar_type, &ScalarType::first);
  return found == kScalarTypes.end() ? std::nullopt : std::optional(found->second);
}

int64_t dtype_to_torch(DType dtype) {
  return std::ranges::find(kScalarTypes, dtype, &ScalarType::second)->first;
}

void Argument::wrong_kind(const char* expected) {
  fail<UnsupportedError>("this overload is not implemented: an argument is not {}", expected);
}

bool Argument::has_quantized() const {
  if (is<List>()) return std::ranges::any_of(list(), &Argument::has_quantized);
  return is<Tensor>() && tensor().quantization() != nullptr;
}

bool Argument::has_complex() const {
  if (is<List>()) return std::ranges::any_of(list(), &Argument::has_complex);
  return is<Tensor>() ? tensor().is_complex() : is<std::complex<double>>() || is<ComplexType>();
}

Argument Argument::real_part() const { return part(true); }
Argument Argument::imaginary_part() const { return part(false); }

Argument Argument::part(bool is_real) const {
  if (!has_complex()) return *this;
  if (is<Tensor>()) return is_real ? tensor().real() : tensor().imaginary();
  if (const auto* dtype = std::get_if<ComplexType>(&held_)) return dtype->part;
  if (const auto* number = std::get_if<std::complex<double>>(&held_))
    return is_real ? number->real() : number->imag();
  List parts;
  for (const Argument& item : list()) parts.push_back(item.part(is_real));
  return parts;
}

void Argument::for_each_tensor(const std::function<void(const Tensor&)>& visit) const {
  if (is<List>()) {
    for (const Argument& item : list()) item.for_each_tensor(visit);
  } else if (is<Tensor>()) {
    visit(tensor().real());
    if (tensor().is_complex()) visit(tensor().imaginary());
  }
}

bool Argument::flag() const { return *this && scalar().to_double() != 0; }

Expr Argument::size() const { return get<Expr>("an integer"); }

Scalar Argument::scalar() const {
  if (is<bool>()) return std::get<bool>(held_);
  if (is<Expr>()) return integer();
  require<UnsupportedError>(!is<Real>() && !is<DataNumber>(),
                            "a number that it takes varies from call to call");
  return get<double>("a number");
}

Real Argument::real() const {
  if (is<Real>()) return std::get<Real>(held_);
  return is<Expr>() ? Real(size()) : Real(number());
}

DType Argument::dtype() const {
  if (!is<Expr>()) return get<DType>("a supported dtype");
  const std::optional<DType> known = dtype_from_torch(integer());
  if (!known) fail<UnsupportedError>("PyTorch's dtype number {} is not supported", integer());
  return *known;
}

Shape Argument::sizes() const {
  if (!*this) return {};
  if (is<Expr>()) return {size()};
  Shape result(list().size());
  std::ranges::transform(list(), result.begin(), &Argument::size);
  return result;
}

std::vector<graph::Value> Argument::values() const {
  std::vector<graph::Value> result(list().size());
  std::ranges::transform(list(), result.begin(), &Argument::value);
  return result;
}

}  // namespace afterglow::aten

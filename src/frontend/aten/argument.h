// What an ATen operator takes or returns.
#pragma once

#include <complex>
#include <functional>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "base/real.h"
#include "frontend/aten/tensor.h"

namespace afterglow::aten {

struct ComplexType {
  DType part;
};

/// A number that the data decides. It promotes and rounds as Python's do, unlike a tensor.
struct DataNumber {
  graph::Value value;
};

/// None, a number, a string, a dtype, a tensor, a list or a function. A device is its name.
/// Each accessor throws UnsupportedError for another kind, which means an overload that we lack.
class Argument {
 public:
  using List = std::vector<Argument>;
  /// A branch or a loop's body. Each call imports it anew.
  using Function = std::function<List(const List&)>;

  Argument() = default;
  template <std::same_as<bool> Bool>
  Argument(Bool flag) : held_(flag) {}
  Argument(Expr integer) : held_(std::move(integer)) {}
  template <std::same_as<double> Double>
  Argument(Double number) : held_(number) {}
  /// A float that follows from sizes.
  template <std::same_as<Real> Formula>
  Argument(Formula real) : held_(std::move(real)) {}
  Argument(std::string text) : held_(std::move(text)) {}
  Argument(DType dtype) : held_(dtype) {}
  Argument(Tensor tensor) : held_(std::move(tensor)) {}
  /// A new tensor.
  Argument(graph::Value value) : held_(Tensor(value)) {}
  Argument(List items) : held_(std::move(items)) {}
  template <std::same_as<std::complex<double>> Complex>
  Argument(Complex number) : held_(number) {}
  Argument(ComplexType dtype) : held_(dtype) {}
  Argument(DataNumber number) : held_(number) {}
  template <std::same_as<Function> Callable>
  Argument(Callable function) : held_(std::move(function)) {}

  template <typename T>
  bool is() const {
    return std::holds_alternative<T>(held_);
  }
  /// Whether it is not None.
  explicit operator bool() const { return !is<std::monostate>(); }

  /// Whether it is a quantized tensor, or a list with one.
  bool has_quantized() const;

  /// Whether it is a complex tensor, number or dtype, or a list with one.
  bool has_complex() const;
  /// Of each of those. Anything else stays as it is.
  Argument real_part() const;
  Argument imaginary_part() const;
  /// Calls `visit` with each real tensor in it.
  void for_each_tensor(const std::function<void(const Tensor&)>& visit) const;

  /// None counts as false.
  bool flag() const;
  Expr size() const;
  int64_t integer() const { return size().value(); }
  /// Any bool, fixed integer or float.
  Scalar scalar() const;
  double number() const { return scalar().to_double(); }
  /// Any number, whether or not it varies.
  Real real() const;
  graph::Value data_number() const { return get<DataNumber>("a number from the data").value; }
  const std::string& text() const { return get<std::string>("a string"); }
  /// Also from the number that TorchScript gives a dtype.
  DType dtype() const;
  DType dtype_or(DType otherwise) const { return *this ? dtype() : otherwise; }
  const Tensor& tensor() const { return get<Tensor>("a tensor"); }
  graph::Value value() const { return tensor().value(); }
  const List& list() const { return get<List>("a list"); }
  const Function& function() const { return get<Function>("a function"); }

  /// A lone integer counts as a list of one, and None as an empty list.
  Shape sizes() const;
  Ints integers() const { return to_ints(sizes()); }
  std::vector<graph::Value> values() const;

 private:
  template <typename T>
  const T& get(const char* kind) const {
    if (!is<T>()) wrong_kind(kind);
    return std::get<T>(held_);
  }
  Argument part(bool is_real) const;
  [[noreturn]] static void wrong_kind(const char* expected);

  std::variant<std::monostate, bool, Expr, double, Real, std::string, DType, Tensor, List,
               std::complex<double>, ComplexType, DataNumber, Function>
      held_;
};

/// The dtype with this number in PyTorch's ScalarType, if it is one of ours, and the reverse.
std::optional<DType> dtype_from_torch(int64_t scalar_type);
int64_t dtype_to_torch(DType dtype);

}  // namespace afterglow::aten

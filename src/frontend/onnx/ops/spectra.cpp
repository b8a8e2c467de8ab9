// Fourier transforms and their windows. A complex number is a pair along the last axis.
#include "frontend/onnx/element_types.h"
#include "frontend/onnx/operators.h"

namespace afterglow::onnx {
namespace {

aten::Tensor from_pairs(Value x) {
  require(x.rank() >= 2 && (x.size(-1).value() == 1 || x.size(-1) == 2),
          "the last dimension must have 1 or 2 elements");
  const int64_t last = x.rank() - 1;
  const auto part = [&](int which) {
    return aten::Tensor(remove_axes(slice(floating(x), last, which, 1), {last}));
  };
  return x.size(-1) == 1 ? part(0) : aten::Tensor::complex(part(0), part(1));
}

Value to_pairs(const aten::Tensor& y, DType dtype) {
  return convert(y.is_complex() ? y.as_pairs().value() : insert_axis(y.value(), y.value().rank()),
                 dtype);
}

Value fourier(const Operation& op) {
  const aten::Tensor x = from_pairs(op[0]);
  const int64_t given =
      op.optional(2) ? op.fixed(2).to_int() : op.integer("axis", op.opset() < 20 ? 1 : -2);
  const std::string name = fmt::format("aten::fft_{}{}fft", op.flag("inverse") ? "i" : "",
                                       op.flag("onesided") ? "r" : "");
  const aten::Argument length =
      op.optional(1) ? op.folder().shape(op.single(1))[0] : aten::Argument();
  return to_pairs(
      op.call(name, {{"self", x}, {"n", length}, {"dim", Expr(wrap_axis(given, op[0].rank()))}})
          .tensor(),
      op[0].dtype());
}

Value short_time(const Operation& op) {
  const Value signal = op[0].rank() == 2 ? insert_axis(op[0], 2) : op.of_rank(0, 3);
  const Value window = op.optional(2) ? floating(op.of_rank(2, 1)) : Value();
  Expr length = window ? window.size(0) : signal.size(1);
  if (op.optional(3)) length = op.fixed(3).to_int();
  const Value spectra = op.apply("aten::stft", {{"self", from_pairs(signal)},
                                                {"n_fft", length},
                                                {"hop_length", Expr(op.fixed(1).to_int())},
                                                {"window", or_none(window)},
                                                {"onesided", op.flag("onesided", true)},
                                                {"return_complex", false}});
  return convert(swap_axes(spectra, 1, 2), op[0].dtype());
}

Value window(const Operation& op, const char* name,
             std::vector<aten::NamedArgument> arguments = {}) {
  arguments = joined(arguments, {{"window_length", op.folder().shape(op.single(0))[0]},
                                 {"periodic", op.flag("periodic", true)},
                                 {"dtype", DType::F64}});
  return convert(op.apply(name, arguments), required_dtype(op.integer("output_datatype", 1)));
}

}  // namespace

void define_spectra(Operators& operators) {
  operators.define("DFT", fourier);
  operators.define("STFT", short_time);
  operators.define("BlackmanWindow",
                   [](const Operation& op) { return window(op, "aten::blackman_window"); });
  operators.define("HannWindow", [](const Operation& op) {
    return window(op, "aten::hamming_window", {{"alpha", 0.5}, {"beta", 0.5}});
  });
  operators.define("HammingWindow", [](const Operation& op) {
    const bool is_early = op.opset() < 29;
    return window(op, "aten::hamming_window",
                  {{"alpha", op.number("alpha", is_early ? 25.F / 46 : 0.54F)},
                   {"beta", op.number("beta", is_early ? 21.F / 46 : 0.46F)}});
  });
}

}  // namespace afterglow::onnx

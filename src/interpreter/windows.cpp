#include <optional>

#include "base/interrupt.h"
#include "graph/winograd.h"
#include "interpreter/primitives.h"

namespace afterglow::interpreter {
namespace {

using graph::Op;

int64_t product(const Ints& sizes) { return numel(to_shape(sizes)).value(); }

/// Calls `visit(output pixel, tap, input pixel)`, all row-major, for each tap inside the input. The
/// others are skipped, or visit the pixel `outside`.
template <typename Visit>
void for_each_tap(const Evaluation& call, const Visit& visit, std::optional<int64_t> outside = {}) {
  const graph::Attributes& a = call.attributes();
  const Ints input = trimmed(call.in[0].shape(), 1, 1);
  const Ints output = trimmed(call.shape, 1, 1);
  const Ints padding = call.sizes(a.starts);
  const int64_t taps = product(a.window);
  const int64_t pixels = call.shape[0] * product(output);
  for (int64_t pixel = 0; pixel < pixels; ++pixel) {
    check_interrupt();
    for (int64_t tap = 0; tap < taps; ++tap) {
      int64_t pixel_digits = pixel;
      int64_t tap_digits = tap;
      int64_t source = 0;
      int64_t stride = 1;
      bool inside = true;
      for (size_t axis = input.size(); axis-- > 0;) {
        const int64_t position = (pixel_digits % output[axis] * a.steps[axis]) +
                                 (tap_digits % a.window[axis] * a.dilations[axis]) - padding[axis];
        inside = inside && 0 <= position && position < input[axis];
        if (inside) source += position * stride;
        stride *= input[axis];
        pixel_digits /= output[axis];
        tap_digits /= a.window[axis];
      }
      if (inside) {
        visit(pixel, tap, source + (pixel_digits * stride));
      } else if (outside) {
        visit(pixel, tap, *outside);
      }
    }
  }
}

/// Undoes Winograd's transform of the first axis of `u`, which three of its points determine, and
/// puts that axis last.
Array recover_taps(const Array& u) {
  const int64_t points = u.shape()[0];
  const auto g = graph::winograd_filter_transform(points);
  const std::vector<double> values = u.values<double>();
  const int64_t count = u.numel() / points;
  std::vector<double> taps;
  for (int64_t i = 0; i < count; ++i) {
    const double first = values[i] / g[0][0];
    const double last = values[((points - 1) * count) + i];
    const double middle = (values[count + i] - (g[1][0] * first) - (g[1][2] * last)) / g[1][1];
    taps.insert(taps.end(), {first, middle, last});
  }
  return Array::from(DType::F64, joined(trimmed(u.shape(), 1, 0), {3}), taps);
}

/// Any convolution's weight as [group, tap, input channel, output channel].
Array grouped_weight(const Evaluation& call) {
  const Array& w = call.in[1];
  const int64_t taps = product(call.attributes().window);
  if (call.node.is(Op::DepthwiseConv)) {
    return w.reshaped({taps, w.shape().back(), 1, 1}).transposed({1, 0, 2, 3});
  }
  if (call.node.is(Op::WinogradConv)) {
    const Array filters = recover_taps(recover_taps(unpack(w, 0, call.shape.back())));
    return filters.reshaped({1, w.shape()[3], call.shape.back(), taps}).transposed({0, 3, 1, 2});
  }
  if (call.node.is(Op::PackedConv)) {
    const int64_t columns = call.attributes().columns.value();
    const Array plain = unpack(w, 1, columns, call.attributes().interleave);
    return plain.reshaped({w.shape()[0], taps, plain.shape().rbegin()[1], columns});
  }
  const int64_t groups = call.in[0].shape().back() / w.shape()[1];
  return w.reshaped({groups, w.shape()[0] / groups, w.shape()[1], taps}).transposed({0, 3, 2, 1});
}

}  // namespace

Array pool(const Evaluation& call) {
  const Fn fn = graph::combiner(call.node->op);
  const DType dtype = call.node.dtype();
  const int64_t channels = call.shape.back();
  return in_wide_type(dtype, [&]<typename T>(T) {
    const std::vector<T> x = call.in[0].template values<T>();
    std::vector<T> y(product(call.shape), identity<T>(fn, dtype));
    for_each_tap(call, [&](int64_t pixel, int64_t /*tap*/, int64_t source) {
      for (int64_t c = 0; c < channels; ++c) {
        T& folded = y[(pixel * channels) + c];
        folded = apply(fn, dtype, folded, x[(source * channels) + c]);
      }
    });
    return call.result(y);
  });
}

Array convolve(const Evaluation& call) {
  const Array weight = grouped_weight(call);
  const int64_t groups = weight.shape()[0];
  const int64_t taps = weight.shape()[1];
  const int64_t inputs = weight.shape()[2];
  const int64_t outputs = weight.shape()[3];
  return in_wide_type(call.node.dtype(), [&]<typename T>(T) {
    std::vector<T> x = call.in[0].template values<T>();
    const std::vector<T> w = weight.values<T>();
    std::vector<T> y(product(call.shape));
    std::optional<int64_t> filled;
    if (call.in.size() == 3) {
      filled = std::ssize(x) / (groups * inputs);
      x.insert(x.end(), groups * inputs, call.in[2].template values<T>()[0]);
    }
    const auto add_tap = [&](int64_t pixel, int64_t tap, int64_t source) {
      for (int64_t group = 0; group < groups; ++group) {
        const std::span<T> sums =
            std::span(y).subspan(((pixel * groups) + group) * outputs, outputs);
        for (int64_t c = 0; c < inputs; ++c) {
          add_scaled(sums, x[(((source * groups) + group) * inputs) + c],
                     &w[((((group * taps) + tap) * inputs) + c) * outputs]);
        }
      }
    };
    for_each_tap(call, add_tap, filled);
    return call.result(y);
  });
}

}  // namespace afterglow::interpreter

// torch.fft, and the short-time transform with its inverse and its windows.
#include <numbers>

#include "frontend/aten/dims.h"
#include "frontend/aten/fourier.h"
#include "frontend/aten/promotion.h"

namespace afterglow::aten {
namespace {

/// What a result is divided by, in the numbers of PyTorch's own kernels.
enum class Scaling : uint8_t { None, RootOfLength, Length };

/// Which side has only the first half of a symmetric spectrum, while the other is real.
enum class Half : uint8_t { Neither, Output, Input };

struct Transform {
  bool is_inverse;
  Half half;
};

Complex operand(const Call& c, const Argument& given) {
  const Complex x = complex_of(given.tensor());
  require(!is_half(x.real.dtype()), "the dtype {} is not supported", long_name(x.real.dtype()));
  return is_float(x.real.dtype()) ? x : Complex{convert(x.real, c.default_float())};
}

/// Cut or padded along the last axis.
Complex resized(const Complex& x, const Expr& length) {
  return x.each([&](Value part) {
    const int64_t last = part.rank() - 1;
    const Shape none(part.rank());
    const Value cut = slice(part, last, 0, min(part.size(last), length));
    return conformed(pad(cut, none, replaced(none, last, length - cut.size(last))),
                     replaced(part.shape(), last, length));
  });
}

/// Whether each of the first frequencies of `n` is its own mirror image, and so is real.
Value is_own_mirror(Graph& graph, const Expr& n) {
  const Value doubled = iota(graph, n / 2 + 1) * 2;
  return equal(doubled, 0) | equal(doubled, size_value(graph, DType::I64, n));
}

/// Of `n` points along the last axis.
Complex along_rows(Complex x, const Expr& n, Transform how) {
  Graph& graph = x.real.graph();
  require_sizes(graph, at_least(n, 1), "the number of points is not positive");
  if (how.half == Half::Input) {
    // The missing half would add the conjugate of each term, which doubles its real part.
    x = resized(x, n / 2 + 1);
    const Value is_single = is_own_mirror(graph, n);
    x = {select(is_single, x.real, x.real * 2),
         x.imaginary ? select(is_single, 0, x.imaginary * 2) : Value()};
  }
  const Complex y = fourier_transform(resized(x, n), how.is_inverse);
  if (how.half == Half::Input) return {y.real};
  if (how.half == Half::Neither) return y;
  const Complex first =
      y.each([&](Value part) { return slice(part, part.rank() - 1, 0, n / 2 + 1); });
  // Exactly 0, or the angle of a negative number could be either pi or -pi.
  return {first.real, select(is_own_mirror(graph, n), 0, first.imaginary)};
}

Complex scaled(const Complex& x, const Expr& points, Scaling scaling) {
  if (scaling == Scaling::None) return x;
  const Value count = size_value(x.real.graph(), DType::F64, points);
  const Value factor =
      convert(1 / (scaling == Scaling::Length ? count : sqrt(count)), x.real.dtype());
  return x.each([&](Value part) { return part * factor; });
}

/// The last of `axes` is the one that is halved.
Argument transformed(Complex x, const Ints& axes, const Shape& lengths, Transform how,
                     Scaling scaling) {
  require(!axes.empty() && axes.size() == lengths.size(),
          "expected a length for each of at least one dimension");
  require(how.half != Half::Output || !x.imaginary, "expected a real tensor");
  const int64_t last = x.real.rank() - 1;
  for (size_t turn = 0; turn < axes.size(); ++turn) {
    const size_t i = how.half == Half::Output ? axes.size() - 1 - turn : turn;
    const Transform own{how.is_inverse, i + 1 == axes.size() ? how.half : Half::Neither};
    x = along_rows(x.each([&](Value part) { return move_axis(part, axes[i], last); }), lengths[i],
                   own)
            .each([&](Value part) { return move_axis(part, last, axes[i]); });
  }
  x = scaled(x, numel(lengths), scaling);
  return how.half == Half::Input ? Argument(x.real) : x.tensor();
}

Scaling scaling_for(const Argument& norm, bool is_inverse) {
  const std::string name = norm ? norm.text() : "backward";
  require(name == "backward" || name == "forward" || name == "ortho", "unknown normalization '{}'",
          name);
  if (name == "ortho") return Scaling::RootOfLength;
  return (name == "backward") == is_inverse ? Scaling::Length : Scaling::None;
}

/// Those in torch.fft take one dimension and `n`, or several and `s`.
Definition public_transform(Transform how) {
  return [how](const Call& c) {
    const Complex x = operand(c, c[0]);
    const int64_t rank = x.real.rank();
    Shape lengths = c[c.has("n") ? "n" : "s"].sizes();
    require(std::ssize(lengths) <= rank, "there are more lengths than dimensions");
    const Ints axes = c["dim"] ? wrap_dims(c["dim"], x.real)
                               : axis_range(lengths.empty() ? 0 : rank - std::ssize(lengths), rank);
    if (lengths.empty()) lengths.assign(axes.size(), -1);
    for (size_t i = 0; i < std::min(axes.size(), lengths.size()); ++i) {
      const Expr& own = x.real.size(axes[i]);
      if (lengths[i] == -1)
        lengths[i] = how.half == Half::Input && i + 1 == axes.size() ? (own - 1) * 2 : own;
    }
    return transformed(x, axes, lengths, how, scaling_for(c["norm"], how.is_inverse));
  };
}

/// _fft_c2c, _fft_r2c and _fft_c2r, which is what torch.compile has.
Argument kernel_transform(const Call& c) {
  const Complex x = operand(c, c[0]);
  const Ints axes = wrap_dims(c["dim"], x.real);
  Shape lengths = pick(x.real.shape(), axes);
  Transform how{c.has("forward") && !c["forward"].flag(),
                c["onesided"].flag() ? Half::Output : Half::Neither};
  if (c.has("last_dim_size") && !axes.empty()) {
    how = {true, Half::Input};
    lengths.back() = c["last_dim_size"].size();
  }
  return transformed(x, axes, lengths, how, static_cast<Scaling>(c["normalization"].integer()));
}

/// How stft and istft cut a signal into frames.
struct Framing {
  Framing(const Call& c, DType dtype)
      : length(c["n_fft"].integer()),
        hop(c["hop_length"] ? c["hop_length"].integer() : length / 4) {
    const int64_t own = c["win_length"] ? c["win_length"].integer() : length;
    require(length > 0 && hop > 0 && 0 < own && own <= length,
            "n_fft, hop_length or win_length is out of range");
    const Complex given =
        c["window"] ? operand(c, c["window"]) : Complex{full(c.graph(), {dtype, {own}}, 1)};
    require<UnsupportedError>(given.real.dtype() == dtype,
                              "the window has another dtype than the signal");
    const int64_t before = (length - own) / 2;
    window = given.each(
        [&](Value part) { return pad(conformed(part, {own}), {before}, {length - own - before}); });
  }

  int64_t length;
  int64_t hop;
  Complex window;
};

Argument stft(const Call& c) {
  Complex x = operand(c, c[0]);
  const int64_t last = x.real.rank() - 1;
  require(last == 0 || last == 1, "expected a signal of 1 or 2 dimensions");
  const Framing f(c, x.real.dtype());
  c.ignore({"pad_mode"});
  if (c["center"].flag()) {
    x = x.each([&](Value part) {
      const Argument::List margins(2, Expr(f.length / 2));
      const Argument padded = c.run(
          "aten::pad", {{"self", with_rank(part, 3)}, {"pad", margins}, {"mode", c["pad_mode"]}});
      return reshape(padded.value(), replaced(part.shape(), last, padded.value().size(2)));
    });
  }
  const bool is_complex = x.imaginary || f.window.imaginary;
  const bool is_onesided = c["onesided"] ? c["onesided"].flag() : !is_complex;
  require(!is_onesided || !is_complex, "a complex signal or window has no onesided transform");
  require(is_complex || c["return_complex"], "a real signal needs return_complex");

  const Complex frames = x.each([&](Value part) {
    return c
        .run("aten::unfold", {{"self", part},
                              {"dimension", Expr(last)},
                              {"size", Expr(f.length)},
                              {"step", Expr(f.hop)}})
        .value();
  });
  const Complex spectra =
      along_rows(frames * f.window, f.length, {false, is_onesided ? Half::Output : Half::Neither});
  const Complex y =
      scaled(spectra, f.length, c["normalized"].flag() ? Scaling::RootOfLength : Scaling::None)
          .each([&](Value part) { return swap_axes(part, last, last + 1); });
  if (!c["return_complex"] || c["return_complex"].flag()) return y.tensor();
  return concat({insert_axis(y.real, y.real.rank()), insert_axis(y.imaginary, y.real.rank())},
                y.real.rank());
}

/// Adds up frames[batch, frame, sample] that start `hop` apart. They go in pieces of that length.
Value overlapped(Value frames, int64_t hop) {
  Graph& graph = frames.graph();
  const auto [batch, count, length] = std::tuple(frames.size(0), frames.size(1), frames.size(2));
  const Expr pieces = ceil_div(length, hop);
  const Value cut =
      reshape(pad(frames, {0, 0, 0}, {0, 0, pieces * hop - length}), {batch, count, pieces, hop});
  const Value sums =
      scatter(Op::ScatterAdd, full(graph, {frames.dtype(), {count + pieces - 1, batch, hop}}, 0),
              {insert_axis(iota(graph, count), 1) + iota(graph, pieces)}, move_axis(cut, 0, 2));
  return slice(reshape(swap_axes(sums, 0, 1), {batch, sums.size(0) * hop}), 1, 0,
               (count - 1) * hop + length);
}

Argument istft(const Call& c) {
  constexpr double kLeastWeight = 1e-11;
  const Complex given = operand(c, c[0]);
  require(given.imaginary && (given.real.rank() == 2 || given.real.rank() == 3),
          "expected a complex tensor of 2 or 3 dimensions");
  require_sizes(c.graph(), at_least(numel(given.real.shape()), 1), "the input is empty");
  const Framing f(c, given.real.dtype());
  require<UnsupportedError>(!f.window.imaginary, "the window is complex");
  Complex x = given.each([](Value part) { return swap_axes(with_rank(part, 3), 1, 2); });
  const bool is_onesided = c["onesided"] ? c["onesided"].flag() : x.real.size(2) != f.length;
  const bool is_complex = c["return_complex"].flag();
  require(x.real.size(2) == (is_onesided ? (f.length / 2) + 1 : f.length),
          "the number of frequencies does not fit n_fft");
  require(!is_complex || !is_onesided, "a onesided spectrum has no complex signal");
  require(f.hop <= (c["win_length"] ? c["win_length"].integer() : f.length),
          "hop_length is over win_length");

  x = scaled(along_rows(x, f.length, {true, is_complex ? Half::Neither : Half::Input}), f.length,
             c["normalized"].flag() ? Scaling::RootOfLength : Scaling::Length);
  const Value window = f.window.real;
  const Value weights =
      overlapped(broadcast(window * window, {1, x.real.size(1), f.length}), f.hop);
  const int64_t margin = c["center"].flag() ? f.length / 2 : 0;
  const Expr wanted = c["length"] ? c["length"].size() : weights.size(1) - margin * 2;
  const auto inner = [&](Value all) {
    return slice(all, 1, margin, min(wanted, all.size(1) - margin));
  };
  require_sizes(c.graph(), at_least(wanted, 1), "the signal is empty");
  require_data(~(abs(inner(weights)) < kLeastWeight), "the windows add up to zero somewhere");
  const Complex signal =
      x.each([&](Value part) { return inner(overlapped(part * window, f.hop)) / inner(weights); });
  const Complex y = resized(signal, wanted).each([&](Value part) {
    return given.real.rank() == 2 ? remove_axes(part, {0}) : part;
  });
  return is_complex ? Argument(y.tensor()) : y.real;
}

/// `height` gets the places in the window, from 0 to 1.
Definition window_function(const std::function<Value(const Call&, Value)>& height) {
  return [height](const Call& c) {
    const DType dtype = c["dtype"].dtype_or(c.default_float());
    require(is_float(dtype), "expected a floating-point dtype");
    const Expr length = c["window_length"].size();
    const bool is_periodic = !c.has("periodic") || c["periodic"].flag();
    const Value steps = size_value(c.graph(), DType::F64, max(length - (is_periodic ? 0 : 1), 1));
    const Value y = height(c, convert(iota(c.graph(), length), DType::F64) / steps);
    return convert(select(size_value(c.graph(), DType::I64, length) > 1, y, 1), dtype);
  };
}

Value cosine_of_turns(Value turns) { return map(Fn::Cos, {turns * (2 * std::numbers::pi)}); }

Value hamming(const Call& c, Value t) {
  const double alpha = c.has("alpha") ? c["alpha"].number() : 0.54;
  const double beta = c.has("beta") ? c["beta"].number() : 0.46;
  return cosine_of_turns(t) * -beta + alpha;
}

Value blackman(const Call& /*unused*/, Value t) {
  return cosine_of_turns(t * 2) * 0.08 - cosine_of_turns(t) * 0.5 + 0.42;
}

Value bartlett(const Call& /*unused*/, Value t) { return 1 - abs(t * 2 - 1); }

}  // namespace

void define_spectra(Library& library) {
  library.define_real_and_complex("fft_fft fft_fft2 fft_fftn",
                                  public_transform({false, Half::Neither}));
  library.define_real_and_complex("fft_ifft fft_ifft2 fft_ifftn",
                                  public_transform({true, Half::Neither}));
  library.define_real_and_complex("fft_rfft fft_rfft2 fft_rfftn",
                                  public_transform({false, Half::Output}));
  library.define_real_and_complex("fft_irfft fft_irfft2 fft_irfftn",
                                  public_transform({true, Half::Input}));
  library.define_real_and_complex("fft_hfft fft_hfft2 fft_hfftn",
                                  public_transform({false, Half::Input}));
  library.define_real_and_complex("fft_ihfft fft_ihfft2 fft_ihfftn",
                                  public_transform({true, Half::Output}));
  library.define_real_and_complex("_fft_c2c _fft_r2c _fft_c2r", kernel_transform);
  library.define_real_and_complex("stft", stft);
  library.define_real_and_complex("istft", istft);
  library.define_traced("hamming_window", window_function(hamming));
  library.define_traced("blackman_window", window_function(blackman));
  library.define_traced("bartlett_window", window_function(bartlett));
}

}  // namespace afterglow::aten

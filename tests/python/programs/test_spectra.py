"""Fourier transforms and complex numbers."""

import numpy
import pytest
import torch
from programs_support import Net, R, check_calls, check_without_pytorch
from support import assert_same
from torch import fft, nn
from torch.export import Dim

import afterglow


def close(actual, expected):
    """A transform's rounding is in proportion to its largest result, and not to each."""
    torch.testing.assert_close(actual, expected, rtol=1e-4, atol=2e-4)


def complex_noise(*shape):
    return R(shape, dtype=torch.complex64)


@pytest.mark.parametrize("length", [1, 2, 7, 64, 97, 400, 2 * 127, 1024])
def test_transforms_of_any_length(length):
    def transforms(x, z):
        spectrum = fft.rfft(x)
        return spectrum, fft.irfft(spectrum * 2, length), fft.fft(z, norm="ortho"), fft.ifft(z)

    calls = [(R(n, length), complex_noise(n, length)) for n in (3, 1)]
    check_calls(transforms, calls, ({0: Dim("n")},) * 2, close)


def test_transforms_along_other_axes():
    def transforms(x):
        return fft.irfft2(fft.rfft2(x).conj(), x.shape[1:]), fft.rfft(x, 9, dim=0), fft.fftn(x).real

    check_calls(transforms, [(R(4, 6, 10),)], same=close)


def test_a_transform_of_varying_length():
    def convolve(x):
        return fft.irfft(fft.rfft(x) ** 2, x.shape[1]) / x.shape[1]

    check_calls(convolve, [(R(2, n),) for n in (12, 37, 256)], ({1: Dim("n", min=4)},), close)


def test_work_grows_as_n_log_n():
    def flops(length):
        fast = afterglow.compile(lambda x: fft.rfft(x).abs(), (R(length),), fallback=False)
        return sum(row.flops for row in fast.profile(R(length)).kernels)

    assert 0 < flops(1 << 16) < 64 * flops(1 << 12)


@pytest.mark.parametrize(
    "options",
    [{}, {"center": False}, {"win_length": 48, "normalized": True}, {"onesided": False}],
    ids=str,
)
def test_stft_and_back(options):
    def filtered(m, wave):
        spectrum = torch.stft(wave, 64, 16, window=m.window, return_complex=True, **options)
        return spectrum, torch.istft(spectrum * 0.5, 64, 16, window=m.window, **options)

    model = Net(filtered, window=torch.hamming_window(options.get("win_length", 64)))
    calls = [(R(2, n),) for n in (400, 777, 128)]
    check_calls(model, calls, ({1: Dim("n", min=128, max=9999)},), close)


@pytest.mark.parametrize("length", [0, 1, 2, 9])
def test_windows(length):
    def windows(x):
        kinds = (
            torch.hann_window,
            torch.hamming_window,
            torch.blackman_window,
            torch.bartlett_window,
        )
        made = [kind(length, periodic) for kind in kinds for periodic in (False, True)]
        return [x * window for window in (*made, torch.hamming_window(length, True, 0.6, 0.3))]

    check_calls(windows, [(R(length),)])


def test_a_log_mel_classifier_takes_any_length(tmp_path):
    def classify(m, wave):
        power = torch.stft(wave, 400, 160, window=m.window, return_complex=True).abs() ** 2
        features = (m.mel @ power).clamp(min=1e-10).log10()
        return m.head(m.conv(features).relu().mean(-1))

    layers = {"conv": nn.Conv1d(40, 16, 3, padding=1), "head": nn.Linear(16, 5)}
    model = Net(classify, window=torch.hann_window(400), mel=torch.rand(40, 201), **layers)
    calls = [(R(1, n),) for n in (16000, 201, 54321)]
    fast = check_calls(model, calls, ({1: Dim("n", min=201)},), close)["cpu"]
    check_without_pytorch(fast, calls[-1], tmp_path)


def test_rotary_embeddings():
    def rotate(m, x):
        pairs = torch.view_as_complex(x.unflatten(-1, (-1, 2)))
        return torch.view_as_real(pairs * m.turns[: x.shape[0]]).flatten(-2)

    model = Net(rotate, turns=torch.polar(torch.ones(32, 4), R(32, 4)))
    check_calls(model, [(R(n, 8),) for n in (5, 1, 32)], ({0: Dim("n", max=32)},))


def test_complex_arithmetic():
    def arithmetic(a, b):
        made = torch.complex(a.imag, b.real) / b - 2j
        return made.exp(), (a.conj() * b).angle(), a @ b.T, a.sum(0), torch.cat([a, b]).abs()

    models = check_calls(arithmetic, [(complex_noise(3, 4), complex_noise(3, 4) + 3)])
    a, b = complex_noise(3, 4), complex_noise(3, 4) + 3
    results = models["loaded"](a.numpy(), b.numpy())
    assert results[0].dtype == numpy.complex64
    assert_same([torch.from_numpy(x) for x in results], list(arithmetic(a, b)))
    assert_same(models["cpu"](a.conj(), b), arithmetic(a.conj(), b))


def test_complex_functions_at_their_edges():
    def functions(z):
        return z.sqrt(), z**0.5, z**0, z == z.conj(), z != 1, torch.ones_like(z)

    edges = torch.tensor([0, 1, -4, complex(-4, -0.0), 2j, -1e-3j, 1e3 + 1e-3j, -3 - 4j])
    check_calls(functions, [(edges,), (complex_noise(8),)])
    large = torch.tensor([100 + 0j, 89 + 1.5j])
    torch.testing.assert_close(
        afterglow.compile(torch.exp, large, fallback=False)(large), large.exp()
    )


def test_istft_to_the_length_of_the_input():
    def enhance(x):
        window = torch.hann_window(16)
        spectrum = torch.stft(x, 16, 4, window=window, return_complex=True)
        return torch.istft(spectrum * 0.5, 16, 4, window=window, length=x.shape[0])

    check_calls(enhance, [(R(n),) for n in (64, 41, 130)], ({0: Dim("n", min=32)},))


def test_a_complex_tensor_and_its_pairs_see_each_other_s_writes():
    def write(x):
        z = torch.complex(x, x * 2)
        pairs = torch.view_as_real(z)
        pairs[1:, 1] = 3
        before = z * 1
        z.imag.neg_()
        return before, pairs[:, 1:]

    check_calls(write, [(R(3),)])

"""Ctrl-C, other signals and forks in the middle of long work."""

import contextlib
import io
import os
import signal
import threading

import pytest
import torch
from torch import nn

import afterglow

TAPS = 8192
SHORT = torch.ones(1, 16, TAPS + 3)
#: A call on this takes 2e12 multiply-adds, in one kernel.
ENDLESS = torch.ones(1, 16, 1_000_000)


class Counting(nn.Module):
    """Returns how many calls it has finished, which shows whether one was ended or waited for."""

    def __init__(self):
        super().__init__()
        self.filter = nn.Conv1d(16, 16, TAPS)
        self.register_buffer("calls", torch.zeros((), dtype=torch.int64))
        self.eval()

    def forward(self, x):
        y = self.filter(x)
        self.calls += 1
        return y, self.calls.clone()


def compiled(**options):
    sizes = ({2: torch.export.Dim("length", min=TAPS + 1)},)
    return afterglow.compile(Counting(), (SHORT,), dynamic_shapes=sizes, fallback=False, **options)


def loaded(**options):
    file = io.BytesIO()
    compiled().save(file)
    return afterglow.load(file.getvalue(), **options)


def through_dynamo():
    model = torch.compile(
        Counting(), backend="afterglow", dynamic=True, options={"fallback": False}
    )
    return torch.no_grad()(model)


@contextlib.contextmanager
def signalled(handler):
    """Once the process has worked for a moment."""
    before = signal.signal(signal.SIGVTALRM, handler)
    signal.setitimer(signal.ITIMER_VIRTUAL, 0.1)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, before)


@pytest.mark.parametrize(
    "make",
    [
        compiled,
        lambda: compiled(backend="interpreter"),
        lambda: loaded(threads=1),
        lambda: loaded(threads=3),
        through_dynamo,
    ],
)
def test_ctrl_c_ends_a_call_and_leaves_the_state(make):
    model = make()
    before, _ = model(SHORT)
    with pytest.raises(KeyboardInterrupt), signalled(signal.default_int_handler):
        model(ENDLESS)
    after, calls = model(SHORT)
    assert calls == 2
    assert torch.equal(after, before)


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize(
    "function",
    [
        lambda x: (x[:, None] - x).abs().sum(),
        lambda x: (x.view(-1, 1, 4) - x.view(-1, 4)).abs().sum((0, 1)),
        lambda x: x.repeat(16).sort().values[:5],
    ],
)
def test_ctrl_c_ends_one_long_task(function, threads):
    """Without that, the call would take most of a minute or much more."""
    file, x = io.BytesIO(), torch.randn(16)
    sizes = ({0: 4 * torch.export.Dim("n", min=2)},)
    afterglow.compile(function, (x,), dynamic_shapes=sizes, fallback=False).save(file)
    model, large, seen = afterglow.load(file.getvalue(), threads=threads), torch.randn(1 << 22), []

    def handler(*_):  # between tasks it could run only once
        if len(seen) == 3:
            raise KeyboardInterrupt
        seen.append(signal.setitimer(signal.ITIMER_VIRTUAL, 0.1))

    with pytest.raises(KeyboardInterrupt), signalled(handler):
        model(large)
    torch.testing.assert_close(model(x), function(x))


def test_ctrl_c_ends_a_compilation(tmp_path, monkeypatch):
    model = nn.Sequential(*(nn.Linear(n, n + 1) for n in range(40, 240))).eval()
    afterglow.compile(model, (torch.ones(13, 40),), backend="interpreter").save(tmp_path / "m")
    monkeypatch.setenv("AFTERGLOW_CACHE", str(tmp_path / "code"))
    with pytest.raises(KeyboardInterrupt), signalled(signal.default_int_handler):
        afterglow.load(tmp_path / "m", threads=2)
    assert len(list(tmp_path.glob("code/*"))) < 2  # the weights' program may have been finished


def test_a_handler_that_returns_runs_during_the_call_and_does_not_end_it():
    model, other, seen = loaded(threads=2), loaded(threads=2), []

    def handler(*_):
        file = io.BytesIO()
        model.save(file)
        seen.append((file.getvalue(), other(SHORT)))

    for calls, doublings in enumerate(range(12, 21), start=1):
        seen.clear()
        with signalled(handler):
            y, count = model(ENDLESS[..., : TAPS + (1 << doublings)])
        assert count == calls
        assert (y == y[..., :1]).all()
        if seen and afterglow.load(seen[0][0])(SHORT)[1] == calls:  # saved before the call's end
            return
    pytest.fail("the handler always waited for the call")


def test_a_handler_that_wants_the_state_in_use_gets_an_error():
    model = loaded()
    with pytest.raises(afterglow.Error, match="signal handler"), signalled(lambda *_: model(SHORT)):
        model(ENDLESS)
    assert model(SHORT)[1] == 1


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_child_that_is_forked_during_a_call_has_the_state_from_before():
    model, statuses, short = loaded(threads=2), [], SHORT.numpy()
    is_busy = threading.Event()

    def fork():
        is_busy.wait()
        if (child := os.fork()) == 0:
            signal.signal(signal.SIGALRM, signal.SIG_DFL)
            signal.alarm(60)
            os._exit(int(model(short)[1]))
        statuses.append(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))

    def wait_for_the_child(*_):
        is_busy.set()
        forker.join()
        raise TimeoutError

    forker = threading.Thread(target=fork, daemon=True)
    forker.start()
    with pytest.raises(TimeoutError), signalled(wait_for_the_child):
        model(ENDLESS)
    assert statuses == [1]

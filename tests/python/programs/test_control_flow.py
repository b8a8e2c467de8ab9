"""Branches and loops."""

import contextlib

import pytest
import torch
from programs_support import Net, R, check_calls, routes
from support import assert_same, run_python, since
from torch import nn
from torch._higher_order_ops import map as map_rows, scan, while_loop
from torch.export import Dim

import afterglow

ROWS = ({0: Dim("n", max=99)},)
SIGNS = [(R(4, 5) + 3,), (R(4, 5) - 3,)]


def by_sign(x, positive, negative):
    return torch.cond(x.sum() > 0, positive, negative, (x,))


BRANCHES = {
    "plain": lambda x: by_sign(x, lambda x: x.sin(), lambda x: x.cos() * 2),
    "two results": lambda x: by_sign(x, lambda x: (x + 1, x.sum(0)), lambda x: (x * 2, x.prod(0))),
    "other shapes": lambda x: by_sign(x, lambda x: x[:1] * 2, lambda x: x.repeat(2, 1)) + 1,
    "nested": lambda x: by_sign(
        x,
        lambda x: by_sign(x - 3, torch.exp, torch.tanh),
        lambda x: by_sign(-x, torch.abs, torch.neg),
    ),
    "sizes from data": lambda x: by_sign(x, lambda x: x[x > 3].sum(), lambda x: x[x < -3].sum()),
    "on a size": lambda x: torch.cond(x.shape[0] > 2, torch.sin, torch.cos, (x,)),
}


@pytest.mark.parametrize("name", BRANCHES)
def test_cond(name):
    calls = [*SIGNS, *((R(n, 5) + shift,) for n in (2, 9) for shift in (3, -3))]
    check_calls(BRANCHES[name], calls, ROWS)


def test_cond_at_sizes_0_and_1():
    check_calls(BRANCHES["plain"], [*SIGNS, (R(1, 5),), (R(0, 5),)], ROWS)


BODIES = {
    "size 1": lambda x: x * 2 if x.shape[0] == 1 else x * 3,
    "a threshold": lambda x: x * 2 if x.shape[0] > 4 else x * 3,
    "a clamped size": lambda x: x + x[:3].shape[0],
}


@pytest.mark.parametrize("name", BODIES)
def test_python_in_a_body_holds_only_for_its_sizes(name):
    def branch(x):
        return torch.cond(x.abs().sum() > 0, BODIES[name], torch.cos, (x,))

    fast = afterglow.compile(branch, R(6, 2), dynamic_shapes=ROWS, fallback=False)
    # Older releases guard a slice in a body on the whole of its side of the clamp.
    may_be_refused = (1, 2) if name == "a clamped size" and torch.__version__ < "2.16" else (2,)
    for size in (9, 1, 2):
        with contextlib.suppress(*[afterglow.InputError] * (size in may_be_refused)):
            assert_same(fast(x := R(size, 2)), BODIES[name](x))


def test_a_body_reads_the_shape_of_a_clamped_operand():
    def branch(x):
        return torch.cond(x.abs().sum() > 0, BODIES["a threshold"], torch.cos, (x[:5] * 1,))

    fast = afterglow.compile(branch, R(6, 2), dynamic_shapes=ROWS, fallback=False)
    assert_same(fast(x := R(9, 2)), x[:5] * 2)
    with pytest.raises(afterglow.InputError):
        fast(R(3, 2))


def test_strides_in_a_body_exclude_no_size():
    def pool(m, x):
        return torch.cond(
            x.sum() > 0, lambda t: m.conv(t).relu().mean(2), lambda t: t.mean(2), (x,)
        )

    calls = [(R(2, 3, n) + 1,) for n in (9, 2, 1)]
    check_calls(Net(pool, conv=nn.Conv1d(3, 3, 3, 2, 1)), calls, ({2: Dim("n")},))


def test_a_scan_takes_one_step_of_one_row():
    def total(xs):
        return scan(lambda c, x: (c + x, c * 2), torch.zeros(xs.shape[1]), xs)

    check_calls(total, [(R(5, 3),), (R(1, 1),)], ({0: Dim("steps"), 1: Dim("batch")},))


def test_branches_have_their_own_weights():
    model = Net(lambda m, x: by_sign(x, m.a, m.b), a=nn.Linear(5, 70), b=nn.Linear(5, 70))
    check_calls(model, SIGNS)


def test_the_branch_that_is_not_taken_cannot_fail():
    def lookup(table, i):
        return torch.cond(i.max() < 4, lambda t, i: t[i], lambda t, i: t[i * 0] * 0, (table, i))

    check_calls(lookup, [(R(4, 3), torch.tensor([i, 0])) for i in (2, 400)])


def test_a_branch_writes_to_its_operand():
    def bump(x, counts):
        def count(x, counts):
            counts[0] += 1
            return x * 2

        return torch.cond(x.sum() > 0, count, lambda x, counts: x * 3, (x, counts))

    check_calls(bump, [(x, torch.zeros(3)) for (x,) in SIGNS])


def write_row(rows, x, at):
    rows.index_copy_(0, at, x)
    return x * 2


def write_if(m, x, at):
    return torch.cond(x.sum() > 0, write_row, lambda rows, x, at: x * 3, (m.rows, x, at))


def write_unless(m, x, at):
    return torch.cond(x.sum() > 0, lambda rows, x, at: x + rows[at], write_row, (m.rows, x, at))


def write_while(m, x, at):
    def step(i, x):
        return i + 1, write_if(m, x, at + i) - 1

    return while_loop(lambda i, x: i < 3, step, (torch.tensor(0), x))[1]


@pytest.mark.parametrize("write", [write_if, write_unless, write_while])
def test_a_write_in_a_body_copies_no_buffer(write):
    def step(m, x, at):
        return write(m, x, at), m.rows[:6] * 1

    calls = [(torch.full((1, 4), x), torch.tensor([i])) for i, x in enumerate([0.3, -1.0, 2.0])]
    models = check_calls(Net(step, rows=R(4096, 4)), calls)
    assert models["loaded"].explain().arena_bytes < 4096


@pytest.mark.parametrize(("rows", "steps"), [(50, 20), (4, 20), (4000, 1500)])
def test_a_failure_undoes_the_writes_of_every_iteration(rows, steps):
    def fill(m, places):
        def step(i):
            m.rows.index_add_(0, places[i[None]], torch.ones(1, 2))
            return (i + 1,)

        while_loop(lambda i: i < steps, step, (torch.tensor(0),))
        return m.rows * 1

    good = torch.randint(rows, (steps,))
    bad = torch.cat([good[:-1], torch.tensor([rows])])
    model = Net(fill, rows=R(rows, 2))
    for fast in routes(model, (good,)).values():
        with pytest.raises(IndexError):
            fast(bad)
        assert_same(fast(good), model.rows + good.bincount(minlength=rows)[:, None])


def test_a_loop_writes_to_a_buffer():
    def fill(m, x, count):
        def step(i, x):
            m.rows.index_copy_(0, i[None], x[None])
            return i + 1, m.rows.sum(0)

        return while_loop(lambda i, x: i < count, step, (torch.tensor(0), x))[1], m.rows * 1

    check_calls(Net(fill, rows=torch.zeros(6, 3)), [(R(3), torch.tensor(n)) for n in (2, 0, 6)])


@since("2.14", "export refuses it")
def test_a_scan_writes_to_a_buffer():
    def count(m, xs):
        def step(total, x):
            m.steps.add_(1)
            return total + x, x * m.steps

        return scan(step, torch.zeros(3), xs)

    check_calls(Net(count, steps=torch.zeros(3)), [(R(4, 3),), (R(4, 3),)])


def test_while_loop():
    def halve(x):
        return while_loop(
            lambda i, x: x.abs().sum() > 1, lambda i, x: (i + 1, x / 2), (torch.tensor(0), x)
        )

    check_calls(
        halve, [(R(n, 5) * scale,) for n, scale in [(4, 9), (3, 1e-3), (1, 99), (0, 1)]], ROWS
    )


def test_a_loop_counts_in_python_and_fills_rows():
    def powers(x, count):
        def step(i, out, x):
            torch._check(i >= 0)
            torch._check(i < 8)
            out = out.clone()
            out[i] = x
            return i + 1, out, x * 1.5

        return while_loop(lambda i, out, x: count > i, step, (0, x.new_zeros(8, 5), x))

    check_calls(powers, [(R(5), torch.tensor(count)) for count in (3, 0, 1, 8)])


def double_rows(x, count):
    def step(i, rows):
        torch._check(i >= 0)
        torch._check(i < rows.shape[0])
        rows = rows.clone()
        rows[i] *= 2
        return i + 1, rows

    return while_loop(lambda i, rows: (count > i) & (rows.sum() < 99), step, (0, x))[1]


def test_a_check_that_leaves_a_counter_one_value():
    one = (torch.ones(1, 3), torch.tensor(1))
    models = check_calls(double_rows, [one])
    check_calls(double_rows, [(torch.ones(4, 3), torch.tensor(4)), one], (*ROWS, None))
    compiled = torch.compile(double_rows, backend="afterglow", options={"fallback": False})
    with torch.no_grad():
        assert_same(compiled(*one), one[0] * 2)
    with pytest.raises(afterglow.Error):
        models["cpu"](one[0], torch.tensor(2))


def test_greedy_decoding_stops_at_a_token():
    def generate(m, token):
        def step(i, token, tokens):
            following = m.head(m.embed(token).tanh()).argmax(-1)
            return i + 1, following, tokens.index_copy(0, i[None], following)

        start = (torch.tensor(0), token, torch.full((12,), -1))
        return while_loop(lambda i, t, _: (i < 12) & (t[0] != 3), step, start)

    model = Net(generate, embed=nn.Embedding(9, 16), head=nn.Linear(16, 9))
    check_calls(model, [(torch.tensor([token]),) for token in range(9)])


@pytest.mark.parametrize("reverse", [False, True])
def test_scan(reverse):
    def smooth(m, xs):
        def step(h, x):
            h = (m.mix(h) + x).tanh()
            return h, h.sum() * 2

        return scan(step, torch.zeros(5), xs, reverse=reverse)

    check_calls(Net(smooth, mix=nn.Linear(5, 5)), [(R(n, 5),) for n in (4, 1, 30)], ROWS)


def test_map():
    def scaled(xs, y):
        return map_rows(lambda x, y: (x.softmax(0) * y, x.max()), xs, y)

    check_calls(scaled, [(R(n, 5), R(5)) for n in (4, 1, 30)], (*ROWS, None))


def test_an_index_error_in_a_loop_raises_and_leaves_the_state():
    def follow(m, start):
        m.calls.add_(1)
        _, end = while_loop(
            lambda n, i: n < 3, lambda n, i: (n + 1, m.links[i]), (torch.tensor(0), start)
        )
        return end, m.calls * 1

    model = Net(follow, links=torch.tensor([1, 0, 3, 99]), calls=torch.zeros(()))
    for fast in routes(model, (torch.tensor([0]),)).values():
        with pytest.raises(IndexError, match="dimension of size 4"):
            fast(torch.tensor([2]))
        assert_same(fast(torch.tensor([0])), (torch.tensor([1]), torch.tensor(1.0)))


@pytest.mark.parametrize("backend", ["cpu", "interpreter"])
def test_ctrl_c_ends_an_endless_loop(backend):
    assert "ended 3" in run_python(f"""
        import os, signal, threading, torch, afterglow
        from torch._higher_order_ops import while_loop
        count = lambda x, step: while_loop(lambda x: x < 3, lambda x: (x + step,), (x,))[0]
        zero, one = torch.tensor(0), torch.tensor(1)
        fast = afterglow.compile(count, (zero, one), backend={backend!r}, fallback=False)
        signal.signal(signal.SIGINT, signal.default_int_handler)
        threading.Timer(0.3, os.kill, (os.getpid(), signal.SIGINT)).start()
        try:
            fast(zero, zero)
        except KeyboardInterrupt:
            print("ended", int(fast(zero, one)))
    """)


def test_a_body_that_cannot_be_compiled_is_named():
    def solve(x):
        return by_sign(x, lambda x: torch.linalg.eigvalsh(x @ x.T), lambda x: x.sum(1))

    with pytest.raises(afterglow.UnsupportedError, match=r"cond.*eigvalsh"):
        afterglow.compile(solve, SIGNS[0], fallback=False)


def test_torch_compile_takes_control_flow():
    fast = torch.compile(BRANCHES["nested"], backend="afterglow", options={"fallback": False})
    for (x,) in SIGNS:
        assert_same(fast(x), BRANCHES["nested"](x))


def test_a_size_of_1_gets_its_own_path():
    def centred(m, x):
        m.calls.add_(1)
        y = m.layer(x)
        return (y - y.mean(0) if x.shape[0] > 1 else y * 2) + m.calls

    model = Net(centred, layer=nn.Linear(5, 300), calls=torch.zeros(()))
    models = check_calls(model, [(R(n, 5),) for n in (4, 1, 0, 2, 1)], ROWS)
    for fast in models.values():
        assert fast.explain().sizes == (afterglow.SizeRange("n", 0, 99),)
        assert fast.profile(R(1, 5)).kernels


def test_a_path_with_another_rank_is_refused_and_the_rest_is_saved():
    def unbatch(x):
        return x[0] * 2 if x.shape[0] == 1 else x * 2

    for fast in check_calls(unbatch, [(R(n, 3),) for n in (4, 2)], ROWS).values():
        with pytest.raises(afterglow.InputError):
            fast(R(1, 3))


def test_a_view_that_is_traced_with_one_row_keeps_its_size_open():
    check_calls(
        lambda x: x.split([1, x.shape[0] - 1])[1],
        [(R(n, 3),) for n in (2, 1, 5)],
        ({0: Dim("n", min=1)},),
    )


def test_a_size_of_1_beside_a_check_of_the_data():
    def double(x):
        y = x * 2 if x.shape[0] != 1 else x + x
        return y + torch.arange((x > 0).sum().item()).sum()

    check_calls(double, [(R(n),) for n in (4, 1)], ({0: Dim("n")},))


LAYERS = {
    "lstm": lambda: nn.LSTM(6, 8, 2, batch_first=True),
    "lstm both ways": lambda: nn.LSTM(6, 8, 2, bidirectional=True, bias=False),
    "lstm projected": lambda: nn.LSTM(6, 8, proj_size=3),
    "gru": lambda: nn.GRU(6, 20, 3, dropout=0.5),
    "gru both ways": lambda: nn.GRU(6, 8, 2, batch_first=True, bidirectional=True),
    "tanh": lambda: nn.RNN(6, 8, 2),
    "relu": lambda: nn.RNN(6, 8, nonlinearity="relu", bidirectional=True),
}


@pytest.mark.filterwarnings("ignore:LSTM with projections", "ignore:The tensor attributes")
@pytest.mark.parametrize("name", LAYERS)
def test_recurrent_layers_take_any_length_and_batch(name):
    calls = [(R(a, b, 6),) for a, b in [(5, 3), (1, 1), (2, 40), (33, 1)]]
    models = check_calls(LAYERS[name]().eval(), calls, ({0: Dim("a"), 1: Dim("b")},))
    assert len(models["cpu"].explain().kernels) < 50


@pytest.mark.filterwarnings("ignore:The tensor attributes")
def test_a_recurrent_layer_streams_with_its_state_in_a_buffer():
    def stream(m, x):
        y, h = m.gru(x, m.hidden)
        m.hidden.copy_(h)
        return y[-1]

    model = Net(stream, gru=nn.GRU(6, 8, 2), hidden=torch.zeros(2, 8))
    check_calls(model, [(R(n, 6),) for n in (5, 1, 9)], ROWS)


@pytest.mark.parametrize("bias", [True, False])
@pytest.mark.parametrize("kind", [nn.LSTMCell, nn.GRUCell, nn.RNNCell])
def test_cells_take_any_batch(kind, bias):
    model = Net(lambda m, x: m.cell(x * 2, m.cell(x)), cell=kind(5, 7, bias))
    check_calls(model, [(R(n, 5),) for n in (4, 1, 0, 20)], ROWS)

"""Several functions of one model, and state per sequence."""

import collections
import copy
import io
import pickle
import types
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from programs_support import Net, R, check_calls
from support import assert_same, mapped, reloaded, run_python
from torch import nn
from torch.export import Dim

import afterglow


class Memory(nn.Module):
    def __init__(self):
        super().__init__()
        self.project = nn.Linear(256, 256)
        self.register_buffer("rows", torch.zeros(8, 256))
        self.register_buffer("count", torch.tensor([1]))
        self.eval()

    def write(self, x):
        self.rows.index_copy_(0, self.count % 8, self.project(x))
        self.count.add_(1)

    def forward(self, queries):
        return self.project(queries) @ self.rows.T


def compile_memory(model, **options):
    reads = afterglow.Example((R(3, 256),), dynamic_shapes=({0: Dim("n")},))
    examples = {"forward": reads, "write": (R(1, 256),)}
    return afterglow.compile_methods(model, examples, fallback=False, **options)


@pytest.fixture(params=["compiled", "interpreter", "loaded", "pickled"])
def pair(request):
    eager = Memory().requires_grad_(False)
    backend = "interpreter" if request.param == "interpreter" else "cpu"
    fast = compile_memory(copy.deepcopy(eager), backend=backend)
    again = {"loaded": reloaded, "pickled": lambda x: pickle.loads(pickle.dumps(x))}
    return again.get(request.param, lambda x: x)(fast), eager


def test_functions_share_their_state(pair):
    fast, eager = pair
    assert fast.functions == ("forward", "write")
    for rows in (3, 1, 0, 5):
        x, queries = R(1, 256), R(rows, 256)
        assert fast.write(x) is eager.write(x)
        assert_same(fast(queries), eager(queries))
        assert_same(fast.function("forward")(queries), eager(queries))
    with pytest.raises(afterglow.InputError, match=r"no function 'read'.*'write'"):
        fast.function("read")


def test_states_are_made_copied_and_reset(pair):
    fast, eager = pair
    x, queries, fresh = R(1, 256), R(2, 256), copy.deepcopy(eager)
    fast.write(x)
    eager.write(x)
    new, twin = fast.with_state(fast.new_state()), fast.with_state(fast.state.copy())
    fast.write(x)
    assert_same(new(queries), fresh(queries))
    assert_same(twin(queries), eager(queries))
    assert_same(reloaded(twin)(queries), eager(queries))
    fast.state.reset()
    fast.write(x)
    assert_same(fast(queries), eager(queries))


def test_threads_keep_their_own_sequences(pair):
    fast, eager = pair

    def run(model, xs):
        for x in xs:
            model.write(x)
        return model(xs[0])

    sequences = R(6, 20, 1, 256)
    with ThreadPoolExecutor(6) as pool:
        results = list(pool.map(lambda xs: run(fast.with_state(fast.new_state()), xs), sequences))
    assert_same(results, [run(copy.deepcopy(eager), xs) for xs in sequences])


def test_a_state_fits_only_its_model(pair):
    fast, eager = pair
    with pytest.raises(afterglow.InputError, match="another model"):
        fast.with_state(compile_memory(eager).new_state())


def test_the_weights_are_stored_and_packed_once():
    fast = compile_memory(Memory())
    fast.save(file := io.BytesIO())
    assert len(file.getvalue()) < 1.2 * 256 * 256 * 4
    for model in (fast, reloaded(fast)):
        assert model.write._function.code.steps[0].work.shared_bytes >= 256 * 256 * 4


def test_functions_in_a_lower_precision():
    eager = Memory().requires_grad_(False)
    fast = reloaded(compile_memory(copy.deepcopy(eager), precision="int8_weights"))
    x = R(1, 256)
    fast.write(x)
    eager.write(x)
    assert 0 < (fast(x) - eager(x)).norm() < 0.02 * eager(x).norm()


def test_an_unknown_method_is_named():
    with pytest.raises(ValueError, match="Memory has no method 'read'"):
        afterglow.compile_methods(Memory(), {"read": (R(1, 256),)})


def test_a_state_serves_a_model_that_falls_back():
    model = Net(lambda m, x: torch.special.bessel_j0(m.total.add_(x)), total=torch.ones(3))
    with pytest.warns(afterglow.FallbackWarning):
        fast = afterglow.compile(model, (R(3),))
    fast(R(3))
    x = R(3)
    assert_same(fast.with_state(fast.new_state())(x), torch.special.bessel_j0(1 + x))


def remember(m, x):
    m.past = torch.cat([m.past, m.layer(x)])
    return m.past.softmax(0)[-1] * m.past.shape[0]


@pytest.mark.parametrize("start", [0, 1, 3])
def test_a_buffer_grows_by_assignment(start):
    model = Net(remember, past=R(start, 4), layer=nn.Linear(4, 4))
    calls = [(R(n, 4),) for n in (2, 1, 7, 1)]
    models = check_calls(model, calls, ({0: Dim("n", min=1)},))
    for fast in (models[route] for route in ("loaded", "cpu", "interpreter")):
        x = R(1, 4)
        for stored in (reloaded(fast), mapped(fast)):
            assert_same(stored(x), fast.with_state(fast.state.copy())(x))
        fast.state.reset()
        assert_same(fast(x), copy.deepcopy(model)(x))


def test_a_plain_attribute_is_state_too():
    def accumulate(m, x):
        m.total = m.total * 0.5 + x
        return m.total * 1

    model = Net(accumulate)
    model.total = torch.ones(3)
    check_calls(model, [(R(3),) for _ in range(3)])


def delay(m, x):
    old, m.a = m.a, m.a + x
    return old


def swap(m, x):
    m.a, m.b = m.b, m.a + x
    return m.a - m.b


def difference(m, x):
    y, m.a = x - m.a, x
    return y


def part_ways(m, x):
    m.a, m.b = torch.cat([m.a, x]), torch.cat([m.b, -x])
    return m.a * 1, m.b * 1


@pytest.mark.parametrize("function", [delay, swap, difference, part_ways])
def test_assignment_replaces_a_buffer_and_leaves_the_old_one(function):
    start = torch.ones(2)
    check_calls(Net(function, a=start, b=start), [(R(2),) for _ in range(4)])


def slide(m, x):
    m.a = torch.cat([m.a, x])
    if m.a.shape[0] > 9:
        m.a, m.b = m.a[-9:], m.b + m.a[0]
    return m.a.sum() + m.b


def lag(m, x):
    m.b, m.a = m.a * 2, torch.cat([m.a, x])
    return m.b.sum()


@pytest.mark.parametrize("function", [slide, lag])
def test_assignments_that_show_only_as_a_buffer_grows(function):
    check_calls(Net(function, a=R(2), b=R(2)), [(R(2),) for _ in range(7)])


def test_only_the_path_for_size_1_assigns():
    def decode(m, x):
        if x.shape[0] == 1:
            m.last = m.last + x[0]
        return x + m.last

    check_calls(Net(decode, last=R(2)), [(R(n, 2),) for n in (3, 1, 1, 4)], ({0: Dim("n")},))


def test_a_function_assigns_to_a_module_that_it_closes_over():
    model = Net(delay, a=R(2))
    eager = copy.deepcopy(model)
    fast = afterglow.compile(lambda x: model(x) * 2, (R(2),), fallback=False)
    for x in R(3, 2):
        assert_same(fast(x), eager(x) * 2)
    assert_same(model.a, eager.a)


def test_buffers_that_come_to_share_memory_are_not_saved():
    def share(m, x):
        y = m.a.add_(x) + m.b
        m.b = m.a
        return y

    model = Net(share, a=R(2), b=R(2))
    fast = afterglow.compile(copy.deepcopy(model), (R(2),), fallback=False)
    for x in R(3, 2):
        assert_same(fast(x), model(x))
    with pytest.raises(afterglow.UnsupportedError, match="share memory"):
        fast.save(io.BytesIO())


def test_assignment_around_an_operator_that_falls_back():
    model = Net(lambda m, x: delay(m, torch.special.bessel_j0(x)), a=torch.ones(2))
    with pytest.warns(afterglow.FallbackWarning):
        fast = afterglow.compile(copy.deepcopy(model), (R(2),))
    for x in R(3, 2):
        assert_same(fast(x), model(x))


def test_methods_share_a_plain_attribute():
    class Total(nn.Module):
        def add(self, x):
            self.total = self.total + x

        def read(self):
            return self.total.sum()

    model = Total().eval()
    model.total = torch.zeros(2)
    fast = afterglow.compile_methods(model, {"add": (R(2),), "read": ()}, fallback=False)
    fast.add(torch.ones(2))
    fast.add.profile(torch.ones(2))
    assert fast.read() == model.read() == 2


def count(m, x):
    m.kept += 1
    return x * m.kept


def append(m, x):
    m.kept.append(x)
    return torch.cat(list(m.kept))


def append_inside(m, x):
    m.kept.layers[0]["keys"].append(x)
    return torch.cat(m.kept.layers[0]["keys"])


def start(m, x):
    m.kept = x if m.kept is None else m.kept + x
    return m.kept * 1


@pytest.mark.parametrize(
    ("function", "kept"),
    [
        (count, 0),
        (count, 0.5),
        (start, None),
        (append, []),
        (append, collections.deque(maxlen=2)),
        (append_inside, types.SimpleNamespace(layers=[{"keys": []}])),
    ],
)
def test_what_cannot_be_state_is_warned_of_and_left_as_it_was(function, kept):
    model = Net(function, kept=copy.deepcopy(kept))
    with pytest.warns(UserWarning, match="changes 'kept'"):
        afterglow.compile(model, (R(2),))
    assert model.kept == kept


def test_a_tensor_that_is_read_and_replaced_in_a_container_is_refused():
    def accumulate(m, x):
        m.kept["total"] = m.kept["total"] + x
        return m.kept["total"] * 1

    with pytest.raises(afterglow.UnsupportedError, match="reads a tensor in 'kept'"):
        afterglow.compile(Net(accumulate, kept={"total": R(2)}), (R(2),))


def test_assigning_to_data_is_refused_unless_it_changes_nothing():
    def replace(m, x):
        m.total.data = m.total + x
        return m.total * 1

    def add(m, x):
        m.total.data += x
        m.total.data = m.total.data.to(x.dtype)
        return m.total * 1

    with pytest.raises(afterglow.Error, match=r"assigns to a tensor's \.data"):
        afterglow.compile(Net(replace, total=R(2)), (R(2),))
    check_calls(Net(add, total=R(2)), [(R(2),) for _ in range(3)])


@pytest.mark.parametrize("function", [swap, part_ways])
def test_verify_follows_assignments(function):
    model = Net(function, a=R(2), b=R(2))
    before = model.a
    assert afterglow.verify(model, (R(2),)).ok
    assert model.a is before


def test_the_model_sees_its_buffer_grow():
    model = Net(remember, past=R(0, 4), layer=nn.Linear(4, 4))
    fast = afterglow.compile(model, (R(1, 4),), fallback=False)
    assert model.past.shape == (0, 4)
    fast(R(1, 4))
    fast(R(1, 4))
    assert model.past.shape == (2, 4)


def test_functions_and_states_need_no_pytorch(tmp_path):
    compile_memory(Memory()).save(tmp_path / "memory.afterglow")
    code = """
        import sys, numpy, afterglow
        sys.modules["torch"] = None
        model = afterglow.load("memory.afterglow")
        other, x = model.with_state(model.new_state()), numpy.ones((1, 256), "float32")
        other.write(x)
        print(model(x).any(), other(x).any())
    """
    assert run_python(code, cwd=tmp_path).split() == ["False", "True"]

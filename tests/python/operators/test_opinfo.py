"""PyTorch's own database of operators and samples, against eager PyTorch: with fixed sizes, and
with every dimension dynamic, through save and load, at a second size.

By default this takes a seeded slice. With --sweep it takes every entry and sample, and ends with
a count of the entries that are wholly native. --dtypes chooses the dtypes. An entry must keep what
the lists in `opinfo` say of it, and --rewrite brings them up to date for the entries that run.
"""

import io
import random
import warnings
from collections import defaultdict
from pathlib import Path

import pytest
import torch
from torch.export import Dim
from torch.fx.experimental.proxy_tensor import make_fx
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils import _pytree as pytree

import afterglow
from afterglow._reports.steps import fallbacks_of
from afterglow._torch.ir import fx_nodes
from afterglow._torch.ir.program import from_module
from afterglow._torch.lower.options import UserOptions
from afterglow._torch.lower.partition import partition
from afterglow._torch.verify.range_ends import resized
from afterglow._torch.verify.trials import error_of

# Eager rounds to 16 bits between the steps of composite operators, and Afterglow only at the end.
TOLERANCES = {
    torch.float32: (1e-4, 1e-4),
    torch.float64: (1e-7, 1e-7),
    torch.float16: (1e-2, 1e-2),
    torch.bfloat16: (5e-2, 5e-2),
}


def capture(function, tensors):
    """The graph that export would give, in a fraction of the time. None if there is none."""
    try:
        with torch.inference_mode(False):
            trace = make_fx(
                function, tracing_mode="fake", pre_dispatch=True, _allow_non_fake_inputs=True
            )
            return trace(*tensors)
    except Exception:  # noqa: BLE001 - PyTorch cannot capture this sample
        return None


def run(function, tensors):
    torch.manual_seed(0)
    copies = [copy_of(tensor) for tensor in tensors]
    return [*function(*copies), *copies]


def copy_of(tensor):
    """With the same strides, and the same storage around it."""
    if tensor.layout is not torch.strided:
        return tensor.clone()
    storage = tensor.untyped_storage().clone()
    return tensor.new_empty(0).set_(storage, tensor.storage_offset(), tensor.shape, tensor.stride())


def is_specified(graph, tensors):
    """PyTorch promises neither what `empty` holds nor the order of ties in an unstable sort."""
    for node in graph.graph.nodes:
        name = fx_nodes.name_of(node)
        if node.op == "call_function" and ("sort" in name or "topk" in name):
            return node.kwargs.get("stable") or tensors[0].unique().numel() == tensors[0].numel()
    return True


def is_half(tensor):
    return tensor.dtype in (torch.float16, torch.bfloat16)


def type_of(value):
    return (value.dtype, value.shape) if isinstance(value, torch.Tensor) else repr(value)


def assert_values(actual, expected, where):
    for ours, theirs in zip(actual, expected, strict=True):
        if isinstance(theirs, torch.Tensor):
            rtol, atol = TOLERANCES.get(theirs.dtype.to_real(), (0, 0))
            torch.testing.assert_close(
                ours, theirs, rtol=rtol, atol=atol, equal_nan=True, msg=lambda m: f"{m}\n{where}"
            )


def is_ill_conditioned(function, tensors, actual, expected):
    """Whether eager's own rounding takes it about as far from the float64 result as ours does."""
    exact = run(function, [t.double() if t.dtype is torch.float32 else t for t in tensors])
    return all(
        error_of(ours.to(best.dtype), best) <= 4 * error_of(theirs.to(best.dtype), best)
        for ours, theirs, best in zip(actual, expected, exact, strict=True)
    )


class Sample:
    """As a function of its tensors."""

    def __init__(self, info, sample):
        self._info, self.name, self._summary = info, info.name, sample.summary()
        self._leaves, self._spec = pytree.tree_flatten((sample.input, sample.args, sample.kwargs))
        self.tensors = [leaf for leaf in self._leaves if isinstance(leaf, torch.Tensor)]
        self.graph = capture(lambda *given: self.call(*given), list(map(copy_of, self.tensors)))
        #: Whether it is over the tolerance only because it amplifies rounding errors.
        self.is_doubtful = False

    def call(self, *given):
        rest = iter(given)
        first, args, kwargs = self._spec.unflatten(
            [next(rest) if isinstance(leaf, torch.Tensor) else leaf for leaf in self._leaves]
        )
        return pytree.tree_leaves(self._info(first, *args, **kwargs))

    def check(self, route, actual, tensors):
        """`actual` is what `run` gave for the tensors."""
        name, reference = self.name, self.call
        has_values = (
            "empty" not in name and "resize" not in name and is_specified(self.graph, tensors)
        )
        if has_values and self._info.op.__name__ == "<lambda>" and tensors is self.tensors:
            reference = self.graph  # the entry may set a seed, which no graph records
        expected = run(reference, tensors)
        shapes = [tuple(tensor.shape) for tensor in tensors]
        where = f"{route}, at {shapes}: {self.graph.code}{self._summary}"
        assert list(map(type_of, actual)) == list(map(type_of, expected)), where
        if not has_values:
            return
        try:
            assert_values(actual, expected, where)
        except AssertionError:
            if not any(map(is_half, tensors)):
                if not is_ill_conditioned(reference, tensors, actual, expected):
                    raise
                self.is_doubtful = True
                return
            # Some of eager's 16-bit kernels round inside, and are further than we are from this.
            wide = run(self.call, [t.float() if is_half(t) else t for t in tensors])
            assert_values(actual, [w.to(a.dtype) for w, a in zip(wide, actual, strict=True)], where)


def check_static(sample):
    """Returns why the sample is not native."""
    for backend in ("cpu", "interpreter"):
        plan = partition(from_module(sample.graph), UserOptions(backend)).plan
        sample.check(backend, run(plan.call, sample.tensors), sample.tensors)
    return list(map(str, fallbacks_of(plan.steps)))


def second_sizes(tensors):
    """Equal sizes grow together: first all of them, then one at a time. Last, the first axis."""
    sizes = sorted({size for tensor in tensors for size in tensor.shape if size > 1})
    changes = [{n: n + 3 for n in sizes}, {n: 2 * n for n in sizes}, *({n: 2 * n} for n in sizes)]
    for change in changes if sizes else ():
        yield [resized(t, [change.get(n, n) for n in t.shape]) for t in tensors]
    if sizes and (first := tensors[0]).ndim and len(first) > 1:
        yield [resized(first, [len(first) + 1, *first.shape[1:]]), *tensors[1:]]


#: Entries that may return where eager raises, and why.
LENIENT = {"nn.functional.embedding_bag": "tiled offsets decrease, which only some kernels refuse"}


def small_sizes(tensors):
    """Equal sizes become 1 together. A trace is least likely to hold there."""
    for size in sorted({size for tensor in tensors for size in tensor.shape if size > 1}):
        yield [resized(t, [1 if n == size else n for n in t.shape]) for t in tensors]


def check_until_taken(sample, models, calls):
    """Returns the refusals, if those are all that the sizes which eager takes have met."""
    refusals = []
    for tensors in calls:
        try:
            run(sample.call, tensors)
        except Exception:  # noqa: BLE001 - then so must we
            for model in () if sample.name in LENIENT else models.values():
                with pytest.raises((RuntimeError, IndexError)) as raised:
                    run(model, tensors)
                assert not isinstance(raised.value, afterglow.InternalError)
            continue
        try:
            actual = run(models["compiled"], tensors)
        except afterglow.InputError as error:
            refusals.append(str(error))
            with pytest.raises(afterglow.InputError):
                run(models["loaded"], tensors)
            continue
        sample.check("compiled", actual, tensors)
        sample.check("loaded", run(models["loaded"], tensors), tensors)
        return []
    return refusals


def check_dynamic(sample):
    """Returns why the sample is not native, and why it takes no second size."""
    tensors = sample.tensors
    if any(tensor.layout is not torch.strided for tensor in tensors):
        return ["a tensor is sparse"], []
    # AUTO leaves a dimension dynamic unless the operator's other arguments fix it.
    shapes = (tuple([Dim.AUTO] * tensor.ndim for tensor in tensors),) if tensors else None
    try:
        fast = afterglow.compile(sample.call, list(map(copy_of, tensors)), dynamic_shapes=shapes)
    except afterglow.Error as error:
        if "could not capture" not in str(error):
            raise
        return [str(error)], []
    sample.check("compiled", run(fast, tensors), tensors)
    try:
        fast.save(file := io.BytesIO())
    except afterglow.UnsupportedError as error:
        return [str(error)], []
    loaded = afterglow.load(file.getvalue())
    if not tensors:  # so nothing tells a loaded model to return tensors, and not NumPy's arrays
        return [], []
    sample.check("loaded", run(loaded, tensors), tensors)
    models = {"compiled": fast, "loaded": loaded}
    for small in small_sizes(tensors):
        check_until_taken(sample, models, [small])
    return [], check_until_taken(sample, models, second_sizes(tensors))


class Listing:
    """A file with a line for each entry: its name, and the dtypes in which it has a property."""

    def __init__(self, name):
        self.path = Path(__file__).with_name("opinfo") / f"{name}.txt"
        self._cases = self._read()
        self._found = {}

    def _read(self):
        lines = (line.split() for line in self.path.read_text().splitlines())
        return {(name, dtype) for name, *dtypes in lines for dtype in dtypes}

    def __contains__(self, case):
        return case in self._cases

    def note(self, case, has_property):
        self._found[case] = has_property

    def rewrite(self):
        """It reads the file again, so that processes may share a sweep."""
        kept = self._read() - self._found.keys()
        dtypes = defaultdict(list)
        for name, dtype in sorted(kept | {case for case, has in self._found.items() if has}):
            dtypes[name].append(dtype)
        self.path.write_text("".join(f"{name} {' '.join(each)}\n" for name, each in dtypes.items()))


@pytest.fixture(scope="module")
def listings(request):
    names = (
        "static_native",
        "static_doubtful",
        "dynamic_native",
        "dynamic_doubtful",
        "second_size",
    )
    listings = {name: Listing(name) for name in names}
    yield listings
    if request.config.getoption("--rewrite"):
        for listing in listings.values():
            listing.rewrite()


class Entry:
    """In one dtype."""

    def __init__(self, info, dtype, listings, config):
        self._info, self._dtype, self._listings, self._config = info, dtype, listings, config
        self._case = (info.formatted_name, str(dtype).removeprefix("torch."))

    def samples(self, usual_count):
        """Fewer are always the first of more, so what a sweep has listed holds for the slice."""
        samples = list(self._info.sample_inputs("cpu", self._dtype))
        random.Random(0).shuffle(samples)
        is_sweep, most = map(self._config.getoption, ("--sweep", "--samples"))
        if self._config.getoption("--rewrite"):
            assert is_sweep, "--rewrite needs --sweep"
            assert (most or LISTED) >= LISTED, f"--rewrite needs {LISTED} samples"
        chosen = samples[: most or (None if is_sweep else usual_count)]
        return [Sample(self._info, sample) for sample in chosen]

    def keeps(self, name, by_sample):
        """If the entry is on that list, its first samples must meet no obstacles."""
        listing, obstacles = self._listings[name], [x for each in by_sample[:LISTED] for x in each]
        listing.note(self._case, bool(by_sample) and not obstacles)
        print(*dict.fromkeys(x for each in by_sample for x in each), sep="\n")
        if not self._config.getoption("--rewrite"):
            assert not (obstacles and self._case in listing), (
                f"{listing.path.name} has {self._case}"
            )

    def expects_doubts(self, name, samples):
        """Only an entry on that list may be over the tolerance."""
        listing, count = self._listings[name], sum(sample.is_doubtful for sample in samples)
        listing.note(self._case, count > 0)
        if count:
            message = f"over the tolerance on {count} samples that amplify rounding errors"
            assert self._case in listing or self._config.getoption("--rewrite"), message
            pytest.xfail(message)


@pytest.fixture
def entry(info, dtype, listings, request):
    with warnings.catch_warnings(), torch.no_grad():
        warnings.simplefilter("ignore")
        yield Entry(info, dtype, listings, request.config)


#: How many of an entry's samples must be native for it to be listed. All must be right.
LISTED = 3
#: Without --sweep, each test takes so many entries in float32 and so many in other dtypes.
SLICES = {"test_operator": (1000, 200), "test_dynamic_sizes": (120, 40)}
NOT_CAPTURED = ["PyTorch cannot capture a sample"]


def pytest_generate_tests(metafunc):
    sweep, dtypes = (metafunc.config.getoption(name) for name in ("--sweep", "--dtypes"))
    cases = [
        pytest.param(info, getattr(torch, dtype), id=f"{info.formatted_name}-{dtype}")
        for dtype in dtypes.split(",")
        for info in op_db
        if getattr(torch, dtype) in info.supported_dtypes("cpu")
        and "jiterator" not in info.name  # CUDA only
    ]
    if not sweep:
        name, kinds = metafunc.function.__name__, ([], [])
        for case in cases:
            kinds[case.values[1] is not torch.float32].append(case)
        pairs = zip(kinds, SLICES[name], strict=True)
        cases = [
            x for each, n in pairs for x in random.Random(name).sample(each, min(n, len(each)))
        ]
    metafunc.parametrize(("info", "dtype"), cases)


def skip_if_none_captured(samples):
    if not any(sample.graph for sample in samples):
        pytest.skip("PyTorch can capture none of its samples")


def test_operator(entry, dtype, record_property):
    samples = entry.samples(2)
    obstacles = [check_static(s) if s.graph else NOT_CAPTURED for s in samples]
    entry.keeps("static_native", obstacles)
    skip_if_none_captured(samples)
    record_property("native", (str(dtype), not any(obstacles)))
    entry.expects_doubts("static_doubtful", samples)


def test_dynamic_sizes(entry, dtype, record_property):
    samples = entry.samples(1)
    outcomes = [check_dynamic(s) if s.graph else (NOT_CAPTURED, []) for s in samples]
    obstacles = [reasons for reasons, _ in outcomes]
    entry.keeps("dynamic_native", obstacles)
    entry.keeps("second_size", [reasons + refusals for reasons, refusals in outcomes])
    skip_if_none_captured(samples)
    record_property("native", (f"{dtype}, dynamic", not any(obstacles)))
    entry.expects_doubts("dynamic_doubtful", samples)

"""Holds one drawn program to eager PyTorch: compiled, saved and loaded, and by torch.compile."""

import contextlib
import io
import random
import re
import time
from collections import Counter
from dataclasses import dataclass, field

import torch
from support import distance
from torch.utils import _pytree as pytree

import afterglow

ROUTES = ("compile", "load", "dynamo")

_COMPILE = "fast = afterglow.compile(model, arguments({example}), dynamic_shapes=dynamic_shapes)\n"
_MAKE = {
    "compile": _COMPILE,
    "load": _COMPILE + "fast.save(file := io.BytesIO())\nfast = afterglow.load(file.getvalue())\n",
    "dynamo": 'fast = torch.compile(model, backend="afterglow", dynamic=True)\n',
}
_SCRIPT = """\
import io

import afterglow
{program}
torch.set_grad_enabled(False)
{make}

def outcome(function, shapes):
    inputs = arguments(shapes)
    try:
        return function(*inputs), inputs
    except Exception as error:
        return error


for shapes in {calls}:
    print(shapes, "eager:", outcome(model, shapes), "Afterglow:", outcome(fast, shapes), sep="\\n")
"""


@dataclass
class Findings:
    seed: int
    counts: Counter = field(default_factory=Counter)
    seconds: Counter = field(default_factory=Counter)
    #: Why the program was not captured, not wholly compiled or not saved.
    obstacle: str = ""
    #: At most one for each route: what is wrong, and a script that shows it.
    failures: list[tuple[str, str]] = field(default_factory=list)

    def fail(self, program, route, problem, calls):
        make = _MAKE[route].format(example=program.calls[0].shapes)
        shapes = [call.shapes for call in calls]
        script = _SCRIPT.format(program=program.text, make=make, calls=shapes)
        self.failures.append((f"{route}: {problem}", script))


def outcome_of(function, scope, call):
    """The results and then the inputs as the call leaves them, or what it raised."""
    inputs = scope["arguments"](call.shapes)
    try:
        return [*pytree.tree_leaves(function(*inputs)), *inputs]
    except Exception as error:  # noqa: BLE001 - it is compared with eager's
        return error.with_traceback(None)


def gist(error):
    error = getattr(error, "inner_exception", error)
    return f"{type(error).__name__}: " + str(error).strip().partition("\n")[0][:200]


def difference(actual, expected):
    """What is wrong with an outcome, if anything."""
    if isinstance(actual, afterglow.InternalError):
        return f"raises {gist(actual)}"
    if isinstance(expected, Exception):
        return (
            None if isinstance(actual, Exception) else f"returns, but eager raises {gist(expected)}"
        )
    if isinstance(actual, Exception):
        return f"raises {gist(actual)}"
    if len(actual) != len(expected):
        return "has another number of results"
    for number, (ours, theirs) in enumerate(zip(actual, expected, strict=True)):
        if (ours.dtype, ours.shape) != (theirs.dtype, theirs.shape):
            found, wanted = (f"{x.dtype} {[*x.shape]}" for x in (ours, theirs))
            return f"tensor {number} is {found}, not {wanted}"
        if not (error := distance(ours, theirs)) < 1e-4:
            return f"tensor {number} has wrong values, off by {error:.1e}"
    return None


def check_calls(findings, program, route, outcomes, expected, compiled=None):
    """For a route that may refuse sizes. `compiled` are the outcomes before saving."""
    problems = []
    for number, call in enumerate(program.calls):
        actual, wanted = outcomes[number], expected[number]
        is_refused, has_answer = isinstance(actual, afterglow.InputError), isinstance(wanted, list)
        problem = None if is_refused else difference(actual, wanted)
        # The model may have been traced along another branch than a size of 1 takes.
        if is_refused and call.kind == "example" and not program.has_small_example:
            problem = f"refuses the example: {gist(actual)}"
        elif call.kind == "out of range" and isinstance(actual, list):
            problem = problem or "takes a size that its Dim excludes"
        elif (
            compiled
            and has_answer
            and is_refused != isinstance(compiled[number], afterglow.InputError)
        ):
            problem = problem or (
                "refuses only once loaded" if is_refused else "refuses only until saved"
            )
        if problem:
            problems.append((problem, [call]))
        if route == "compile":
            result = "eager raises" if not has_answer else "refused" if is_refused else "taken"
            findings.counts[call.kind, result] += 1
    if problems:
        findings.fail(program, route, *problems[0])


def _cause(blocker):
    return re.sub(r"\b[a-z]\d+\b", "n", f"{blocker.op}: {blocker.reason}")[:120]


def _check_exported(findings, program, scope, expected, loads, phase):
    def outcomes(function):
        return [outcome_of(function, scope, call) for call in program.calls]

    def stop(route, error):
        findings.obstacle = f"failed: {gist(error)}"
        findings.fail(program, route, f"cannot be made: {gist(error)}", [])

    with phase("compile"):
        example = scope["arguments"](program.calls[0].shapes)
        try:
            fast = afterglow.compile(
                scope["model"], example, dynamic_shapes=scope["dynamic_shapes"]
            )
        except Exception as error:  # noqa: BLE001 - it is reported
            if "could not capture" in str(error):
                findings.obstacle = (
                    f"not captured: {re.sub(r'[0-9(].*', '', gist(error.__cause__ or error))[:80]}"
                )
                return None
            findings.counts["captured"] += 1
            return stop("compile", error)
        findings.counts["captured"] += 1
        compiled = outcomes(fast)
        check_calls(findings, program, "compile", compiled, expected)
    if fallbacks := fast.explain().fallbacks:
        findings.obstacle = f"falls back: {_cause(fallbacks[0])}"
        return None
    with phase("load"):
        try:
            fast.save(file := io.BytesIO())
        except afterglow.UnsupportedError as error:
            cause = _cause(error.blockers[0]) if error.blockers else gist(error)
            findings.obstacle = f"not saved: {cause}"
            return None
        except Exception as error:  # noqa: BLE001
            return stop("load", error)
        findings.counts["saved"] += 1
        if not loads:
            return None
        try:
            loaded = afterglow.load(file.getvalue())
        except Exception as error:  # noqa: BLE001
            return stop("load", error)
        return check_calls(findings, program, "load", outcomes(loaded), expected, compiled)


def _by_dynamo(program, backend, calls, graphs):
    """Yields each call's outcome. Only the first `graphs` calls may compile, and a later one that
    no graph serves yields None."""
    scope, ran = program.instantiate(), []

    def noting_runs(module, inputs):
        compiled = torch._dynamo.lookup_backend(backend)(module, inputs)
        return lambda *arguments: ran.append(True) or compiled(*arguments)

    fast = torch.compile(scope["model"], backend=noting_runs, dynamic=True)
    for number, call in enumerate(calls):
        ran.clear()
        with torch.compiler.set_stance("default" if number < graphs else "eager_on_recompile"):
            outcome = outcome_of(fast, scope, call)
        yield outcome if ran or number < graphs else None


def _check_dynamo(findings, program, expected, graphs):
    """Dynamo traces again for each pattern of zeros, ones and equal sizes, and that takes most of
    the time. So it may trace only the example and then a few small calls, which the seed picks.
    If there is to be one graph, every third program gives it to a small call."""
    order = list(range(1, len(program.calls)))
    random.Random(program.seed).shuffle(order)
    order = [0, *sorted(order, key=lambda i: program.calls[i].kind not in ("0", "1"))]
    order = order[graphs == 1 and program.seed % 3 == 0 :]
    calls = [program.calls[i] for i in order]
    arbiter = None
    for position, actual in enumerate(_by_dynamo(program, "afterglow", calls, graphs)):
        if actual is None:
            continue
        call, wanted = calls[position], expected[order[position]]
        findings.counts[call.kind, "torch.compile"] += 1
        if problem := difference(actual, wanted):
            arbiter = arbiter or list(_by_dynamo(program, "aot_eager", calls, graphs))
            if arbiter[position] is not None and difference(arbiter[position], wanted):
                findings.counts["aot_eager is wrong too"] += 1
                continue
            findings.fail(program, "dynamo", problem, [*calls[: min(position, graphs)], call])
            return


def check(program, routes=ROUTES, graphs=2, announce=lambda phase: None):
    """`announce` hears of "eager" and of each route as it begins."""
    findings = Findings(program.seed)

    @contextlib.contextmanager
    def phase(name):
        announce(name)
        start = time.process_time()
        yield
        findings.seconds[name] += time.process_time() - start

    with phase("eager"):
        scope = program.instantiate()
        expected = [outcome_of(scope["model"], scope, call) for call in program.calls]
    assert isinstance(expected[0], list), f"seed {program.seed}: {expected[0]}"
    if "compile" in routes or "load" in routes:
        findings.counts["exported"] += 1
        _check_exported(findings, program, scope, expected, "load" in routes, phase)
    if "dynamo" in routes:
        with phase("dynamo"):
            _check_dynamo(findings, program, expected, graphs)
    return findings

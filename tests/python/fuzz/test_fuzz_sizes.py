"""A few programs with varying sizes, and tests of the fuzzer itself. `fuzz_sizes.py` runs more."""

import fnmatch
import os
import signal
import subprocess
import sys

import fuzz_programs
import fuzz_recipes
import fuzz_routes
import fuzz_sizes
import pytest
import torch
from support import operators_run, plant

import afterglow
from afterglow import _core

pytestmark = pytest.mark.filterwarnings("ignore")


def test_random_programs():
    command = [sys.executable, fuzz_sizes.__file__, "0", "50"]
    paths = {"PYTHONPATH": os.pathsep.join(sys.path)}
    done = subprocess.run(
        command, capture_output=True, text=True, timeout=1800, env=os.environ | paths
    )
    assert done.returncode == 0, done.stdout + done.stderr


def program_of(recipe):
    for seed in range(200):
        draft = fuzz_programs.Draft(seed)
        if draft.add_step(recipe):
            return draft.finish()
    raise AssertionError(f"no operand fits {recipe}")


def test_the_recipes_reach_the_whole_library():
    reached = set()
    for recipe in fuzz_recipes.ON_SIZES + fuzz_recipes.OF_THE_LIBRARY:
        for variant in recipe.variants():
            program = program_of(variant)
            scope = program.instantiate()
            with torch.inference_mode():  # in which composite operators come whole
                inputs = scope["arguments"](program.calls[0].shapes)
                reached.update(operators_run(lambda: scope["model"](*inputs)))  # noqa: B023
    missing = {name for name in _core.operator_names() if not {name, name + "_"} & reached}
    for pattern in fuzz_recipes.EXEMPT:
        exempt = set(fnmatch.filter(missing, pattern))
        assert exempt, f"{pattern} needs no exemption"
        missing -= exempt
    assert not sorted(missing)


@pytest.fixture
def program():
    with torch.no_grad():
        yield program_of(fuzz_recipes.Recipe("round", "$x.tanh()"))


def test_a_wrong_answer_fails_on_every_route_with_a_script(program, monkeypatch, capsys):
    plant(monkeypatch, lambda arguments, run: [y + 1e-3 for y in run(*arguments)])
    failures = fuzz_routes.check(program).failures
    assert [problem.partition(", off")[0] for problem, _ in failures] == [
        f"{route}: tensor 0 has wrong values" for route in fuzz_routes.ROUTES
    ]
    for _, script in failures:
        exec(script, {"__name__": "script"})
        assert "Afterglow:\n(tensor(" in capsys.readouterr().out


ANSWER, REFUSAL, ERROR = [torch.ones(2)], afterglow.InputError("no"), IndexError("no")


@pytest.mark.parametrize(
    ("kind", "eager", "compiled", "loaded", "problem"),
    [
        ("1", ANSWER, ANSWER, ANSWER, None),
        ("1", ANSWER, REFUSAL, REFUSAL, None),
        ("1", ERROR, ERROR, REFUSAL, None),
        ("1", ERROR, ERROR, ANSWER, "returns, but eager raises"),
        ("1", ERROR, ERROR, afterglow.InternalError("bug"), "raises InternalError"),
        ("1", ANSWER, ANSWER, ERROR, "raises IndexError"),
        ("1", ANSWER, ANSWER, [torch.ones(1)], "tensor 0 is torch.float32 [1]"),
        ("1", ANSWER, ANSWER, [torch.tensor([1, torch.nan])], "wrong values"),
        ("1", ANSWER, ANSWER, REFUSAL, "refuses only once loaded"),
        ("1", ANSWER, REFUSAL, ANSWER, "refuses only until saved"),
        ("example", ANSWER, REFUSAL, REFUSAL, "refuses the example"),
        ("out of range", ANSWER, ANSWER, ANSWER, "its Dim excludes"),
    ],
)
def test_the_rules(kind, eager, compiled, loaded, problem):
    findings = fuzz_routes.Findings(0)
    program = fuzz_programs.Program(0, "", [fuzz_programs.Call([(2,)], kind)])
    fuzz_routes.check_calls(findings, program, "load", [loaded], [eager], [compiled])
    assert [problem in found for found, _ in findings.failures] == [True] * bool(problem)


def test_refusing_most_calls_fails_a_run():
    findings, summary = fuzz_routes.Findings(0), fuzz_sizes.Summary()
    findings.counts.update({("0", "refused"): 90, ("0", "taken"): 10})
    summary.add(findings)
    assert summary.complaints == ["over 20% of the calls are refused whose least size is 0"]


def test_a_run_survives_a_crash(program, monkeypatch):
    def check(program, routes, graphs, announce):
        announce("load")
        if program.seed == 1:
            os.kill(os.getpid(), signal.SIGKILL)
        return fuzz_routes.Findings(program.seed)

    monkeypatch.setattr(
        fuzz_programs, "draw", lambda s: fuzz_programs.Program(s, "", program.calls)
    )
    monkeypatch.setattr(fuzz_routes, "check", check)
    options = fuzz_sizes.parse(["0", "--jobs", "2", "--routes", "load"])
    failures = {f.seed: f.failures for f in fuzz_sizes.run(range(6), options)}
    assert "SIGKILL" in failures.pop(1)[0][0]
    assert failures == {seed: [] for seed in (0, 2, 3, 4, 5)}

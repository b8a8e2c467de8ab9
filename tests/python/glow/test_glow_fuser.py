"""Which nodes the fuser groups, and that groups behave as PyTorch does."""

import random

import pytest
import torch
import torch.nn.functional as F
from glow_support import both_backends, fusing, groups, kinds
from quiet_writes import QUIET_WRITES
from support import Net, assert_same
from torch import nn
from torch.fx.experimental.proxy_tensor import make_fx

import torch_glow
from torch_glow import testing
from torch_glow._bridge import native

X = torch.linspace(-1, 2, 9).view(3, 3)


def fused_graph(function, *inputs, only=None):
    graph = torch.jit.trace(function, inputs, check_trace=False).graph.copy()
    torch_glow.glowCustomFuseDebug_(graph, only)
    torch._C._jit_pass_lint(graph)
    return graph


def contents(graph):
    return [kinds(group.g("Subgraph")) for group in groups(graph)]


def script(source):
    return torch.jit.CompilationUnit(source + "\n").f


def test_parallel_branches_become_one_group():
    assert len(groups(fused_graph(lambda a, b: (a + a) * (b + b), X, X + 1))) == 1
    assert len(groups(fused_graph(lambda a, b: (a + a + a, b + b + b), X, X + 1))) == 1


def test_a_lone_node_stays_unless_it_has_a_constant():
    assert kinds(fused_graph(lambda a: a * a, X)) == ["aten::mul"]
    assert contents(fused_graph(lambda a: a + a, X)) == [["aten::add"]]


def test_groups_return_only_tensors():
    graph = fused_graph(
        lambda a: a + a.reshape((a + a).size(0), -1),
        X,
        only=["aten::add", "aten::size", "aten::reshape"],
    )
    assert contents(graph) == [["aten::add"], ["aten::reshape", "aten::add"]]
    assert "aten::size" in kinds(graph)


def test_blocklist_and_smallest_group():
    def chains(a, b, c):
        return (a * a * a * a) / (b * b * b * b) / (c * c * c)

    torch_glow.setFusionBlacklist(["aten::div"])
    torch_glow.setMinFusionGroupSize(3)
    assert torch_glow.getFusionBlocklist() == ["aten::div"]
    assert contents(fused_graph(chains, X, X + 1, X + 2)) == [["aten::mul"] * 3] * 2


def test_largest_group_and_merging_again():
    torch_glow.setMaxFusionMergeSize(3)
    graph = fused_graph(lambda a: a * a * a * a * a * a, X)
    assert sorted(map(len, contents(graph))) == [2, 3]
    torch_glow.setMaxFusionMergeSize(0)
    torch_glow.glowCustomFuseDebug_(graph)
    assert contents(graph) == [["aten::mul"] * 5]


def test_index_window(capfd):
    torch_glow.setFusionStartIndex(1)
    torch_glow.setFusionEndIndex(3)
    torch_glow.enable_printing_jit_node_indices()
    assert contents(fused_graph(lambda a: a.sin().cos().exp().abs(), X)) == [
        ["aten::cos", "aten::exp"]
    ]
    assert "index: 3" in capfd.readouterr().out


def test_attributes_move_into_the_only_group_that_needs_them():
    model = nn.Sequential(nn.Conv1d(3, 3, 1), nn.Linear(3, 3))
    graph = fused_graph(model, X, only=["aten::linear"])
    assert contents(graph) == [["prim::GetAttr"] * 3 + ["aten::linear"]]
    assert kinds(graph).count("prim::GetAttr") == 3


def test_rewrites_are_undone_outside_groups():
    torch_glow.setMinFusionGroupSize(9)
    assert kinds(fused_graph(lambda a: torch.stack([torch.cat([a, a])] * 2), X)) == [
        "prim::ListConstruct",
        "aten::cat",
        "prim::ListConstruct",
        "aten::stack",
    ]


BRANCHED_LINEAR = """
graph(%x : Tensor, %w : Tensor, %b : Tensor):
  %rank : int = prim::Constant[value=2]()
  %one : int = prim::Constant[value=1]()
  %dim : int = aten::dim(%x)
  %flat : bool = aten::eq(%dim, %rank)
  %y : Tensor = prim::If(%flat)
    block0():
      %t0 : Tensor = aten::t(%w)
      %p0 : Tensor = aten::mm(%x, %t0)
      %s0 : Tensor = aten::add(%b, %p0, %one)
      -> (%s0)
    block1():
      %t1 : Tensor = aten::t(%w)
      %p1 : Tensor = aten::matmul(%x, %t1)
      %s1 : Tensor = aten::add_(%p1, %b, %one)
      -> (%s1)
  return (%y)"""


def test_the_branched_linear_pattern():
    graph = torch.parse_ir(BRANCHED_LINEAR)
    torch_glow.fuseKnownPatterns_(graph, ["aten::matmul"])
    assert "prim::If" in kinds(graph)
    torch_glow.fuseBranchedLinearPattern_(graph)
    assert kinds(graph) == ["glow::fused_linear"]
    for fusion in (False, True):
        with testing.ephemeral_torchglow_settings(fusion=fusion), testing.no_fallback():
            function = torch._C._create_function_from_graph("f", graph.copy())
            for x in (X, X[None]):
                assert_same(function(x, X, X[0]), F.linear(x, X, X[0]))


def test_only_the_hook_removes_exceptions():
    guarded = script(
        "def f(a):\n  if a.sum() > 0:\n    raise ValueError('positive')\n  return a + a"
    )
    graph = guarded.graph.copy()
    with fusing(), pytest.raises(torch.jit.Error, match="positive"):
        guarded(X)
    torch_glow.removeExceptions_(graph)
    assert "RaiseException" not in str(graph)


def test_ten_thousand_nodes():
    def long(a):
        for i in range(5000):
            a = a.digamma() * a if i % 50 == 0 else (a * a).sin()
        return a

    assert len(groups(fused_graph(long, X))) == 100


STATEMENTS = [
    "{0} = {1} + {2}",
    "{0} = {1} * {2}.tanh()",
    "{0} = {1}.t()",
    "{0} = {1}.reshape(9).view(3, 3)",
    "{0} = {1}.digamma().nan_to_num().tanh()",
    "{0}.add_({1}.clone())",
    "{0}.relu_()",
    "{0}[1].neg_()",
    "{0}.sinc_()",
    "{0} = torch.cat([{1}, {2}])[2:5]",
    "{0} = {1} + torch.rand(3, 3)",
    "{0} = {1}.contiguous()",
    "if {1}.sum() > 0:\n    {0}.mul_(0.5)",
]


@pytest.mark.filterwarnings("ignore:torch_glow runs a fusion group")
@pytest.mark.parametrize("seed", range(60))
def test_random_programs_with_views_writes_and_random_numbers(seed):
    draw = random.Random(seed)
    lines = [draw.choice(STATEMENTS).format(*draw.choices("abcd", k=3)) for _ in range(12)]
    source = "\n  ".join(
        ["def f(a, b):", "c = a + 1", "d = b * 2", *lines, "return a + 0, b + 0, c + 0, d + 0"]
    )
    results = []
    for fusion in (False, True):
        inputs = (X + 0.1, X.t() * 0.7)
        with testing.ephemeral_torchglow_settings(fusion=fusion), testing.freeze_rng_state():
            results.append((script(source)(*inputs), inputs))
    torch.testing.assert_close(*results, atol=1e-3, rtol=1e-3, msg=source)


@both_backends
@torch.no_grad()
def test_groups_see_weights_that_change(backend):
    model, x = nn.Sequential(nn.Linear(200, 200), nn.ReLU()), torch.randn(2, 200)
    layer = model[0]
    with fusing(backend), testing.no_fallback():
        traced = torch.jit.trace(model, x, check_trace=False)
        for change in [
            lambda: None,
            lambda: layer.weight[7, 7].add_(5),
            lambda: layer.weight.data.mul_(2),
            lambda: layer.bias.data[3].fill_(9),
            lambda: setattr(layer.weight, "data", torch.randn(200, 200) / 9),
            lambda: model.load_state_dict({k: v + 0.01 for k, v in model.state_dict().items()}),
        ]:
            change()
            assert_same(traced(x), model(x))
        before = native.group_statistics()[0]
        traced(x)
        assert native.group_statistics()[0] == before


@pytest.mark.parametrize("name", QUIET_WRITES)
@torch.no_grad()
def test_groups_see_a_write_to_one_element(name):
    mode, write = QUIET_WRITES[name]
    with mode():
        model, x = nn.Sequential(nn.Linear(200, 200), nn.Tanh()), torch.ones(2, 200) / 9
    with fusing(), testing.no_fallback(), mode():
        traced = torch.jit.trace(model, x, check_trace=False)
        for _ in range(3):
            before = native.group_statistics()[0]
            assert_same([traced(x), traced(x)], [model(x)] * 2)
            assert native.group_statistics()[0] == before + 1
            write(model[0].weight)


@torch.no_grad()
def test_tracers_see_what_a_group_computes_and_refuse_a_lowered_module():
    with fusing():
        function = script("def f(a):\n  return a + a + a")
        function(X)
        assert_same(make_fx(lambda a: function(a))(X)(X + 1), (X + 1) * 3)
    lowered = torch_glow.lower(Net(lambda a: a + a), (X,), "CPU")
    with pytest.raises(RuntimeError, match="cannot see into a lowered module"):
        make_fx(lambda a: lowered(a))(X)


def test_the_cache_of_signatures_is_bounded():
    def compilations(lengths):
        before = native.group_statistics()[0]
        for length in lengths:
            assert_same(function(torch.ones(length)), torch.full((length,), 3.0))
        return native.group_statistics()[0] - before

    with fusing("Interpreter"):
        function = script("def f(a):\n  return a + a + a")
        assert compilations([2, 3, 2, 3]) == 2
        compilations(range(4, 50))
        assert compilations([2, 49]) == 1


@both_backends
def test_gradients_are_kept_for_any_strides(backend):
    model = nn.Sequential(nn.Linear(3, 4), nn.Tanh(), nn.Linear(4, 3), nn.Softmax(1))

    def gradients(module, x, seed):
        x = x.detach().requires_grad_()
        y = module(x)
        return y, torch.autograd.grad(y, [x, *model.parameters()], seed)

    expected = gradients(model, X, X * X)
    with fusing(backend):
        scripted = testing._jit(model, (), scripted=True)
        for x, seed in [(X, X * X), (X.t().contiguous().t(), (X * X).t().contiguous().t())]:
            assert_same(gradients(scripted, x, seed), expected)
        assert scripted(X).requires_grad


@both_backends
def test_eager_scripted_and_reloaded_modules_agree_in_training(backend):
    model = nn.Sequential(nn.Linear(3, 4), nn.Dropout(), nn.ReLU(), nn.Dropout(), nn.Linear(4, 2))
    with fusing(backend):
        testing.check_jit_scriptable(model, (X,))
        testing.check_jit_scriptable(model.eval(), (X,))


@both_backends
def test_the_profiling_executor_agrees_with_itself(backend):
    source = "def f(a):\n  return (a + torch.rand_like(a)).relu() * a + 1"
    torch._C._jit_set_profiling_executor(True)
    torch._C._jit_set_profiling_mode(True)
    with fusing(backend), testing.no_fallback():
        function = script(source)
        # Profiled, optimised, and then with types that the profile did not see.
        for x in [X, X, X, X.double(), X[0], X]:
            with testing.freeze_rng_state():
                actual = function(x)
            with testing.freeze_rng_state():
                assert_same(actual, (x + torch.rand_like(x)).relu() * x + 1)
        testing.assert_fused(function.graph_for(X), "aten::relu")

        # Today's executor guards by type checks, so it may well have no bailout to request.
        code = next(iter(function.get_debug_state().execution_plans.values())).code
        for bailout in range(code.num_bailouts() + 1):
            code.request_bailout(bailout)
            with testing.freeze_rng_state():
                assert_same(function(X), actual)


def test_what_cannot_be_compiled_runs_in_pytorch_and_says_so():
    with fusing(), pytest.warns(UserWarning, match="ComplexFloat is not supported"):
        assert_same(script("def f(a):\n  return a + a")(X.cfloat()), X.cfloat() * 2)


def test_mistakes_raise():
    with fusing(), pytest.raises(RuntimeError, match="must match the size"):
        script("def f(a, b):\n  return a + b")(X, torch.ones(2))
    with fusing("GPU"), pytest.raises(RuntimeError, match='"GPU" is not available'):
        script("def f(a):\n  return a + a")(X)
    with pytest.raises(IndexError):
        testing.jitVsGlow(Net(lambda a: torch.cat((a, a), -4)), X)


@both_backends
def test_float16_rounds_and_may_saturate(backend):
    x, source = torch.tensor([1.0001, 60000.0]), "def f(a):\n  return a + a"
    with fusing(backend, fp16=True):
        assert script(source)(x).tolist() == [2, 65504]
        torch_glow.disable_clip_fp16()
        assert script(source)(x).tolist() == [2, float("inf")]
        assert_same(torch_glow.lower(Net(lambda a: a + a), x, backend)(x), x + x)
    assert torch_glow.lower(Net(lambda a: a + a), x, backend, convert_to_fp16=True)(x)[0] == 2


@pytest.mark.parametrize("spared", [False, True])
def test_float16_may_spare_biases(spared):
    x, bias = torch.tensor([[-2048.0]]), torch.tensor([2048.5])
    if spared:
        torch_glow.enable_skip_bias_fp32tofp16_convert()
    with fusing(fp16=True):
        linear = torch.jit.trace(
            lambda a, b: F.linear(a, torch.ones(1, 1), b), (x, bias), check_trace=False
        )
        assert linear(x, bias).item() == (0.5 if spared else 0)


def test_shape_inference():
    def graph(function):
        return torch.jit.trace(function, (X, X + 1)).graph.copy()

    def powers(a, b):
        return torch.linalg.matrix_power(torch.linalg.multi_dot([a + b, a, b]) + a, 2) * a

    find = torch_glow.glow_shape_inference_find_unsupported_symbols
    assert torch_glow.glow_shape_inference(graph(torch.add), (X, X[0]))
    with pytest.raises(RuntimeError, match="do not broadcast"):
        torch_glow.glow_shape_inference(graph(torch.add), (X, torch.ones(2)))
    with pytest.raises(RuntimeError, match="takes 2 tensors, but got 1"):
        torch_glow.glow_shape_inference(graph(torch.add), (X,))
    assert find(graph(powers), (X, X)) == ["aten::linalg_multi_dot", "aten::linalg_matrix_power"]
    assert find(graph(powers), (X, X), ["aten::linalg_multi_dot"]) == ["aten::linalg_matrix_power"]
    assert find(graph(powers), (X, X), skip_last_fusion_node=True) == ["aten::linalg_multi_dot"]

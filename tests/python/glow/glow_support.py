import copy

import pytest
import torch
from support import Net

import torch_glow
from torch_glow import testing

both_backends = pytest.mark.parametrize("backend", ["CPU", "Interpreter"])


def spec_for(backend, *input_sets):
    spec, group = torch_glow.CompilationSpec(), torch_glow.CompilationGroup()
    spec.get_settings().set_glow_backend(backend)
    spec.compilation_groups_append(group)
    for inputs in input_sets:
        group.input_sets_append(torch_glow.input_specs_from_tensors(inputs))
    return spec


def groups(graph):
    return [node for node in graph.nodes() if node.kind() == testing.GLOW_FUSION_GROUP]


def kinds(graph):
    return [node.kind() for node in graph.nodes() if node.kind() != "prim::Constant"]


def fusing(backend="CPU", **settings):
    return testing.ephemeral_torchglow_settings(fusion=True, backend=backend, **settings)


@torch.no_grad()
def check_routes(model, *inputs, backend, fused=(), scripted=False, atol=1e-5, rtol=1e-4):
    """Compares the fuser and lowering with PyTorch, with nothing left to it inside a group."""
    module = model if isinstance(model, torch.nn.Module) else Net(model)
    with testing.no_fallback():
        testing.jitVsGlow(
            model if scripted else module,
            *inputs,
            expected_fused_ops=fused,
            backend_name=backend,
            use_script=scripted,
            check_trace=False,
            atol=atol,
            rtol=rtol,
        )
    lowered = torch_glow.lower(module, inputs, backend)
    ours, theirs = copy.deepcopy(inputs), copy.deepcopy(inputs)
    torch.testing.assert_close(
        (lowered(*ours), ours), (module(*theirs), theirs), atol=atol, rtol=rtol
    )

"""Glow's PyTorch interface, served by Afterglow.

Importing it registers the JIT back end "glow", the fuser (which starts off) and the glow:: and
_caffe2:: operators. It also selects TorchScript's legacy executor, and restores torch.jit.trace and
its kin where PyTorch has hidden them.
"""

from afterglow._torch.weights import uncounted
from torch_glow import _compat
from torch_glow._bridge import library_path as library_path
from torch_glow._graphs import (
    fuseBranchedLinearPattern_ as fuseBranchedLinearPattern_,
    fuseKnownPatterns_ as fuseKnownPatterns_,
    glow_shape_inference as glow_shape_inference,
    glow_shape_inference_find_unsupported_symbols as glow_shape_inference_find_unsupported_symbols,
    glowCustomFuseDebug_ as glowCustomFuseDebug_,
    is_node_supported as is_node_supported,
    removeExceptions_ as removeExceptions_,
    to_glow_preview as to_glow_preview,
)
from torch_glow._lowering import Backend as Backend, lower as lower, to_glow as to_glow
from torch_glow._selective import (
    get_submod_inputs as get_submod_inputs,
    to_glow_selective as to_glow_selective,
)
from torch_glow._settings import *  # noqa: F403
from torch_glow._specs import (
    CompilationGroup as CompilationGroup,
    CompilationGroupSettings as CompilationGroupSettings,
    CompilationSpec as CompilationSpec,
    CompilationSpecSettings as CompilationSpecSettings,
    FuserSettings as FuserSettings,
    InputSpec as InputSpec,
    input_spec_from_tensor as input_spec_from_tensor,
    input_specs_from_tensors as input_specs_from_tensors,
)

_compat.restore_torchscript_names()
_compat.select_legacy_executor()
uncounted.report_uncounted_writes()

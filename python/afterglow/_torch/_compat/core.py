"""The private names that `import torch` has loaded already, so a loaded model can afford them."""

import torch

from afterglow._torch._compat.versions import private_names

with private_names():
    from torch import _VF as variable_functions, _check as check
    from torch._C import (
        _after_ADInplaceOrView_keyset as AFTER_COUNTING_WRITES,
        _are_functorch_transforms_active as are_functorch_transforms_active,
        _DisableAutocast as DisableAutocast,
        _dispatch_get_registrations_for_dispatch_key as get_registrations_for_dispatch_key,
        _dispatch_has_kernel_for_dispatch_key as has_kernel_for_dispatch_key,
        _get_dispatch_mode as get_dispatch_mode,
        _get_schema as get_schema,
        _is_tracing as is_tracing,
        _len_torch_dispatch_stack as len_torch_dispatch_stack,
        _len_torch_function_stack as len_torch_function_stack,
        _TorchDispatchModeKey as TorchDispatchModeKey,
    )
    from torch._C._dynamo.guards import (  # type: ignore[attr-defined]
        _empty_strided_cpu as empty_strided_cpu,
    )
    from torch._compile import _disable_dynamo as disable_dynamo
    from torch._ops import HigherOrderOperator, OpOverload
    from torch.jit._fuser import optimized_execution
    from torch.jit._serialization import load as load_script
    from torch.nn.modules.module import _global_forward_hooks, _global_forward_pre_hooks
    from torch.utils import _pytree as pytree
    from torch.utils._python_dispatch import TorchDispatchMode, is_traceable_wrapper_subclass

    GLOBAL_FORWARD_HOOKS = (_global_forward_hooks, _global_forward_pre_hooks)
    make_wrapper_subclass = torch.Tensor._make_wrapper_subclass


def is_in_forward_mode_ad() -> bool:
    return torch.autograd.forward_ad._current_level >= 0

"""All that we use of torch's private API, and what moved between its versions.

`tests/test_torch_internals.py` fails when one of these stops working.
"""

from __future__ import annotations

import os
from collections.abc import Callable
from itertools import accumulate
from operator import methodcaller
from types import FunctionType
from typing import Any, TypeVar
from unittest import mock

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.utils import _python_dispatch, _pytree

Function = TypeVar('Function', bound=Callable[..., Any])

is_compiling: Callable[[], bool] = getattr(torch.compiler, 'is_compiling', None) or (
    lambda: torch._utils.is_compiling()  # before torch 2.3
)
# Before torch 2.7 an export cannot be told from a compilation, so both count as an export.
is_exporting: Callable[[], bool] = getattr(torch.compiler, 'is_exporting', is_compiling)

autocast_off = torch._C._DisableAutocast  # on every device, and far quicker than torch.autocast
transforms_off = torch._C._DisableFuncTorch
softmax_backward = torch._softmax_backward_data
validate_sparse_tensors = torch._utils._validate_loaded_sparse_tensors
efficient_attention = torch.ops.aten._scaled_dot_product_efficient_attention  # CUDA's, with a bias
copy_each = torch._foreach_copy_
set_deterministic = torch._C._set_deterministic_algorithms  # the public way imports the compiler
TorchDispatchMode: Any = _python_dispatch.TorchDispatchMode
_HAS_PRECISIONS = hasattr(torch._C, '_get_fp32_precision_getter')  # since torch 2.9
EXTENSION_FILE = torch._C.__file__  # through which the libraries that torch is linked to are found
PLAIN_TENSORS = (Tensor, nn.Parameter)

SUBMODULES_KEY = '_modules'  # among a module's attributes, and so in a pickle of it
# Where a module keeps the attributes that its `__getattr__` finds, in the order that it looks.
MEMBER_KEYS = ('_parameters', '_buffers', SUBMODULES_KEY)
CALL_METHOD = '_call_impl'  # through which calling a module reaches its hooks and its `forward`
# Functions that raise unless the argument at that place is true.
ASSERTIONS = {'_assert': 0, '_check': 0, '_check_with': 1, '_check_tensor_all_with': 1}
USAGE_LOGGER = '_log_api_usage_once'
STORAGE_BUILDER = 'torch.storage._load_from_bytes'  # by which a plain pickle holds a tensor's data
_LAYOUTS = {str(value): value for value in vars(torch).values() if type(value) is torch.layout}

# The functions by which a pickle rebuilds a tensor, under the names that it gives them. Where
# torch's would set attributes or make a subclass, ours returns the plain tensor.
TENSOR_BUILDERS: dict[str, Callable[..., Any]] = {
    'torch._tensor._rebuild_from_type_v2': lambda rebuild, _, args, __: rebuild(*args),
    'torch._utils._rebuild_parameter': lambda data, *_: data,
    'torch._utils._rebuild_parameter_with_state': lambda data, *_: data,
    'torch.serialization._get_layout': lambda name: _LAYOUTS[name],
    **{
        f'torch._utils._rebuild_{name}': getattr(torch._utils, f'_rebuild_{name}')
        for name in ('tensor', 'tensor_v2', 'tensor_v3', 'qtensor', 'sparse_tensor')
        if hasattr(torch._utils, f'_rebuild_{name}')
    },
}


def state_dict_key(name: str) -> str:
    """A module's or tensor's name without torch's wrappers, which stay out of a state_dict."""
    return name.replace('._checkpoint_wrapped_module', '').replace('._fsdp_wrapped_module', '')


def tree_leaves(value: Any) -> list[Any]:
    """All that is inside nested tuples, lists and dicts."""
    return _pytree.tree_flatten(value)[0]


def constant_when_compiled(function: Function) -> Function:
    """Have torch.compile call a function once, and keep its result as a constant.

    This is `torch.compiler.assume_constant_result`, without the seconds that its import takes.
    """
    function._dynamo_marked_constant = True  # type: ignore[attr-defined]
    return function


def autocast_dtype(device: str) -> torch.dtype | None:
    """Autocast's dtype on that type of device, if it is on."""
    if device == 'meta':
        return None
    if hasattr(torch, 'get_autocast_dtype'):
        return torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else None
    if device == 'cpu':  # before torch 2.4
        return torch.get_autocast_cpu_dtype() if torch.is_autocast_cpu_enabled() else None
    return torch.get_autocast_gpu_dtype() if torch.is_autocast_enabled() else None


def compute_dtype(x: Tensor) -> torch.dtype:
    """The dtype that a linear layer would turn `x` into: autocast's, or its own."""
    if x.dtype == torch.float64:
        return x.dtype
    return autocast_dtype('cuda' if x.is_cuda else 'cpu' if x.is_cpu else x.device.type) or x.dtype


def allows_tf32() -> bool:
    """Whether the user lets CUDA's matrix products round fp32 to TF32."""
    matmul = torch.backends.cuda.matmul
    return matmul.fp32_precision == 'tf32' if _HAS_PRECISIONS else matmul.allow_tf32


def has_hooks(module: nn.Module) -> bool:
    return bool(
        module._forward_hooks
        or module._forward_pre_hooks
        or module._backward_hooks
        or module._backward_pre_hooks
    )


def members(module: nn.Module) -> dict[str, Any]:
    """Submodules by name. Reading them as attributes takes ten times as long."""
    return module._modules


def own_tensors(module: nn.Module) -> dict[str, Any]:
    """A module's own weights and buffers by name, with those that are None."""
    return {**module._parameters, **module._buffers}


def peak_tensor_bytes(work: Callable[[], Any], device: torch.device) -> int:
    """The most memory that the tensors which `work` makes on `device` take at once."""
    # The profiler would print its start, its end, and an "ERROR" where there is no GPU.
    quiet = mock.patch.dict(os.environ, KINETO_LOG_LEVEL=os.environ.get('KINETO_LOG_LEVEL', '6'))
    with quiet, torch.autograd.profiler.profile(profile_memory=True) as profile:
        work()
    results: Any = profile.kineto_results
    events = [event for event in results.events() if event.name() == '[memory]']
    events = [event for event in events if event.device_type().name.lower() == device.type]
    start = methodcaller('start_ns' if events and hasattr(events[0], 'start_ns') else 'start_us')
    sizes = [event.nbytes() for event in sorted(events, key=start)]
    return max(accumulate(sizes, initial=0))


def observer() -> str | None:
    """Name the tracer, mode, hook or patch that must see every module, if one is at work."""
    every_module = torch.nn.modules.module
    if torch._C._get_tracing_state():
        return 'torch.jit is tracing'
    if torch._C._len_torch_dispatch_stack() or _has_function_mode():
        return 'a torch mode, such as a FLOP counter, is active'
    if is_transforming():
        return 'torch.func or forward-mode autograd is active'
    if (
        every_module._global_forward_hooks
        or every_module._global_forward_pre_hooks
        or every_module._global_backward_hooks
        or every_module._global_backward_pre_hooks
    ):
        return 'a hook is registered for all modules'
    if (
        F.linear is not torch._C._nn.linear
        or F.gelu is not torch._C._nn.gelu
        or getattr(F.layer_norm, '__globals__', None) is not vars(F)
    ):
        return 'torch.nn.functional is patched'
    return None


def is_transforming() -> bool:
    """Whether torch.func or forward-mode autograd is active, and tensors carry more than values."""
    is_dual = torch.autograd.forward_ad._current_level >= 0
    return is_dual or torch._C._are_functorch_transforms_active()


def special_kind(x: Tensor) -> str | None:
    """What `x` is, if it is not a plain array whose values a kernel could be pointed at."""
    if type(x) not in PLAIN_TENSORS:
        return f'a {type(x).__name__}'
    if x.is_nested or not torch._C._has_storage(x):
        return 'sparse, nested or batched by vmap'
    return None


def resolved(x: Tensor) -> Tensor:
    """`x`, or a copy if its memory does not hold its values.

    A negated view keeps its sign apart, and autograd's tensor of zeros has no memory at all.
    """
    return x.clone() if x.is_neg() or x._is_zerotensor() else x


def is_sharded(module: nn.Module) -> bool:
    """Whether FSDP holds the module's weights, which are then whole only while it is called."""
    return getattr(module, '_is_fsdp_managed_module', False)


def has_memory(x: Tensor) -> bool:
    """False for a tensor without values, and for a weight or a view that FSDP has freed."""
    return x.data_ptr() > x.storage_offset() * x.element_size()


def readable(x: Tensor, name: str) -> Tensor:
    """`resolved(x)`. Raises ValueError where reading `x` would crash the process."""
    if x.numel() and not (has_memory(x) or x._is_zerotensor() or x.is_meta):
        raise ValueError(f'{name} has no memory, as when FSDP has sharded it')
    return resolved(x)


def _has_function_mode() -> bool:
    """Whether a function mode is active, but for `torch.device(...)`, which changes no result."""
    return torch._C._len_torch_function_stack() > 0 and any(
        type(mode).__name__ != 'DeviceContext'
        for mode in torch.overrides._get_current_function_mode_stack()
    )


def onednn_linear(x: Tensor, weight: Tensor, bias: Tensor | None, gelu: bool) -> Tensor:
    """`F.linear`, and then GELU if `gelu`, through oneDNN."""
    after, algorithm = ('gelu', 'none') if gelu else ('none', '')
    bias = None if bias is None else bias.contiguous()  # oneDNN ignores its stride
    return torch.ops.mkldnn._linear_pointwise(x, weight, bias, after, [], algorithm)


def writes(tensor: torch.Tensor) -> int:
    """A count that grows whenever `tensor` is written in place. Inference tensors keep none."""
    return 0 if tensor.is_inference() else tensor._version


def is_torchs_own(function: Any) -> bool:
    """Whether a function, a method or a property is built in, or was written in torch's files."""
    function = function.fget if type(function) is property else function
    if type(function) is FunctionType:
        return function.__globals__.get('__name__', '').partition('.')[0] == 'torch'
    return type(function).__module__ == 'builtins'


def is_fixed_size(size: int) -> bool:
    """While torch compiles: whether a size is a plain number, and not a symbol."""
    return torch.fx.experimental.symbolic_shapes.has_static_value(size)  # type: ignore[attr-defined]


def guard_compilation(holds: Callable[[], bool]) -> bool:
    """Have the code that is being compiled now run only while `holds()`. False if we cannot."""
    from torch._C._dynamo.guards import RootGuardManager
    from torch._dynamo.guards import install_guard
    from torch._dynamo.source import GlobalStateSource

    parameters = (RootGuardManager.add_lambda_guard.__doc__ or '').count('arg')
    if parameters not in (2, 3):  # a stack has joined the function and its description
        return False

    def add(builder: Any, guard: Any) -> None:
        arguments = [lambda frame: holds(), ['a block of swin_backbone is unchanged'], None]
        builder.guard_manager.root.add_lambda_guard(*arguments[:parameters])

    install_guard(GlobalStateSource().make_guard(add))
    return True

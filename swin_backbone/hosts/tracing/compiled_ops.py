"""Following an autograd function around our own `ms_deform_attn_forward` and its backward pass.

Both its methods are traced. It must hand the op's result and gradients on, and do nothing else.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

from ...mmcv_ops import deform_attention, detr_extension
from ...torch_internals import is_torchs_own
from .graph import Node, derived
from .proxy import handler_of
from .tensors import new_tensor

if TYPE_CHECKING:
    from .trace import Trace


def meaning_of(trace: Trace, function: Any) -> Callable[..., Any] | None:
    if function in (deform_attention.ms_deform_attn_forward, detr_extension.ms_deform_attn_forward):
        return partial(_forward, trace)
    if function is detr_extension.ms_deform_attn_backward:
        return partial(_gradients, trace)
    if function is deform_attention.ms_deform_attn_backward:
        return partial(_fill_gradients, trace)
    return None


def _nodes(trace: Trace, *proxies: Any) -> list[Node]:
    return [trace.operand(handler_of(proxy)) for proxy in proxies]


def _forward(trace: Trace, *args: Any, im2col_step: int = 0) -> Any:
    value, sizes, starts, locations, weights = inputs = _nodes(trace, *args[:5])
    shape = (*weights.shape[:2], value.shape[2] * value.shape[3])
    return new_tensor(trace, derived('deformable_attention', *inputs, shape=shape))


def _gradients(trace: Trace, *args: Any, im2col_step: int = 0) -> list[Any]:
    inputs = _nodes(trace, *args[:6])
    return [
        new_tensor(trace, derived('gradient', place, *inputs, shape=inputs[place].shape))
        for place in (0, 3, 4)
    ]


def _fill_gradients(trace: Trace, *args: Any, im2col_step: int = 0) -> None:
    for buffer, gradient in zip(args[6:9], _gradients(trace, *args)):
        handler_of(buffer).overwrite(handler_of(gradient).node)


def apply_function(trace: Trace, function: Any, *args: Any) -> Any:
    """What stands in for `Function.apply`."""
    name, context = handler_of(function).name, SimpleNamespace()
    context.save_for_backward = lambda *tensors: setattr(context, 'saved_tensors', tensors)
    result = function.forward(context, *args)
    node = getattr(handler_of(result), 'node', None)
    if node is None or node.op != 'deformable_attention':
        trace.refuse(f'calls {name}.apply')

    backward = function.backward
    if is_torchs_own(handler_of(backward).real):  # `once_differentiable`
        backward = backward.__wrapped__
    grad = Node('gradient', (), node.shape, node.dtype, node.device)
    grads = backward(context, new_tensor(trace, grad))
    given = [getattr(handler_of(argument), 'node', None) for argument in args]
    found = [getattr(handler_of(value), 'node', None) for value in grads]
    for place in (0, 3, 4):
        source = _before(node.args[place], 'cast')
        gradient: Any = found[given.index(source)] if source in given else None
        is_standard = gradient is not None and gradient.op == 'gradient'
        if not (
            is_standard
            and gradient.args[:6] == (place, *node.args)
            and _before(gradient.args[6], 'contiguous') is grad
        ):
            trace.refuse(f'calls {name}.apply, which does more than deformable attention')
    return result


def _before(node: Node, op: str) -> Node:
    return node.args[0] if node.op == op else node

"""An optimizer's step in a few operations, however many parameter groups it has.

With a `paramwise_cfg`, mmengine makes a group for each parameter, and torch launches its kernels
for each group. Here equal groups are merged only while the step runs. So schedulers, hooks, logs
and checkpoints see mmengine's groups, and a group that one of them changes is no longer equal.
"""

from __future__ import annotations

from types import MethodType
from typing import Any

import torch
from torch import nn
from torch.optim import SGD, Adam, AdamW, Optimizer

# These update each parameter by itself and keep nothing in its group. A subclass might not.
_MERGEABLE = (SGD, Adam, AdamW)
_HAS_FUSED_ADAM = torch.__version__ >= '2.4'  # for a CPU too


def merge_steps(optimizer: Optimizer) -> None:
    """Make each step merge equal groups, and fuse Adam's. Other optimizers are left alone."""
    if type(optimizer) in _MERGEABLE and 'step' not in vars(optimizer):
        optimizer.step = MethodType(_merged_step, optimizer)  # type: ignore[method-assign]
        optimizer.register_load_state_dict_post_hook(_match_state_layout)


@torch.compiler.disable  # which would trace an update of each parameter
def _merged_step(optimizer: Optimizer, *args: Any, **kwargs: Any) -> Any:
    separate = optimizer.param_groups
    optimizer.param_groups = _merged_groups(optimizer)
    try:
        return type(optimizer).step(optimizer, *args, **kwargs)
    finally:
        optimizer.param_groups = separate


def _merged_groups(optimizer: Optimizer) -> list[dict[str, Any]]:
    merged: dict[tuple, dict[str, Any]] = {}
    for group in optimizer.param_groups:
        settings = map(group.get, optimizer.defaults)
        key = tuple(tuple(value) if isinstance(value, list) else value for value in settings)
        if key not in merged:
            merged[key] = dict(group, params=[])
        merged[key]['params'] += group['params']
    if _should_fuse(optimizer):
        for group in merged.values():
            group.update(fused=True, foreach=None)
            _match_gradient_strides(group['params'])
    return list(merged.values())


def _should_fuse(optimizer: Optimizer) -> bool:
    """Whether to use the fused Adam: as the config says, or else if it takes every weight."""
    options = optimizer.defaults
    is_our_choice = options.get('fused') is None and options['foreach'] is None
    has_kernel = _HAS_FUSED_ADAM and type(optimizer) is not SGD and not options['differentiable']
    if not (is_our_choice and has_kernel):
        return options.get('fused') is True
    return all(
        type(weight) is nn.Parameter
        and (weight.is_cuda or weight.is_cpu)
        and weight.is_floating_point()
        and weight.is_contiguous()
        for group in optimizer.param_groups
        for weight in group['params']
    )


def _match_gradient_strides(weights: list[nn.Parameter]) -> None:
    """Give each gradient its weight's strides, without which the fused kernel refuses it.

    Autograd leaves those of an axis of length 1 as they come, as in a 1x1 convolution.
    """
    for weight in weights:
        if weight.grad is not None and weight.grad.stride() != weight.stride():
            weight.grad = torch.empty_like(weight).copy_(weight.grad)


def _match_state_layout(optimizer: Optimizer) -> None:
    """Put a loaded state as the fused kernel reads it: beside its weight, and in the same order."""
    if _should_fuse(optimizer):
        for weight, state in optimizer.state.items():
            for name, value in state.items():
                if name == 'step':  # which an unfused run keeps on the CPU
                    state[name] = value.to(weight.device, torch.float32)
                elif value is not None and value.stride() != weight.stride():
                    state[name] = torch.empty_like(weight).copy_(value)

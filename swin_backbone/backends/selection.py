"""The one place that chooses a back end for a step."""

from __future__ import annotations

import importlib
import logging
import os
import time
from collections.abc import Sequence
from functools import cache
from typing import Any, cast

import torch
from torch import Tensor

from .. import log, torch_internals
from ..errors import UsageError
from .interface import Backend, Case, Kernel, Sampling
from .native import library
from .steps import (
    OPERATOR_NAMES,
    Attention,
    BiasMlp,
    Branch,
    DeformableAttention,
    FeedForward,
    FocalLoss,
    Patches,
    Step,
)

NAMES = ('auto', 'native', 'triton', 'portable', 'reference')
_failed: set[str] = set()  # the back ends whose check has failed twice
FASTEST = {'cpu': 'native', 'cuda': 'triton'}  # by device; `portable` runs where that cannot
_WITH_PRODUCTS = (Branch, Patches, FeedForward)


def checked_name(name: str) -> str:
    """Return `name`, or raise ValueError unless it is one of `NAMES`."""
    if name not in NAMES:
        raise ValueError(f'backend must be one of {NAMES}, got {name!r}')
    return name


def needs_modules(requested: str, x: Tensor) -> bool:
    """Whether the caller must call its modules one by one, and not hand their weights to `run`."""
    if requested == 'reference' or torch_internals.is_exporting():
        return True
    if torch_internals.is_compiling():
        return False
    special_kind = torch_internals.special_kind(x)
    if special_kind:
        cause: str | None = f'its input is {special_kind}'
    elif x.is_meta or x.numel() == 0 or not x.is_floating_point():
        return True
    else:
        cause = torch_internals.observer()
    if cause:
        log.once(logging.INFO, f'Swin runs the reference path while {cause}')
    return cause is not None


def needs_reference(grad: Tensor) -> bool:
    """Whether the reference must compute a backward pass, although kernels ran the forward pass.

    It must for `create_graph=True`, and for a gradient that no kernel can read.
    """
    is_special = torch_internals.special_kind(grad) is not None
    return is_special or torch.is_grad_enabled() or torch_internals.is_transforming()


def kernels_for(
    requested: str, steps: Sequence[Step], x: Tensor, dtype: torch.dtype
) -> list[Kernel] | None:
    """A kernel for each of `steps`, or None if the reference is to compute them."""
    names = [select(requested, case_of(step, x, dtype)) for step in steps]
    if 'reference' in names:
        return None
    return [backend(name).KERNELS[type(step)] for name, step in zip(names, steps)]


def case_of(step: Step, x: Tensor, dtype: torch.dtype) -> Case:
    """Describe `step` on the input `x`, with its matrix products in `dtype`."""
    if type(step) in OPERATOR_NAMES:
        return _operator_case(step, x)
    common, width = (type(step), x.device, dtype, x.dtype), x.shape[-1]
    if isinstance(step, Branch):
        sizes = (width, step.first.weight.shape[0], step.norm.is_after)
        fields = _attention_fields(step.attention, x, dtype)
        return Case(*common, *sizes, norm_dtype=step.norm.weight.dtype, **fields)
    if isinstance(step, Attention):
        return Case(*common, width // 3, 0, **_attention_fields(step, x, dtype))
    if isinstance(step, Patches):
        outputs, inputs = step.linear.weight.shape
        if step.norm is None:
            return Case(*common, inputs, outputs)
        return Case(*common, inputs, outputs, step.norm.is_after, norm_dtype=step.norm.weight.dtype)
    if isinstance(step, BiasMlp):
        heads, units = step.second.weight.shape
        return Case(*common, units, heads)
    if isinstance(step, FeedForward):
        return Case(*common, width, len(step.first.weight))
    return Case(*common, width, 0, False)


def _operator_case(step: Step, x: Tensor) -> Case:
    common = type(step), x.device, x.dtype, x.dtype
    if isinstance(step, DeformableAttention):
        anchor_width = 0 if step.anchors is None else step.anchors.shape[-1]
        levels, points = step.weights.shape[3:]
        dtypes = step.locations.dtype, step.weights.dtype
        sampling = Sampling(levels, points, anchor_width, step.takes_logits, *dtypes)
        return Case(*common, x.shape[3], 0, variant=sampling)
    if isinstance(step, FocalLoss):
        return Case(*common, 0, 0, variant=step.weight is not None)
    return Case(*common, 0, 0)


def _attention_fields(attention: Attention | None, x: Tensor, dtype: torch.dtype) -> dict[str, Any]:
    """The fields of a case that describe its attention."""
    if attention is None:
        return {}
    return {
        'heads': attention.table.shape[1],
        'window': attention.windows.size,
        'table_size': attention.windows.table_size,
        'is_cosine': attention.temperature is not None,
        'allows_tf32': dtype is torch.float32 and not x.is_cpu and torch_internals.allows_tf32(),
    }


@cache
def select(requested: str, case: Case) -> str:
    """The name of the back end for a case. One that was asked for by name runs, or raises."""
    name = FASTEST.get(case.device.type, 'portable') if requested == 'auto' else requested
    if name == 'reference':
        return name
    if case.kind not in backend(name).KERNELS:
        return _portable_or_reference(case)
    limit = backend(name).limit(case)
    fault = None if limit else _fault(name, case)
    if requested != 'auto' and (limit or fault):
        raise UsageError(f'backend={name!r} cannot run on {case.device}: {limit or fault}')
    if requested == 'auto' and name == 'native' and not (limit or fault):
        limit = _why_not_native(case)
    subject = OPERATOR_NAMES.get(case.kind, 'Swin')
    if not (limit or fault):
        log.once(logging.INFO, f'{subject} runs the {name} path on {case.device}')
        return name
    if limit == library.NOT_BUILT:
        log.once(logging.WARNING, f'swin_backbone runs its slower, portable path: {limit}')
        return _portable_or_reference(case)
    rank, level = _rank(), logging.WARNING if fault else logging.INFO
    place = f'{case.device} of rank {rank}' if rank else case.device
    message = f'{subject} runs the portable path on {place}, not the {name}: {limit or fault}'
    log.once(logging.ERROR if rank else level, message)  # mmengine shows only a rank's errors
    return _portable_or_reference(case)


def _portable_or_reference(case: Case) -> str:
    return 'portable' if case.kind in backend('portable').KERNELS else 'reference'


def likely(requested: str, device: torch.device, dtype: torch.dtype) -> str:
    """The back end that an ordinary block would get, before any kernel has been tried."""
    if requested != 'auto':
        return requested
    return would_take(requested, Case(Branch, device, dtype, dtype, 96, 384))


def would_take(requested: str, case: Case) -> str:
    """The same for a case, with 'reference' where no kernel is for its kind."""
    name = FASTEST.get(case.device.type, 'portable') if requested == 'auto' else requested
    if name == 'reference':
        return name
    is_covered = case.kind in backend(name).KERNELS and not backend(name).limit(case)
    return name if is_covered else _portable_or_reference(case)


@cache
def backend(name: str) -> Backend:
    """The package of that back end, which is imported at its first use."""
    return cast(Backend, importlib.import_module(f'{__package__}.{name}'))


def _why_not_native(case: Case) -> str | None:
    """Why the portable path is the faster for a case that the native one covers, if it is."""
    has_bf16_products = case.dtype is torch.bfloat16 and case.kind in _WITH_PRODUCTS
    if has_bf16_products and library.leaves_amx_idle():
        return "torch's products use this processor's AMX for bf16, and this build of ours cannot"
    return None


def _fault(name: str, case: Case) -> str | None:
    """The error of the back end's check, as text; None if it passes.

    Ranks that compile into one cache folder can trip each other, so a first fault is retried.
    """
    _wait_for(case.device)  # a fault of earlier work is not ours to report
    for pause in (0, 1 + _rank() % 8 / 4)[: 1 if name in _failed else 2]:
        time.sleep(pause)
        try:
            backend(name).check(case)
            return None
        except Exception as error:  # whatever a compiler or driver raises must not cost the run
            fault = f'{type(error).__name__}: {error}'
        _stop_if_device_is_lost(name, case.device, fault)
    _failed.add(name)
    return fault


def _stop_if_device_is_lost(name: str, device: torch.device, fault: str) -> None:
    """Raise UsageError after a fault such as an illegal address, which every later call repeats."""
    try:
        _wait_for(device)
    except RuntimeError as error:
        cause = fault.partition('\n')[0]
        raise UsageError(
            f'The check of the {name} kernels left {device} unusable in this process ({cause}). '
            "Run again without them: give backend='portable' to Swin or accelerate, or add "
            '--cfg-options model.backbone.backend=portable to the command'
        ) from error


def _wait_for(device: torch.device) -> None:
    if device.type == 'cuda':
        torch.cuda.synchronize(device)


def _rank() -> int:
    return int(os.environ.get('RANK', 0))

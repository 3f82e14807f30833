"""Weights for training from scratch."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor, nn

from .block import SwinBlock
from .window_attention import WindowAttention, WindowAttentionV1


@torch.no_grad()
def initialise(swin: Any) -> None:
    """Draw the first weights: stock's for the same seed, and the authors' where stock has none."""
    if swin.use_abs_pos_embed:
        _truncated_normal(swin.absolute_pos_embed)
    for module in swin.modules():
        if isinstance(module, nn.Linear):
            _truncated_normal(module.weight)
            _fill(module, bias=0)
        elif isinstance(module, nn.LayerNorm):
            _fill(module, weight=1, bias=0)

    # The authors' code does the rest, and stock does not. The random state is put back, so that
    # whatever is seeded after this still follows a run on stock.
    device = next(swin.parameters()).device
    with torch.random.fork_rng([device] if device.type == 'cuda' else []):
        for module in swin.modules():
            if isinstance(module, WindowAttentionV1):
                _truncated_normal(module.relative_position_bias_table)
            elif isinstance(module, SwinBlock) and module.post_norm:
                _fill(module.norm1, weight=0, bias=0)
                _fill(module.norm2, weight=0, bias=0)


@torch.no_grad()
def reset(swin: Any) -> None:
    """Fill a model that was built on the meta device as its constructors would have."""
    if swin.use_abs_pos_embed:
        swin.absolute_pos_embed.zero_()
    for module in swin.modules():
        if hasattr(module, 'reset_parameters'):
            module.reset_parameters()
        if isinstance(module, WindowAttention):
            for name, value in module.geometry('cpu').items():
                module.get_buffer(name).copy_(value)


def _truncated_normal(tensor: Tensor) -> None:
    """Fill with a normal of deviation 0.02 within ±2, by stock's draws, which are not torch's.

    The bounds are a hundred deviations out, so this is the normal's inverse distribution function.
    """
    tensor.uniform_(-1, 1).erfinv_().mul_(0.02 * 2**0.5).clamp_(-2, 2)


def _fill(module: nn.Module, **values: float) -> None:
    for name, value in values.items():
        tensor = getattr(module, name, None)
        if tensor is not None:
            tensor.fill_(value)

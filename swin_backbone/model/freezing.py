"""Which parts of a Swin do not train."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from torch import nn

from .loading import own_parameters


def freeze(swin: Any) -> None:
    """Stop the frozen stages from training, and those after the last output.

    Adapters that a user has put into a frozen stage go on training.
    """
    for module in _unused(swin):
        module.eval().requires_grad_(False)
    if swin.frozen_stages < 0:
        return
    own = own_parameters(swin)
    if swin.use_abs_pos_embed:
        swin.absolute_pos_embed.requires_grad_(False)
    for module in _frozen(swin):
        for parameter in own.intersection(module.parameters()):
            parameter.requires_grad_(False)
        module.eval()
        for part in module.modules():
            if isinstance(part, nn.Dropout) and not hasattr(part, '_is_original'):
                part.train(swin.training)


def _frozen(swin: Any) -> Iterator[nn.Module]:
    yield from (swin.patch_embed, swin.drop_after_pos, *swin.stages[: swin.frozen_stages])
    yield from (getattr(swin, f'norm{i}') for i in swin.out_indices if i < swin.frozen_stages)


def _unused(swin: Any) -> Iterator[nn.Module]:
    last = max(swin.out_indices)
    yield from swin.stages[last + 1 :]
    if swin.stages[last].downsample is not None:
        yield swin.stages[last].downsample

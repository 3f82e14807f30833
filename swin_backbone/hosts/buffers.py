"""Hosts keep their geometry in tensors, which a checkpoint, a parent or a user may have changed.

The back ends work the geometry out, so they apply only while such a tensor has its usual values.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable
from itertools import product
from typing import Any

import torch
from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary

from ..backends import Windows, geometry
from ..torch_internals import constant_when_compiled, writes

_answers = WeakIdKeyDictionary()  # for each tensor: what was asked of it last, and the answer


@constant_when_compiled
def is_usual_index(index: Tensor, *size: int) -> bool:
    """Whether `index` is the `relative_position_index` of a window of that size."""

    def compare() -> bool:
        return torch.equal(index.flatten(), geometry.relative_index(size, index.device).flatten())

    return _remembered(index, size, compare)


@constant_when_compiled
def is_usual_mask(mask: Tensor, *sizes: int) -> bool:
    """Whether `mask` is the shift's mask. `sizes` are the map's, the window's and the shift's."""
    windows = Windows((sizes[0], sizes[1]), (sizes[2], sizes[3]), (sizes[4], sizes[5]))
    return masked_value(mask, windows) == windows.masked


def masked_value(mask: Tensor, windows: Windows) -> float | None:
    """What `mask` adds across the seams of the shift. None unless that is all that it does."""
    grid, tokens = geometry.grid(windows), geometry.volume(windows.size)
    if mask.shape != (geometry.volume(grid), tokens, tokens) or mask.requires_grad:
        return None
    if not mask.is_floating_point():
        return None
    return _remembered(mask, (grid, windows.size, windows.shift), lambda: _read(mask, windows))


def _read(mask: Tensor, windows: Windows) -> float | None:
    """Only the last window along an axis has a seam, so two along each show every kind."""
    grid = geometry.grid(windows)
    places = [[slice(-1), slice(-1, None)][count == 1 :] for count in grid]
    extent = tuple(len(along) * side for along, side in zip(places, windows.size))
    regions = geometry.regions(windows._replace(extent=extent), mask.device)
    value, by_place = mask[-1].min(), mask.unflatten(0, grid)
    usual = torch.where(regions[:, :, None] != regions[:, None, :], value, 0)
    kinds = [(by_place[place], right) for place, right in zip(product(*places), usual)]
    if mask.is_cpu:  # several times as quick, but each would wait for a GPU
        is_usual = torch.tensor(all(torch.equal(kind, u.expand_as(kind)) for kind, u in kinds))
    else:
        is_usual = torch.stack([(kind == right).all() for kind, right in kinds]).all()
    found = torch.where(is_usual, value, torch.nan).item()
    return found if found <= 0 else None


def _remembered(tensor: Tensor, question: Hashable, answer: Callable[[], Any]) -> Any:
    """`answer()`. Reading a tensor waits for a GPU, so that is repeated only after a write."""
    if tensor.is_cpu and tensor.is_inference():  # its writes are not counted
        return answer()
    question, known = (question, writes(tensor)), _answers.get(tensor)
    if known is None or known[0] != question:
        known = _answers[tensor] = question, answer()
    return known[1]

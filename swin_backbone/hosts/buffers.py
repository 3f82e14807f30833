"""Hosts keep their geometry in buffers, which a checkpoint or a user may have changed.

The back ends work the geometry out, so they apply only while a buffer has its usual values.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary

from ..backends import Windows, geometry
from ..torch_internals import constant_when_compiled, writes

_verdicts = WeakIdKeyDictionary()  # for each buffer: what was asked of it last, and the answer


@constant_when_compiled
def is_usual_index(index: Tensor, down: int, across: int) -> bool:
    """Whether `index` is the `relative_position_index` of a window of that size."""
    return _holds(
        index, (down, across), lambda: geometry.relative_index((down, across), index.device)
    )


@constant_when_compiled
def is_usual_mask(mask: Tensor, *sizes: int) -> bool:
    """Whether `mask` is the shift's mask. `sizes` are the map's, the window's and the shift's."""
    windows = Windows((sizes[0], sizes[1]), (sizes[2], sizes[3]), (sizes[4], sizes[5]))
    return _holds(mask, sizes, lambda: geometry.shift_mask(windows, mask))


def _holds(buffer: Tensor, sizes: tuple[int, ...], usual: Callable[[], Any]) -> bool:
    """Whether the buffer equals `usual()`.

    Comparing waits for a GPU, so it is done again only after the buffer has been written to.
    """
    question, verdict = (sizes, writes(buffer)), _verdicts.get(buffer)
    if verdict is None or verdict[0] != question:
        verdict = _verdicts[buffer] = question, torch.equal(buffer.flatten(), usual().flatten())
    return verdict[1]

"""What a back end is. To add one: a package with these names, and an entry in `selection.py`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Optional, Protocol

import torch
from torch import Tensor

from .geometry import Sides

Saved = Sequence[Optional[Tensor]]
# Stages up to this wide hold most of the memory, and their hidden layer is cheap to repeat.
NARROW = 256


class Kernel(Protocol):
    """Computes one kind of step from `steps.py`. Autograd and autocast are off while it runs.

    `dtype` is that of the matrix products; under autocast it is not that of the weights. `x` and
    `grad` are dense, in any layout. A kernel that reads a weight by its pointer first passes it
    through `torch_internals.readable`.

    It may also have `in_turn(x, steps, dtype)`, for the result of several steps that save nothing.
    """

    def forward(
        self, x: Tensor, step: Any, dtype: torch.dtype, saves: bool
    ) -> tuple[Tensor, Saved]:
        """The result and, if `saves`, what `backward` would rather read than compute again."""

    def backward(
        self, grad: Tensor, x: Tensor, step: Any, dtype: torch.dtype, saved: Saved, to_input: bool
    ) -> tuple[Tensor | None, Any]:
        """The gradient of `x` if `to_input`, and those of the step's tensors that require one.

        For a branch, `saved` may also be empty: its forward pass was run without saving.
        """


class Case(NamedTuple):
    """All that decides whether a back end can run a step. The image's size is no part of it."""

    kind: type
    device: torch.device
    dtype: torch.dtype  # of the products
    input_dtype: torch.dtype
    width: int  # of the tokens that go in; for attention, of those that come out
    inner: int  # what the first linear layer makes of them; 0 without one
    norm_is_after: bool | None = None  # None without a norm
    heads: int = 0  # 0 without attention
    window: Sides = (0, 0)
    is_cosine: bool = False
    allows_tf32: bool = False
    norm_dtype: torch.dtype = torch.float32  # of its weights
    table_size: Sides | None = None  # as in `Windows`
    variant: Any = None  # of an operator: what else its kernels are compiled for


class Sampling(NamedTuple):
    """The variant of deformable attention."""

    levels: int
    points: int
    anchor_width: int  # 0 without anchors
    takes_logits: bool
    location_dtype: torch.dtype
    weight_dtype: torch.dtype


class Backend(Protocol):
    """The names that a back end's package has."""

    KERNELS: Mapping[type, Kernel]  # by kind of step; the reference computes the other kinds
    SAVES_LOG_SUMS: bool  # whether attention saves softmax's, (..., heads) in fp32, or nothing

    def limit(self, case: Case) -> str | None:
        """Why this back end does not cover the case, if it does not."""

    def check(self, case: Case) -> None:
        """Before a covered case's first use: raise if the kernels do not work on this machine."""

"""What the paths are told about an attention layer."""

from __future__ import annotations

from typing import NamedTuple

from torch import Tensor


class StageShape(NamedTuple):
    """All that decides which kernels a stage needs. The image's size is no part of it."""

    width: int
    heads: int
    window: int
    cosine: bool


class Attention(NamedTuple):
    """Everything that window attention reads beside the (B, H, W, 3C) map."""

    padding: Tensor | None  # (3C,): q, k and v of a padded token; None for zeros
    table: Tensor  # ((2M - 1)², heads)
    temperature: Tensor | None  # (heads,) for V2's cosine logits
    scale: float  # for V1's dot products
    window: int
    shift: int

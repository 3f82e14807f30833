"""The constructor's arguments, as far as the tensors reveal them."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from torch import Tensor

STEM = 'patch_embed.projection.weight'
BLOCK = re.compile(r'stages\.(\d{1,3})\.blocks\.(\d{1,3})\.')


@dataclass(frozen=True)
class Architecture:
    """The shape of a Swin, named as `Swin`'s arguments. None is a value that no tensor shows."""

    version: int
    in_channels: int
    embed_dims: int
    patch_size: int | tuple[int, int]
    depths: tuple[int, ...]
    num_heads: tuple[int | None, ...]
    window_size: tuple[int | None, ...]
    pretrained_window_sizes: tuple[int | None, ...]  # V2: what the bias MLP was trained for
    mlp_ratio: float | None
    qkv_bias: bool
    patch_norm: bool
    use_abs_pos_embed: bool


def count_stages(tensors: Mapping[str, Any]) -> int:
    return 1 + max((int(match[1]) for match in map(BLOCK.match, tensors) if match), default=0)


def describe(tensors: Mapping[str, Tensor]) -> Architecture:
    """Work out the architecture from the shapes of `tensors`, which have our names."""
    depths = [0] * count_stages(tensors)
    for match in filter(None, map(BLOCK.match, tensors)):
        depths[int(match[1])] = max(depths[int(match[1])], int(match[2]) + 1)
    width, channels, patch_height, patch_width = tensors[STEM].shape
    heads, windows, trained = zip(*(_attention(tensors, stage) for stage in range(len(depths))))
    expansions = {
        stage: len(tensors[key])
        for stage in range(len(depths))
        if (key := f'stages.{stage}.blocks.0.ffn.layers.0.0.weight') in tensors
    }
    return Architecture(
        version=2 if any(key.endswith('.logit_scale') for key in tensors) else 1,
        in_channels=channels,
        embed_dims=width,
        patch_size=patch_height if patch_height == patch_width else (patch_height, patch_width),
        depths=tuple(depths),
        num_heads=heads,
        window_size=windows,
        pretrained_window_sizes=trained,
        mlp_ratio=_ratio({width * 2**stage: hidden for stage, hidden in expansions.items()}),
        qkv_bias=any(key.endswith(('.qkv.bias', '.q_bias')) for key in tensors),
        patch_norm=any(key.startswith('patch_embed.norm.') for key in tensors),
        use_abs_pos_embed='absolute_pos_embed' in tensors,
    )


def _ratio(hidden_by_width: dict[int, int]) -> float | None:
    """The shortest number that gives these hidden widths, which were rounded down."""
    if not hidden_by_width:
        return None
    least = max(hidden / width for width, hidden in hidden_by_width.items())
    for digits in range(7):
        ratio = math.ceil(least * 10**digits) / 10**digits
        if all(int(ratio * width) == hidden for width, hidden in hidden_by_width.items()):
            return ratio if digits else int(ratio)
    return least


def _attention(tensors: Mapping[str, Tensor], stage: int) -> tuple[int | None, ...]:
    """A stage's heads, window and pretrained window."""

    def get(name: str) -> Tensor | None:
        return tensors.get(f'stages.{stage}.blocks.0.attn.w_msa.{name}')

    table = get('relative_position_bias_table')
    if table is not None:
        return table.shape[-1], (math.isqrt(len(table)) + 1) // 2, None
    scale, offsets = get('logit_scale'), get('relative_coords_table')
    heads = None if scale is None else len(scale)
    if offsets is not None:
        window = (offsets.shape[1] + 1) // 2
        # The largest offset is log8(1 + 8 (window - 1) / (trained - 1)).
        reach = 8 ** float(offsets.max()) - 1
        return heads, window, round(1 + 8 * (window - 1) / reach) if reach > 0 else window
    index = get('relative_position_index')
    return heads, None if index is None else math.isqrt(math.isqrt(index.numel())), None

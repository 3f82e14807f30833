"""Attention within windows, with V1's bias table or V2's cosine logits and bias MLP."""

from __future__ import annotations

import math
from functools import lru_cache
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..backends import BiasMlp, geometry
from ..backends.reference.attention import (
    bounded_bias,
    bounded_temperature,
    join_heads,
    logits,
    position_bias,
    split_heads,
)
from ..fusion import Engine, NotFusable, eligibility
from ..torch_internals import is_compiling, observer


class WindowAttention(nn.Module):
    """What V1 and V2 share: (windows, N, C) -> (windows, N, C).

    The buffers are there for stock, which saves and loads them. Nothing here reads them: an
    average of checkpoints, or `to_empty`, leaves nonsense in a buffer.
    """

    scale: float = 1  # an int, which torch.compile keeps constant: see `Windows.masked`

    def __init__(
        self, *, width: int, heads: int, window: int, qkv_bias: bool, attn_drop: float, drop: float
    ) -> None:
        super().__init__()
        self.num_heads = heads
        self.window = window
        for name, value in self.geometry(None).items():
            self.register_buffer(name, value)
        self.qkv = nn.Linear(width, 3 * width, bias=qkv_bias)
        self.attn_drop = nn.Dropout(attn_drop)
        self.proj = nn.Linear(width, width)
        self.proj_drop = nn.Dropout(drop)
        self.softmax = nn.Softmax(dim=-1)

    def forward(self, x: Tensor, mask: Tensor | None = None) -> Tensor:
        q, k, v = split_heads(project(self, x), self.num_heads)
        index = geometry.relative_index((self.window, self.window), x.device)
        scores = logits(
            q, k, self.scale, self.temperature(), position_bias(self.table(), index), mask
        )
        x = join_heads(self.attn_drop(self.softmax(scores)) @ v)
        return self.proj_drop(self.proj(x))

    def extra_bias(self) -> Tensor | None:
        """(3C,): what is added to the result of `qkv`."""
        return None

    def table(self) -> Tensor:
        """((2M - 1)², heads): the bias for each offset between query and key."""
        raise NotImplementedError

    def fused_table(self, engine: Engine) -> Tensor:
        """The same where `engine` may fuse: by a step, if it has to be computed."""
        return self.table()

    def temperature(self) -> Tensor | None:
        """(heads,): the factor on cosine logits; None for dot products."""
        return None

    def geometry(self, device: Any) -> dict[str, Tensor]:
        """The buffers' right values, which follow from the arguments."""
        return {'relative_position_index': geometry.relative_index((self.window,) * 2, device)}

    def _save_to_state_dict(self, destination: Any, prefix: str, keep_vars: bool) -> None:
        super()._save_to_state_dict(destination, prefix, keep_vars)
        if not keep_vars and not is_compiling():  # tracers ask for the buffers themselves
            device = self.get_buffer('relative_position_index').device
            for name, value in self.geometry(device).items():
                destination[prefix + name] = value.to(self.get_buffer(name).dtype)


def project(msa: WindowAttention, x: Tensor) -> Tensor:
    """(..., C) -> (..., 3C): query, key and value."""
    qkv, bias = msa.qkv(x), msa.extra_bias()
    return qkv if bias is None else qkv + bias.to(qkv.dtype)


class WindowAttentionV1(WindowAttention):
    """Scaled dot products, plus a bias that is learned for each head and offset."""

    def __init__(self, *, width: int, heads: int, qk_scale: float | None, **shared: Any) -> None:
        super().__init__(width=width, heads=heads, **shared)
        self.scale = float(qk_scale or (width // heads) ** -0.5)
        offsets = geometry.table_rows((self.window, self.window))
        self.relative_position_bias_table = nn.Parameter(torch.zeros(offsets, heads))

    def reset_parameters(self) -> None:
        nn.init.zeros_(self.relative_position_bias_table)

    def table(self) -> Tensor:
        return self.relative_position_bias_table


class WindowAttentionV2(WindowAttention):
    """Cosines times a learned temperature, plus a bias that a small MLP makes of each offset."""

    def __init__(
        self, *, width: int, heads: int, qkv_bias: bool, pretrained_window: int, **shared: Any
    ) -> None:
        self.pretrained_window = pretrained_window
        super().__init__(width=width, heads=heads, qkv_bias=False, **shared)
        self.logit_scale = nn.Parameter(torch.empty(heads, 1, 1))
        self.q_bias = nn.Parameter(torch.empty(width)) if qkv_bias else None
        self.v_bias = nn.Parameter(torch.empty(width)) if qkv_bias else None
        self.cpb_mlp = nn.Sequential(
            nn.Linear(2, 512), nn.ReLU(), nn.Linear(512, heads, bias=False)
        )
        self.reset_parameters()

    def reset_parameters(self) -> None:
        nn.init.constant_(self.logit_scale, math.log(10))
        for bias in (self.q_bias, self.v_bias):
            if bias is not None:
                nn.init.zeros_(bias)

    def extra_bias(self) -> Tensor | None:
        if self.q_bias is None or self.v_bias is None:
            return None
        return torch.cat([F.pad(self.q_bias, (0, self.q_bias.shape[0])), self.v_bias])  # k has none

    def table(self) -> Tensor:
        is_traced = is_compiling() or observer() is not None
        return bounded_bias(self.cpb_mlp(self._offsets(is_traced)))

    def fused_table(self, engine: Engine) -> Tensor:
        try:
            mlp = eligibility.sequence(self, 'cpb_mlp', 3)
            eligibility.plain(mlp, '1', nn.ReLU)
            first, second = eligibility.linear(mlp, '0'), eligibility.linear(mlp, '2')
        except NotFusable:  # which costs too little to be logged
            return self.table()
        if first.bias is None or second.bias is not None:
            return self.table()
        return engine.run(self._offsets(is_traced=is_compiling()), BiasMlp(first, second))

    def _offsets(self, is_traced: bool) -> Tensor:
        like = self.logit_scale
        make = _offsets if is_traced or type(like) is not nn.Parameter else _cached_offsets
        return make(self.window, self.pretrained_window, like.device, like.dtype)

    def temperature(self) -> Tensor:
        return bounded_temperature(self.logit_scale)

    def geometry(self, device: Any) -> dict[str, Tensor]:
        offsets = geometry.log_offsets(self.window, self.pretrained_window, device)
        return {**super().geometry(device), 'relative_coords_table': offsets}


def _offsets(window: int, pretrained_window: int, device: Any, dtype: Any) -> Tensor:
    return geometry.log_offsets(window, pretrained_window, device).reshape(-1, 2).to(dtype)


_cached_offsets = lru_cache(maxsize=32)(torch.inference_mode(False)(_offsets))

"""Attention within windows, with V1's bias table or V2's cosine logits and bias MLP."""

from __future__ import annotations

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from . import ops, windows


class WindowAttention(nn.Module):
    """What V1 and V2 share: (windows, N, C) -> (windows, N, C)."""

    relative_position_index: Tensor
    scale: float

    def __init__(
        self, width: int, heads: int, window: int, qkv_bias: bool, attn_drop: float, drop: float
    ) -> None:
        super().__init__()
        self.num_heads = heads
        self.window = window
        self.register_buffer('relative_position_index', windows.relative_index(window))
        self.qkv = nn.Linear(width, 3 * width, bias=qkv_bias)
        self.attn_drop = nn.Dropout(attn_drop)
        self.proj = nn.Linear(width, width)
        self.proj_drop = nn.Dropout(drop)
        self.softmax = nn.Softmax(dim=-1)

    def forward(self, x: Tensor, mask: Tensor | None = None) -> Tensor:
        q, k, v = ops.split_heads(self.project(x), self.num_heads)
        bias = ops.position_bias(self.table(), self.relative_position_index)
        logits = ops.logits(q, k, self.scale, self.temperature(), bias, mask)
        x = ops.join_heads(self.attn_drop(self.softmax(logits)) @ v)
        return self.proj_drop(self.proj(x))

    def project(self, x: Tensor) -> Tensor:
        """(..., C) -> (..., 3C): query, key and value."""
        return self.qkv(x)

    def qkv_bias(self) -> Tensor | None:
        """(3C,): what `project` adds, and so what it makes of a padded token."""
        return self.qkv.bias

    def table(self) -> Tensor:
        """((2M - 1)², heads): the bias for each offset between query and key."""
        raise NotImplementedError

    def temperature(self) -> Tensor | None:
        """(heads,): the factor on cosine logits; None for dot products."""
        return None

    def geometry(self) -> dict[str, Tensor]:
        """The buffers, which follow from the arguments and are never taken from a file."""
        return {'relative_position_index': windows.relative_index(self.window)}


class WindowAttentionV1(WindowAttention):
    def __init__(
        self,
        width: int,
        heads: int,
        window: int,
        qkv_bias: bool,
        attn_drop: float,
        drop: float,
        qk_scale: float | None,
    ) -> None:
        super().__init__(width, heads, window, qkv_bias, attn_drop, drop)
        self.scale = float(qk_scale or (width // heads) ** -0.5)
        self.relative_position_bias_table = nn.Parameter(torch.zeros((2 * window - 1) ** 2, heads))

    def table(self) -> Tensor:
        return self.relative_position_bias_table


class WindowAttentionV2(WindowAttention):
    relative_coords_table: Tensor

    def __init__(
        self,
        width: int,
        heads: int,
        window: int,
        qkv_bias: bool,
        attn_drop: float,
        drop: float,
        pretrained_window: int,
    ) -> None:
        super().__init__(width, heads, window, False, attn_drop, drop)
        self.scale = 1.0
        self.pretrained_window = pretrained_window
        self.logit_scale = nn.Parameter(torch.full((heads, 1, 1), math.log(10)))
        self.q_bias = nn.Parameter(torch.zeros(width)) if qkv_bias else None
        self.v_bias = nn.Parameter(torch.zeros(width)) if qkv_bias else None
        self.cpb_mlp = nn.Sequential(
            nn.Linear(2, 512), nn.ReLU(), nn.Linear(512, heads, bias=False)
        )
        self.register_buffer('relative_coords_table', self.geometry()['relative_coords_table'])

    def project(self, x: Tensor) -> Tensor:
        qkv, bias = self.qkv(x), self.qkv_bias()
        return qkv if bias is None else qkv + bias.to(qkv.dtype)

    def qkv_bias(self) -> Tensor | None:
        if self.q_bias is None or self.v_bias is None:
            return None
        return torch.cat([F.pad(self.q_bias, (0, len(self.q_bias))), self.v_bias])  # k has none

    def table(self) -> Tensor:
        return 16 * self.cpb_mlp(self.relative_coords_table.reshape(-1, 2)).sigmoid()

    def temperature(self) -> Tensor:
        return self.logit_scale.clamp(max=math.log(100)).exp().flatten()

    def geometry(self) -> dict[str, Tensor]:
        offsets = windows.log_offsets(self.window, self.pretrained_window)
        return {**super().geometry(), 'relative_coords_table': offsets}


class ShiftedWindowAttention(nn.Module):
    """Window attention over a whole map: (B, H, W, C) -> (B, H, W, C)."""

    def __init__(self, w_msa: WindowAttention, shifted: bool) -> None:
        super().__init__()
        self.w_msa = w_msa
        self.window_size = w_msa.window
        self.shift_size = w_msa.window // 2 if shifted else 0

    def forward(self, x: Tensor, path: str = 'reference') -> Tensor:
        if path in ops.TUNED and self._has_plain_core():
            return self._tuned(x, path)
        _, height, width, _ = x.shape
        window, shift = self.window_size, self.shift_size
        if path == 'exported':
            return ops.attend_by_index(self.w_msa, x, window, shift)
        mask = None
        if shift:
            mask = windows.mask(windows.regions(height, width, window, shift, x.device), x.dtype)
        x = self.w_msa(windows.partition(x, window, shift), mask)
        return windows.assemble(x, height, width, window, shift)

    def operands(self, padding: Tensor | None) -> ops.Attention:
        msa = self.w_msa
        return ops.Attention(
            padding, msa.table(), msa.temperature(), msa.scale, self.window_size, self.shift_size
        )

    def _has_plain_core(self) -> bool:
        msa = self.w_msa
        return (
            ops.is_plain(msa, WindowAttentionV1, WindowAttentionV2)
            and ops.is_plain(msa.softmax, nn.Softmax)
            and ops.is_plain(msa.attn_drop, nn.Dropout)
            and ops.is_plain(msa.proj_drop, nn.Dropout)
        )

    def _tuned(self, x: Tensor, path: str) -> Tensor:
        """Calls `qkv` and `proj`, whatever they have become, with fast attention between them."""
        msa = self.w_msa
        if ops.is_plain(msa.qkv, nn.Linear):
            return msa.proj(ops.map_attention(msa.project(x), self.operands(msa.qkv_bias()), path))
        # Only the wrapper knows what it makes of a padded token.
        qkv = msa.project(windows.pad(x, self.window_size))
        attended = ops.map_attention(qkv, self.operands(None), path)
        return msa.proj(windows.resize(attended, x.shape[1], x.shape[2]))

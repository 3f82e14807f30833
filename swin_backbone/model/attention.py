"""Window attention over a whole map."""

from __future__ import annotations

from torch import Tensor, nn

from .. import backends
from ..backends import Attention, Linear, Windows, geometry
from ..backends.reference.indexed_windows import attend_by_index
from ..torch_internals import is_exporting
from . import eligibility
from .fusion import Fusable, Part
from .window_attention import WindowAttention, WindowAttentionV1, WindowAttentionV2, project


class ShiftedWindowAttention(Fusable):
    """(B, H, W, C) -> (B, H, W, C). A block calls this only if it cannot fuse the whole branch.

    `qkv` and `proj` are then called as stock calls them, with fused attention between them.
    """

    def __init__(self, w_msa: WindowAttention, *, shifted: bool) -> None:
        super().__init__()
        self.w_msa = w_msa
        self.window_size = w_msa.window
        self.shift_size = w_msa.window // 2 if shifted else 0

    def forward(self, x: Tensor) -> Tensor:
        windows, msa = self.windows(x), self.w_msa
        if is_exporting():
            return attend_by_index(msa, x, windows)
        tokens = geometry.partition(x, windows)
        core = Part(
            'the softmax',
            lambda _: _step(_plain_core(self), windows)._replace(is_cut=True),
            lambda tokens: msa(tokens, geometry.shift_mask(windows, x)),
        )
        step = None if backends.needs_modules(self.backend, x) else core.step(tokens)
        if step is None:
            return geometry.assemble(core.call(tokens), windows)
        attended = backends.run(self.backend, project(msa, tokens), step)
        return geometry.assemble(msa.proj_drop(msa.proj(attended)), windows)

    def windows(self, x: Tensor) -> Windows:
        """Stock's rules: pad and then shift, however small the map is."""
        size, shift = self.window_size, self.shift_size
        return Windows(x.shape[1], x.shape[2], (size, size), (shift, shift))


def read_attention(attn: ShiftedWindowAttention, x: Tensor) -> tuple[Linear, Linear, Attention]:
    msa = _plain_core(attn)
    qkv, proj = eligibility.linear(msa, 'qkv'), eligibility.linear(msa, 'proj')
    eligibility.idle_dropout(msa, 'proj_drop')
    if (extra := msa.extra_bias()) is not None:
        qkv = Linear(qkv.weight, extra if qkv.bias is None else qkv.bias + extra)
    return qkv, proj, _step(msa, attn.windows(x))


def _plain_core(attn: ShiftedWindowAttention) -> WindowAttention:
    msa = eligibility.plain(attn, 'w_msa', WindowAttentionV1, WindowAttentionV2)
    if eligibility.plain(msa, 'softmax', nn.Softmax).dim != -1:
        raise eligibility.NotFusable('the softmax is over another axis')
    eligibility.idle_dropout(msa, 'attn_drop')
    return msa


def _step(msa: WindowAttention, windows: Windows) -> Attention:
    return Attention(msa.table(), msa.temperature(), None, msa.scale, windows)

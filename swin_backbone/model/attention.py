"""Window attention over a whole map."""

from __future__ import annotations

from torch import Tensor

from ..backends import Attention, Linear, Windows
from ..backends.reference.windowed import attend_in_windows
from ..fusion import AttentionLayers, Core, Engine, Fusable, Layer, eligibility
from ..fusion.layers import plus_bias
from .window_attention import WindowAttention, WindowAttentionV1, WindowAttentionV2, project


class ShiftedWindowAttention(Fusable):
    """Cuts a map into windows, attends within each, and joins them: (B, H, W, C) -> (B, H, W, C).

    A block calls this only if it cannot fuse the whole half. `qkv` and `proj` are then called as
    stock calls them, with fused attention between them.
    """

    def __init__(self, w_msa: WindowAttention, *, shifted: bool) -> None:
        super().__init__()
        self.w_msa = w_msa
        self.window_size = w_msa.window
        self.shift_size = w_msa.window // 2 if shifted else 0

    def forward(self, x: Tensor) -> Tensor:
        engine = Engine(self.backend)
        layers = engine.attempt('the softmax', self.layers, x) if engine.may_fuse(x) else None
        if layers is None:
            return attend_in_windows(self.w_msa, x, self.windows(x))
        return layers.call(x, engine.run)

    def windows(self, x: Tensor) -> Windows:
        """How `x` is cut. These are stock's rules: pad and then shift, however small the map is."""
        size, shift = self.window_size, self.shift_size
        return Windows((x.shape[1], x.shape[2]), (size, size), (shift, shift))

    def layers(self, x: Tensor) -> AttentionLayers:
        """The parts of `w_msa`. Raises NotFusable unless all between `qkv` and `proj` is plain."""
        msa = eligibility.plain(self, 'w_msa', WindowAttentionV1, WindowAttentionV2)
        eligibility.softmax(msa, 'softmax')
        eligibility.idle_dropout(msa, 'attn_drop')
        windows = self.windows(x)

        def read_qkv() -> Linear:
            return plus_bias(eligibility.linear(msa, 'qkv'), msa.extra_bias())

        def read_core() -> Attention:
            table = msa.fused_table(Engine(self.backend))
            return Attention(table, msa.temperature(), None, msa.scale, windows)

        def read_proj() -> Linear:
            eligibility.idle_dropout(msa, 'proj_drop')
            return eligibility.linear(msa, 'proj')

        return AttentionLayers(
            qkv=Layer(read_qkv, lambda tokens: project(msa, tokens)),
            core=Core(windows, read_core),
            proj=Layer(read_proj, lambda tokens: msa.proj_drop(msa.proj(tokens))),
        )

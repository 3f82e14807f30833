"""The token-wise half of a block."""

from __future__ import annotations

from torch import Tensor, nn

from ..backends import Linear
from . import eligibility


class Mlp(nn.Module):
    def __init__(self, *, width: int, hidden: int, activation: nn.Module, drop: float) -> None:
        super().__init__()
        expand = nn.Sequential(nn.Linear(width, hidden), activation, nn.Dropout(drop))
        self.layers = nn.Sequential(expand, nn.Linear(hidden, width), nn.Dropout(drop))

    def forward(self, x: Tensor) -> Tensor:
        return self.layers(x)


def read_mlp(ffn: nn.Module, *other_kinds: type) -> tuple[Linear, Linear]:
    """The two layers of an `Mlp`, or of mmcv's `FFN`, which is laid out alike."""
    layers = eligibility.plain(ffn, 'layers', nn.Sequential, *other_kinds)
    expand = eligibility.plain(layers, '0', nn.Sequential, *other_kinds)
    if len(layers) != 3 or len(expand) != 3:
        raise eligibility.NotFusable('it has gained or lost a layer')
    eligibility.gelu(expand, '1')
    eligibility.idle_dropout(expand, '2')
    eligibility.idle_dropout(layers, '2')
    return eligibility.linear(expand, '0', *other_kinds), eligibility.linear(
        layers, '1', *other_kinds
    )

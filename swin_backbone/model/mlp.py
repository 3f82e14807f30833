"""The token-wise half of a block."""

from __future__ import annotations

from torch import Tensor, nn

from ..backends import Linear
from . import eligibility

Place = tuple[nn.Module, str]  # a parent, and its name for a layer


class Mlp(nn.Module):
    def __init__(self, *, width: int, hidden: int, activation: nn.Module, drop: float) -> None:
        super().__init__()
        expand = nn.Sequential(nn.Linear(width, hidden), activation, nn.Dropout(drop))
        self.layers = nn.Sequential(expand, nn.Linear(hidden, width), nn.Dropout(drop))

    def forward(self, x: Tensor) -> Tensor:
        return self.layers(x)


def read_mlp(ffn: nn.Module) -> tuple[Linear, Linear]:
    first, second = mlp_layers(ffn)
    return eligibility.linear(*first), eligibility.linear(*second)


def mlp_layers(ffn: nn.Module, kind: type = nn.Sequential) -> tuple[Place, Place]:
    """Where the two layers are in an `Mlp`, or in mmcv's `FFN`, if only GELU is between them."""
    layers = eligibility.sequence(ffn, 'layers', 3, kind)
    expand = eligibility.sequence(layers, '0', 3, kind)
    eligibility.gelu(expand, '1')
    eligibility.idle_dropout(expand, '2')
    eligibility.idle_dropout(layers, '2')
    return (expand, '0'), (layers, '1')

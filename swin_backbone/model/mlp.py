"""The token-wise half of a block."""

from __future__ import annotations

from torch import Tensor, nn


class Mlp(nn.Module):
    """Two linear layers around an activation, nested as in mmcv's `FFN` to have its keys."""

    def __init__(self, *, width: int, hidden: int, activation: nn.Module, drop: float) -> None:
        super().__init__()
        expand = nn.Sequential(nn.Linear(width, hidden), activation, nn.Dropout(drop))
        self.layers = nn.Sequential(expand, nn.Linear(hidden, width), nn.Dropout(drop))

    def forward(self, x: Tensor) -> Tensor:
        return self.layers(x)

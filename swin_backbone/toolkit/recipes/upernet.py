"""The recipe for a class at each pixel: UPerNet."""

from __future__ import annotations

from .recipe import Recipe


class UperNet(Recipe):
    name = 'upernet'
    task = 'semantic'
    title = "UPerNet, for each pixel's class"
    cpu_pixels = 60e6
    heads = ('neck', 'decode_head', 'auxiliary_head')
    width_tensor = 'decode_head.bottleneck.conv.weight'

    def apply_to_heads(self, channels: list[int], stride: int) -> None:
        model = self.cfg.model
        model.data_preprocessor.size_divisor = stride
        model.decode_head.update(
            in_channels=channels, in_index=list(range(len(channels))), channels=self.head_width
        )

    def describe_heads(self) -> dict[str, str]:
        return dict(Heads=f'{self.cfg.model.decode_head.channels} channels wide')

"""The stem's convolution, which torch.compile is shown as a linear layer.

One convolution makes Inductor restride every tensor of four axes near it. That transposes our
maps, and in training it ties the graph to one image size.
"""

from __future__ import annotations

import torch.nn.functional as F
from torch import Tensor, nn

from .choice import is_compiling, is_exporting
from .plain import is_plain


def project_patches(conv: nn.Conv2d, image: Tensor, patch: tuple[int, int]) -> Tensor:
    """An image of whole patches (B, channels, H, W) -> (B, H / patch, W / patch, C)."""
    if not is_compiling() or is_exporting() or not _cuts_patches(conv, patch):
        return conv(image).permute(0, 2, 3, 1)
    batch, channels, height, width = image.shape
    cut = image.reshape(batch, channels, height // patch[0], patch[0], width // patch[1], patch[1])
    return F.linear(cut.permute(0, 2, 4, 1, 3, 5).flatten(3), conv.weight.flatten(1), conv.bias)


def _cuts_patches(conv: nn.Conv2d, patch: tuple[int, int]) -> bool:
    return (
        is_plain(conv, nn.Conv2d)
        and conv.kernel_size == conv.stride == patch
        and (conv.padding, conv.dilation, conv.groups) == ((0, 0), (1, 1), 1)
    )

"""The backbone as one ONNX file for any batch and image size."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import torch
from mmengine.utils import digit_version

from ...errors import UsageError, require
from ...files import replacing
from ...openmmlab import SwinBackbone
from .runtime import onnx_runtime, open_session

# (B, H, W): one with maps of a single token, one with padding everywhere, one with little.
CHECKED_SHAPES = ((1, 19, 30), (3, 157, 243), (1, 448, 224))
TOLERANCE = 1e-3  # of the largest value in a map


def export_onnx(backbone: SwinBackbone, out: Path) -> float:
    """Returns the largest difference from ONNX Runtime. `out` appears only if that is small."""
    onnx_runtime()
    require('onnx', 'export')
    backbone.eval()
    channels = backbone.patch_embed.projection.in_channels
    names = [f'stage{i}' for i in sorted(set(backbone.out_indices))]
    with replacing(out) as partial:
        _write(backbone, torch.randn(2, channels, 500, 620), names, partial)
        session = open_session(partial)
        return max(
            _difference(backbone, session, torch.randn(batch, channels, height, width))
            for batch, height, width in CHECKED_SHAPES
        )


def _write(backbone: SwinBackbone, example: torch.Tensor, names: list[str], path: Path) -> None:
    axes = {0: 'batch', 2: 'height', 3: 'width'}
    options: dict[str, Any] = dict(input_names=['image'], output_names=names)
    if digit_version(torch.__version__) >= digit_version('2.9'):
        require('onnxscript', 'export')
        options.update(dynamic_shapes=(axes,), external_data=False, verbose=False)
    else:  # the exporter that traces
        sizes = {name: {0: 'batch', 2: f'{name}_height', 3: f'{name}_width'} for name in names}
        options.update(dynamic_axes={'image': axes, **sizes}, opset_version=17)
    with torch.no_grad():
        torch.onnx.export(backbone, (example,), str(path), **options)


def _difference(backbone: SwinBackbone, session: Any, image: torch.Tensor) -> float:
    with torch.no_grad():
        expected = backbone(image)
    errors = []
    for ours, theirs in zip(expected, session.run(None, {'image': image.numpy()})):
        error = float('inf')
        if ours.shape == theirs.shape:
            error = float(
                (ours - torch.from_numpy(theirs)).abs().max() / ours.abs().max().clamp(min=1)
            )
        if not error <= TOLERANCE:
            raise UsageError(
                f'ONNX Runtime differs from PyTorch by {error:.2g} on an input of shape '
                f'{tuple(image.shape)}, so no file was written'
            )
        errors.append(error)
    return max(errors)

"""Exporting the backbone as one ONNX file for any batch and image size."""

from __future__ import annotations

from pathlib import Path

import numpy as np
import torch

from ...errors import UsageError, require
from ...openmmlab import SwinBackbone
from ..config.load import build_backbone
from ..overwriting import output_file, require_replaceable
from ..runs.opening import load_config, open_trained
from ..runs.outputs import check_outputs
from ..runtimes import Runtime, import_onnxruntime, in_onnxruntime, traced

# (B, H, W): one with maps of a single token, one with padding everywhere, one with little.
CHECKED_SHAPES = ((1, 19, 30), (3, 157, 243), (1, 448, 224))
TOLERANCE = 1e-3  # of the largest value in a map


def export_backbone(
    source: str, checkpoint: str | None, options: dict | None, out: Path, prefix: str | None
) -> None:
    """Write the backbone of a run or a config to `out`, if ONNX Runtime then agrees with it."""
    import_onnxruntime()  # if it is missing, that is said before the work
    if checkpoint is None or Path(source).is_dir():
        cfg, checkpoint = open_trained(source, checkpoint, options)
    else:  # the backbone's own reader knows more places and formats
        cfg = load_config(source, options, training=False)
    check_outputs([out], [cfg.filename, checkpoint])
    require_replaceable([out])
    weights = dict(type='Pretrained', checkpoint=checkpoint, prefix=prefix)
    backbone = build_backbone(cfg, init_cfg=weights, backend='auto')
    backbone.init_weights()
    print('Exporting. This can take a few minutes.', flush=True)
    bands = backbone.patch_embed.projection.in_channels
    with output_file(out) as partial:
        _write(backbone.eval(), torch.randn(2, bands, 500, 620), partial)
        runtime = in_onnxruntime(partial)
        images = (torch.randn(batch, bands, *size) for batch, *size in CHECKED_SHAPES)
        error = max(_checked_error(backbone, runtime, image) for image in images)
    shapes = ', '.join('x'.join(map(str, shape)) for shape in CHECKED_SHAPES)
    print(f'Wrote {out}. ONNX Runtime agrees within {error:.1e} at {shapes}.')


@torch.no_grad()
def _write(backbone: SwinBackbone, example: torch.Tensor, path: Path) -> None:
    """Use torch.export where torch can. The tracer fails on some unusual options of a Swin."""
    names = [f'stage{i}' for i in sorted(set(backbone.out_indices))]
    axes = {0: 'batch', 2: 'height', 3: 'width'}
    if torch.__version__ >= '2.9':
        require('onnxscript', 'export')
        options: dict = dict(input_names=['image'], output_names=names, dynamic_shapes=(axes,))
        torch.onnx.export(backbone, (example,), path, external_data=False, verbose=False, **options)
    else:
        outputs = {name: {0: 'batch', 2: f'{name}_height', 3: f'{name}_width'} for name in names}
        path.write_bytes(traced(backbone, example, dict(image=axes, **outputs)))


@torch.no_grad()
def _checked_error(backbone: SwinBackbone, runtime: Runtime, image: torch.Tensor) -> float:
    """Return the runtime's largest error in any map. Raises if that is over the tolerance."""
    expected = (x.numpy() for x in backbone(image))
    error = np.max([*map(_relative_error, expected, runtime(image.numpy()).values())])
    if not error <= TOLERANCE:  # NaN fails too
        raise UsageError(
            f'ONNX Runtime differs from PyTorch by {error:.2g} on an input of shape '
            f'{tuple(image.shape)}, so no file was written'
        )
    return error


def _relative_error(expected: np.ndarray, actual: np.ndarray) -> float:
    if expected.shape != actual.shape:
        return 1
    return abs(expected - actual).max() / max(abs(expected).max(), 1)

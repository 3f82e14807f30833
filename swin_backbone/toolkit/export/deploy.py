"""`export --whole-model`: trace, check, quantize on request, and only then write the file."""

from __future__ import annotations

import importlib.util
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from mmengine.config import Config

from ... import log
from ...errors import UsageError, require
from ...files import replacing
from ..prediction.datasets import image_paths, spread
from ..prediction.model import TrainedModel
from .check import Check
from .int8 import quantize
from .preparation import graph_input
from .runtime import in_onnxruntime, in_openvino, onnx_runtime
from .scoring import Figures, compare
from .support import require_supported
from .whole import trace

CHECKED_IMAGES = 4
CALIBRATION_IMAGES = 16


def export_whole_model(
    cfg: Config, checkpoint: str, out: Path, images: Sequence[Path], precision: str
) -> None:
    """Without `images`, the config's own are used."""
    require('onnx', 'export')
    onnx_runtime()
    model = TrainedModel(cfg, checkpoint, torch.device('cpu'))
    require_supported(model)
    check = Check(model, _some_images(cfg, images, ('val', 'test', 'train'), CHECKED_IMAGES))
    with replacing(out) as partial:
        partial.touch()  # a folder that cannot be written is named before the work
        print('Exporting. This can take a few minutes.', flush=True)
        exact = trace(model, check.images[0])
        agrees, amount = check(runtime := in_onnxruntime(exact))
        if not agrees:
            raise UsageError(
                f'ONNX Runtime agrees with PyTorch on only {amount}, so no file was written'
            )
        print(f'ONNX Runtime agrees with PyTorch on {amount}.', flush=True)
        if precision == 'fp32':
            partial.write_bytes(exact)
            if importlib.util.find_spec('openvino'):
                _check_openvino(check, exact)
        else:
            # Not the validation images, on which the result is then scored.
            paths = _some_images(cfg, images, ('train', 'test', 'val'), CALIBRATION_IMAGES)
            quantize(exact, (graph_input(model, path) for path in paths), partial)
            figures, where = compare(model, dict(fp32=runtime, int8=in_onnxruntime(partial)), paths)
            figures['fp32']['MB'] = len(exact) / 1e6
            figures['int8']['MB'] = partial.stat().st_size / 1e6
            print(f'{where}, in ONNX Runtime on this processor:\n{_table(figures)}')
    print(f'Wrote {out}')


def _check_openvino(check: Check, content: bytes) -> None:
    """Only warns, since the file may never be meant for OpenVINO."""
    try:
        agrees, amount = check(in_openvino(content))
    except (ImportError, RuntimeError) as error:
        log.warning(f'This OpenVINO cannot run the file: {error}')
        return
    if agrees:
        print(f'OpenVINO agrees on {amount}.')
    else:
        log.warning(f'This OpenVINO agrees on only {amount}. Run the file in ONNX Runtime')


def _some_images(cfg: Config, given: Sequence[Path], splits: Sequence[str], most: int) -> list[Any]:
    if given:
        return [given[i] for i in spread(len(given), most)]
    for split in splits:
        if paths := image_paths(cfg, split, most):
            return paths
    raise UsageError(
        f'the data sets of {cfg.filename} cannot be opened, and the export is checked on real '
        'images. Give a few with --images'
    )


def _table(figures: Figures) -> str:
    """A score that is absent is 0: COCO's evaluator gives none to a model that finds nothing."""
    columns = list(figures['fp32'])
    rows = [['', *columns]]
    rows += [[name, *(f'{row.get(c, 0):#.4g}' for c in columns)] for name, row in figures.items()]
    return '\n'.join(f'{name:6}' + ''.join(f'{x:>11}' for x in cells) for name, *cells in rows)

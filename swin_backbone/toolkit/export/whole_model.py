"""`export --whole-model`: trace, check, quantize on request, and only then write the file."""

from __future__ import annotations

import importlib.util
import json
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch

from ... import log
from ...errors import UsageError, require
from ...files import replacing
from ..prediction.infer import find_images
from ..prediction.model import TrainedModel, spread
from ..prediction.views import Tiling
from ..runs.opening import open_trained
from ..runs.outputs import check_outputs
from ..runtimes import import_onnxruntime, in_onnxruntime, in_openvino, traced
from .agreement import Check
from .comparison import compare
from .int8 import quantize
from .preprocessing import Preparation, graph_input
from .rcnn_graph import Detector
from .support import require_supported
from .upernet_graph import Segmenter

CHECKED_IMAGES = 4
CALIBRATION_IMAGES = 16


def export_whole_model(
    source: str,
    checkpoint: str | None,
    options: dict | None,
    out: Path,
    images: Sequence[str],
    precision: str,
) -> None:
    """Write a model from pixels to answers. `images` check it; by default, the config's own do."""
    import_onnxruntime()  # if it is missing, that is said before the work
    given = [str(image) for image in find_images(images)]
    model = TrainedModel(*open_trained(source, checkpoint, options), torch.device('cpu'))
    check_outputs([out], [model.cfg.filename, model.checkpoint])
    require_supported(model)
    check = Check(model, _some_images(model, given, ('val', 'test', 'train'), CHECKED_IMAGES))
    with replacing(out) as partial:
        partial.touch()  # a folder that cannot be written is named before the work
        print('Exporting. This can take a few minutes.', flush=True)
        exact = _graph(model, check.images[0])
        agrees, amount = check(in_onnxruntime(exact))
        if not agrees:
            raise UsageError(f'ONNX Runtime agrees on only {amount}, so no file was written')
        print(f'ONNX Runtime agrees with PyTorch on {amount}.', flush=True)
        if precision == 'int8':  # calibrated on other images than those that it is scored on
            paths = _some_images(model, given, ('train', 'test', 'val'), CALIBRATION_IMAGES)
            quantize(exact, (graph_input(model, path) for path in paths), partial)
            print(compare(model, dict(fp32=exact, int8=partial.read_bytes()), paths))
        else:
            partial.write_bytes(exact)
            if importlib.util.find_spec('openvino'):
                _check_openvino(check, exact)
    print(f'Wrote {out}')


def _graph(model: TrainedModel, example: np.ndarray) -> bytes:
    """The model as ONNX, with what a program needs to know of it in the metadata, as JSON."""
    onnx = require('onnx', 'export')
    kind = Segmenter if model.is_segmenter else Detector
    module = kind(model.module, Preparation(model, example))
    axes = dict(image={0: 'height', 1: 'width'}, **module.outputs)
    content = onnx.load_from_string(traced(module, torch.from_numpy(example), axes))
    trained_on = Tiling(model).trained_on
    about: dict[str, object] = dict(classes=model.classes, image_size=trained_on and trained_on[0])
    about.update({} if model.is_segmenter else dict(score_thr=model.score_thr))
    onnx.helper.set_model_props(content, {key: json.dumps(value) for key, value in about.items()})
    return content.SerializeToString()


def _check_openvino(check: Check, graph: bytes) -> None:
    """Say whether OpenVINO agrees too. A fault only warns: the file may not be meant for it."""
    try:
        agrees, amount = check(in_openvino(graph))
    except (ImportError, RuntimeError) as error:
        return log.warning(f'This OpenVINO cannot run the file: {error}')
    if agrees:
        print(f'OpenVINO agrees on {amount}.')
    else:
        log.warning(f'This OpenVINO agrees on only {amount}. Run the file in ONNX Runtime')


def _some_images(model: TrainedModel, given: list[str], splits: tuple, most: int) -> list[str]:
    """Up to `most` of the images given, or else of the first split that can be opened."""
    if given:
        return [given[i] for i in spread(len(given), most)]
    for split in splits:
        if paths := model.image_paths(split, most):
            return paths
    raise UsageError(
        f'the data sets of {model.cfg.filename} cannot be opened, and the export is checked on '
        'real images. Give a few with --images'
    )

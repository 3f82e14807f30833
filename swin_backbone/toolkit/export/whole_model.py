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
from ..iterables import evenly_spaced
from ..overwriting import output_file, require_replaceable
from ..prediction.inputs import find_images
from ..prediction.model import TrainedModel
from ..prediction.views import ViewPlanner
from ..runs.opening import open_trained
from ..runs.outputs import check_outputs
from ..runtimes import import_onnxruntime, in_onnxruntime, in_openvino, traced
from .accuracy import require_accuracy
from .agreement import AgreementCheck
from .comparison import compare
from .int8 import quantize
from .preprocessing import Preprocessing, graph_input
from .rcnn_graph import RcnnGraph
from .upernet_graph import UperNetGraph

CHECKED_IMAGES = 4
CALIBRATION_IMAGES = 16


def export_whole_model(
    source: str,
    checkpoint: str | None,
    options: dict | None,
    out: Path,
    images: Sequence[str],
    precision: str,
    max_drop: float,
) -> None:
    """Write a model from pixels to answers. `images` check it; by default, the config's own do.

    Args:
        max_drop: By how many percent of its value a metric may fall in int8.
    """
    import_onnxruntime()  # if it is missing, that is said before the work
    given = [str(image) for image in find_images(images)]
    model = TrainedModel(*open_trained(source, checkpoint, options), torch.device('cpu'))
    check_outputs([out], [model.cfg.filename, model.checkpoint])
    require_replaceable([out])
    graph_class = UperNetGraph if model.is_segmenter else RcnnGraph
    graph_class.require_supported(model)
    paths = _choose_images(model, given, ('val', 'test', 'train'), CHECKED_IMAGES)
    check = AgreementCheck(model, paths)
    with output_file(out) as partial:
        partial.touch()  # a folder that cannot be written is named before the work
        print('Exporting. This can take a few minutes.', flush=True)
        example = check.images[0]
        fp32 = _to_onnx(graph_class(model.module, Preprocessing(model, example)), model, example)
        agrees, amount = check(in_onnxruntime(fp32))
        if not agrees:
            raise UsageError(f'ONNX Runtime agrees on only {amount}, so no file was written')
        print(f'ONNX Runtime agrees with PyTorch on {amount}.', flush=True)
        if precision == 'int8':  # calibrated on other images than those that it is evaluated on
            paths = _choose_images(model, given, ('train', 'test', 'val'), CALIBRATION_IMAGES)
            quantize(fp32, (graph_input(model, path) for path in paths), partial)
            comparison = compare(model, fp32, partial.read_bytes(), paths)
            print(comparison.text)
            require_accuracy(comparison.exact, comparison.rounded, max_drop)
        else:
            partial.write_bytes(fp32)
            if importlib.util.find_spec('openvino'):
                _check_openvino(check, fp32)
    print(f'Wrote {out}')


def _to_onnx(graph: RcnnGraph | UperNetGraph, model: TrainedModel, example: np.ndarray) -> bytes:
    """Return the traced graph, with what a program needs to know of it as JSON in its metadata."""
    onnx = require('onnx', 'export')
    axes = dict(image={0: 'height', 1: 'width'}, **graph.outputs)
    content = onnx.load_from_string(traced(graph, torch.from_numpy(example), axes))
    training_size = ViewPlanner(model).training_size
    metadata: dict[str, object] = dict(classes=model.classes)
    metadata['image_size'] = training_size.typical if training_size else None
    if 'scores' in graph.outputs:
        metadata['score_thr'] = model.score_thr
    onnx.helper.set_model_props(content, {key: json.dumps(metadata[key]) for key in metadata})
    return content.SerializeToString()


def _check_openvino(check: AgreementCheck, graph: bytes) -> None:
    """Say whether OpenVINO agrees too. It only warns: the file may not be meant for it."""
    try:
        agrees, amount = check(in_openvino(graph))
    except (ImportError, RuntimeError) as error:
        return log.warning(f'This OpenVINO cannot run the file: {error}')
    if agrees:
        print(f'OpenVINO agrees on {amount}.')
    else:
        log.warning(f'This OpenVINO agrees on only {amount}. Run the file in ONNX Runtime')


def _choose_images(
    model: TrainedModel, given: list[str], splits: Sequence[str], most: int
) -> list[str]:
    """Return up to `most` of the images given, or else of the first split that can be opened."""
    if given:
        return [given[i] for i in evenly_spaced(len(given), most)]
    for split in splits:
        paths = model.image_paths(split, most)
        if paths:
            return paths
    raise UsageError(
        f'the data sets of {model.cfg.filename} cannot be opened, and the export is checked on '
        'real images. Give a few with --images'
    )

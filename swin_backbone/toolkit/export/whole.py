"""A whole model as one ONNX file, from an image's pixels to its boxes, masks or label map."""

from __future__ import annotations

import io
import json
import warnings
from typing import Any

import numpy as np
import torch

from ...errors import require
from ..prediction.model import TrainedModel
from .detector import Detector
from .preparation import Preparation
from .segmenter import Segmenter

OPSET = 17


def trace(model: TrainedModel, example: np.ndarray) -> bytes:
    """By the tracer, which follows sizes that depend on the data through mmdet's layers."""
    onnx = require('onnx', 'export')
    kind = Segmenter if model.is_segmenter else Detector
    graph = kind(model.module, Preparation(model, example)).eval()
    options: dict[str, Any] = dict(dynamo=False) if torch.__version__ >= '2.5' else {}
    file: Any = io.BytesIO()
    with torch.no_grad(), warnings.catch_warnings():
        warnings.simplefilter('ignore')  # of every `if` on a size; the check is what counts
        torch.onnx.export(
            graph,
            (torch.from_numpy(example),),
            file,
            input_names=['image'],
            output_names=list(graph.outputs),
            dynamic_axes=dict(image={0: 'height', 1: 'width'}, **graph.outputs),
            opset_version=OPSET,
            **options,
        )
    content = onnx.load_from_string(file.getvalue())
    onnx.helper.set_model_props(content, dict(classes=json.dumps(model.classes)))
    return content.SerializeToString()

"""Tracing a model to ONNX, and running the graph in ONNX Runtime or OpenVINO.

Both runtimes compute on torch's number of threads, and send no telemetry to their makers.
"""

from __future__ import annotations

import io
import os
import sys
import warnings
from collections.abc import Callable, Mapping
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
import torch

from ..errors import require

Runtime = Callable[[np.ndarray], dict[str, np.ndarray]]  # an image -> the outputs by name
FreeAxes = Mapping[str, Mapping[int, str]]  # a tensor's name -> the names of its dynamic axes


def traced(model: torch.nn.Module, example: torch.Tensor, free_axes: FreeAxes) -> bytes:
    """Return the model as ONNX. Its input is 'image'; the other keys of `free_axes` are outputs.

    This uses torch's tracer, which follows sizes that depend on the data through mmdet's layers.
    """
    require('onnx', 'export')
    outputs, file = [name for name in free_axes if name != 'image'], io.BytesIO()
    options: dict[str, Any] = dict(dynamo=False) if torch.__version__ >= '2.5' else {}
    options.update(input_names=['image'], output_names=outputs, dynamic_axes=free_axes)
    model.eval()
    with torch.no_grad(), warnings.catch_warnings():
        warnings.simplefilter('ignore')  # of every `if` on a size; export checks the graph instead
        torch.onnx.export(model, (example,), file, opset_version=17, **options)  # type: ignore[arg-type]
    return file.getvalue()


def import_onnxruntime(module: str = 'onnxruntime') -> ModuleType:
    """Import ONNX Runtime, or one of its modules, with its telemetry turned off."""
    os.environ.setdefault('ORT_DISABLE_TELEMETRY', '1')
    return require(module, 'export')


def in_onnxruntime(graph: Path | bytes) -> Runtime:
    """Return a function that runs the graph in ONNX Runtime."""
    onnxruntime = import_onnxruntime()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = torch.get_num_threads(), 3
    # Idle threads would otherwise spin, and slow down whatever is timed next.
    options.add_session_config_entry('session.force_spinning_stop', '1')
    session = onnxruntime.InferenceSession(graph, options, ['CPUExecutionProvider'])
    names = [output.name for output in session.get_outputs()]
    return lambda image: dict(zip(names, session.run(names, dict(image=image))))


def in_openvino(
    graph: Path | bytes, share_outputs: bool = False, precision: str = 'f32'
) -> Runtime:
    """Return a function that runs the graph in OpenVINO. Shared outputs last for one call.

    Raises NotImplementedError if OpenVINO does not compute in `precision` on this processor.
    """
    converter = 'openvino.tools.ovc'  # hidden during the import, which it would report to Intel
    is_hidden = sys.modules.setdefault(converter, None) is None  # type: ignore[arg-type]
    try:
        import openvino
    finally:
        if is_hidden:
            del sys.modules[converter]
    core = openvino.Core()
    options = dict(
        INFERENCE_PRECISION_HINT=precision, INFERENCE_NUM_THREADS=torch.get_num_threads()
    )
    model = core.compile_model(core.read_model(graph), 'CPU', options)
    if model.get_property('INFERENCE_PRECISION_HINT') != getattr(openvino.Type, precision):
        raise NotImplementedError(f'it does not compute in {precision} on this processor')
    return lambda image: {
        port.any_name: value for port, value in model(image, share_outputs=share_outputs).items()
    }

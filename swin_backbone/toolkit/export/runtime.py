"""ONNX Runtime and OpenVINO, on torch's number of threads and without reports to their makers."""

from __future__ import annotations

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch

from ...errors import require
from ..openvino_runtime import openvino_core

Runtime = Callable[[np.ndarray], dict[str, np.ndarray]]  # an image -> the outputs by name


def onnx_runtime(part: str = 'onnxruntime') -> Any:
    os.environ.setdefault('ORT_DISABLE_TELEMETRY', '1')  # read as it starts
    return require(part, 'export')


def open_session(source: Path | bytes) -> Any:
    runtime = onnx_runtime()
    options = runtime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = torch.get_num_threads(), 3
    # Idle threads would otherwise spin, and slow down whatever is timed next.
    options.add_session_config_entry('session.force_spinning_stop', '1')
    return runtime.InferenceSession(source, options, ['CPUExecutionProvider'])


def in_onnxruntime(source: Path | bytes) -> Runtime:
    session = open_session(source)
    names = [output.name for output in session.get_outputs()]
    return lambda image: dict(zip(names, session.run(names, dict(image=image))))


def in_openvino(source: Path | bytes) -> Runtime:
    core = openvino_core()
    # Left alone, it would compute in bf16 wherever the processor can.
    options = dict(INFERENCE_PRECISION_HINT='f32', INFERENCE_NUM_THREADS=torch.get_num_threads())
    model = core.compile_model(core.read_model(source), 'CPU', options)
    return lambda image: {port.any_name: value for port, value in model(image).items()}

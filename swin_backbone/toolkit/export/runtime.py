"""ONNX Runtime, on torch's number of threads, and without its reports to Microsoft."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any

import numpy as np
import torch

from ...errors import require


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


def run(session: Any, image: np.ndarray) -> dict[str, np.ndarray]:
    names = [output.name for output in session.get_outputs()]
    return dict(zip(names, session.run(names, dict(image=image))))

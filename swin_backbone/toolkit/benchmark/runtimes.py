"""A peer's graph in OpenVINO or ONNX Runtime, in fp32 and on torch's number of threads."""

from __future__ import annotations

import io
import warnings
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from ..export.runtime import open_session
from ..openvino_runtime import openvino_core


class Runtime(nn.Module):
    def __init__(self, run: Callable[[Any], Any]) -> None:
        super().__init__()
        self.run = run

    def forward(self, images: Tensor) -> Any:
        return self.run(images.numpy())


def traced(model: nn.Module, images: Tensor) -> bytes:
    """ONNX for this one size, which lets a runtime fold away all that depends on it."""
    options: dict[str, Any] = dict(dynamo=False) if torch.__version__ >= '2.5' else {}
    file: Any = io.BytesIO()
    model.eval()
    with torch.no_grad(), warnings.catch_warnings():
        warnings.simplefilter('ignore')  # that the graph has one size
        torch.onnx.export(
            model, (images,), file, input_names=['image'], opset_version=17, **options
        )
    return file.getvalue()


def openvino(graph: Callable[[], bytes]) -> Runtime:
    core = openvino_core()
    # Left alone, it would compute in bf16 wherever the processor can.
    options = dict(INFERENCE_PRECISION_HINT='f32', INFERENCE_NUM_THREADS=torch.get_num_threads())
    request = core.compile_model(core.read_model(graph()), 'CPU', options).create_infer_request()
    return Runtime(lambda images: request.infer([images], share_inputs=True, share_outputs=True))


def onnxruntime(graph: Callable[[], bytes]) -> Runtime:
    session = open_session(graph())
    return Runtime(lambda images: session.run(None, {'image': images}))


RUNTIMES = {runtime.__name__: runtime for runtime in (openvino, onnxruntime)}

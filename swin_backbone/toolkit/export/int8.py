"""A traced model's weights and products in 8 bits, by ONNX Runtime's own quantizers.

Linear layers find the range of their input as they run, because a transformer's activations have
outliers that no fixed range serves. Convolutions are fast only with a range fixed beforehand.
"""

from __future__ import annotations

import logging
import re
import tempfile
from collections.abc import Iterable
from pathlib import Path
from types import SimpleNamespace

import numpy as np

from ...errors import require
from ..runtimes import import_onnxruntime

# The first and the last layers cost little, and rounding there moves boxes and edges directly.
_ENDS = 'patch_embed|rpn_cls|rpn_reg|fc_cls|fc_reg|conv_logits|conv_seg'
# OpenVINO 2026.5 adds UPerNet's upsampled map wrongly to a quantized lateral one.
_EXACT_LAYERS = re.compile(rf'/({_ENDS}|head/lateral_convs)\b')


def quantize(content: bytes, images: Iterable[np.ndarray], out: Path) -> None:
    """Write the graph in 8 bits to `out`. `images` fix the ranges for the convolutions."""
    tools = import_onnxruntime('onnxruntime.quantization')
    inputs = (dict(image=image) for image in images)
    # Weights of 7 bits, since sums of 8-bit products overflow on processors without VNNI.
    weights = dict(per_channel=True, reduce_range=True, weight_type=tools.QuantType.QInt8)
    nodes = require('onnx', 'export').load_from_string(content).graph.node
    kept = [node.name for node in nodes if _EXACT_LAYERS.search(node.name)]
    kept += [f'{name}_MatMul' for name in kept]  # as the quantizer renames a Gemm
    logging.disable(logging.WARNING)  # advice on the tools' own options
    try:
        with tempfile.TemporaryDirectory() as folder:
            half = Path(folder) / 'half.onnx'
            half.write_bytes(content)
            tools.quantize_static(
                half,
                half,
                SimpleNamespace(get_next=lambda: next(inputs, None)),
                op_types_to_quantize=['Conv', 'Relu'],
                nodes_to_exclude=kept,
                activation_type=tools.QuantType.QUInt8,
                **weights,
            )
            tools.quantize_dynamic(half, out, ['MatMul'], nodes_to_exclude=kept, **weights)
    finally:
        logging.disable(logging.NOTSET)

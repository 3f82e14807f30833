"""Quantizing a traced model's weights and products to 8 bits, with ONNX Runtime's own tools.

Linear layers find the range of their input as they run, because a transformer's activations have
outliers that no fixed range serves. Convolutions are fast only with a range fixed beforehand.
"""

from __future__ import annotations

import logging
import re
from collections.abc import Iterable
from pathlib import Path
from types import SimpleNamespace

import numpy as np

from ...errors import require
from ...files import scratch_folder
from ..runtimes import import_onnxruntime

# The first and the last layers cost little, and rounding there moves boxes and edges directly.
_FIRST_AND_LAST = 'patch_embed|rpn_cls|rpn_reg|fc_cls|fc_reg|conv_logits|conv_seg'
# OpenVINO 2026.5 adds UPerNet's upsampled map wrongly to a quantized lateral one.
_FP32_LAYERS = re.compile(rf'/({_FIRST_AND_LAST}|head/lateral_convs)\b')


def quantize(content: bytes, images: Iterable[np.ndarray], out: Path) -> None:
    """Write the graph in 8 bits to `out`. `images` fix the ranges for the convolutions."""
    tools = import_onnxruntime('onnxruntime.quantization')
    inputs = (dict(image=image) for image in images)
    # Weights of 7 bits, since sums of 8-bit products overflow on processors without VNNI.
    weights = dict(per_channel=True, reduce_range=True, weight_type=tools.QuantType.QInt8)
    nodes = require('onnx', 'export').load_from_string(content).graph.node
    in_fp32 = [node.name for node in nodes if _FP32_LAYERS.search(node.name)]
    in_fp32 += [f'{name}_MatMul' for name in in_fp32]  # as the quantizer renames a Gemm
    logging.disable(logging.WARNING)  # advice on the tools' own options
    try:
        with scratch_folder() as folder:
            interim = folder / 'convolutions.onnx'
            interim.write_bytes(content)
            tools.quantize_static(
                interim,
                interim,
                SimpleNamespace(get_next=lambda: next(inputs, None)),
                op_types_to_quantize=['Conv', 'Relu'],
                nodes_to_exclude=in_fp32,
                activation_type=tools.QuantType.QUInt8,
                **weights,
            )
            tools.quantize_dynamic(interim, out, ['MatMul'], nodes_to_exclude=in_fp32, **weights)
    finally:
        logging.disable(logging.NOTSET)

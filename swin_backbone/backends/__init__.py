"""How the parts of a Swin, and the operators around it, are computed.

A caller describes steps, and `run` computes them. This package knows weights and geometry, and no
module.
"""

from .dispatch import operator_gradients, run, run_operator
from .geometry import Windows
from .selection import checked_name, needs_modules
from .steps import (
    Attention,
    BiasMlp,
    Branch,
    DeformableAttention,
    DeformableConv,
    DropPath,
    FeedForward,
    FocalLoss,
    Linear,
    Norm,
    OutputNorm,
    Patches,
    RoiAlign,
)

__all__ = [
    'Attention',
    'BiasMlp',
    'Branch',
    'DeformableAttention',
    'DeformableConv',
    'DropPath',
    'FeedForward',
    'FocalLoss',
    'Linear',
    'Norm',
    'OutputNorm',
    'Patches',
    'RoiAlign',
    'Windows',
    'checked_name',
    'needs_modules',
    'operator_gradients',
    'run',
    'run_operator',
]

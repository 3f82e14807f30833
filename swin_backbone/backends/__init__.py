"""How the parts of a Swin are computed. A caller describes steps, and `run` computes them.

This package knows weights and geometry, and no module.
"""

from .dispatch import run
from .geometry import Windows
from .selection import checked_name, needs_modules
from .steps import Attention, BiasMlp, Branch, DropPath, Linear, Norm, OutputNorm, Patches

__all__ = [
    'Attention',
    'BiasMlp',
    'Branch',
    'DropPath',
    'Linear',
    'Norm',
    'OutputNorm',
    'Patches',
    'Windows',
    'checked_name',
    'needs_modules',
    'run',
]

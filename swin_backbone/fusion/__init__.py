"""From modules to the steps that a back end computes, for our own Swin and for a host's alike.

A caller says where a block's layers are. This package reads their weights where that gives what
calling them would, and calls them where it does not. It knows no library's classes, and it leaves
the axes of a map to `Windows`.
"""

from . import eligibility
from .eligibility import LeftUnfused, NotFusable
from .engine import Engine, Fusable
from .halves import Drop, Half, Residual
from .layers import AttentionLayers, Core, Layer, MlpLayers

__all__ = [
    'AttentionLayers',
    'Core',
    'Drop',
    'Engine',
    'Fusable',
    'Half',
    'Layer',
    'LeftUnfused',
    'MlpLayers',
    'NotFusable',
    'Residual',
    'eligibility',
]

"""From our own Swin's modules to the steps that a back end computes.

A block says where its layers are. This package reads their weights where that gives what calling
them would, and calls them where it does not. It leaves the axes of a map to `Windows`.
"""

from . import eligibility
from .eligibility import LeftUnfused, NotFusable
from .engine import Engine, Fusable
from .halves import Draw, Half, Residual
from .layers import AttentionLayers, Core, Layer, MlpLayers

__all__ = [
    'AttentionLayers',
    'Core',
    'Draw',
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

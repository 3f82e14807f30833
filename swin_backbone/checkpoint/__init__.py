"""Read a file, find its backbone, rename it to our keys, fit it to a model, and report.

This package knows tensors and their names, and no module class.
"""

from .architecture import STEM, Architecture, describe
from .find import Backbone, find_backbone
from .fit import fit
from .locations import load, origin, register_loaders

__all__ = [
    'STEM',
    'Architecture',
    'Backbone',
    'describe',
    'find_backbone',
    'fit',
    'load',
    'origin',
    'register_loaders',
]

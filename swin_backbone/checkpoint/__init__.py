"""Read a file, find its backbone, rename it to our keys, fit it to a model, and report.

This package knows tensors and the keys of a Swin. It is never given a module, and changes nothing
global.
"""

from .architecture import STEM
from .arguments import arguments_of, with_stated_windows
from .find import Backbone, find_backbone
from .fit import Target, fit
from .locations import load, load_config
from .rename import STEMS
from .wrappers import standard_names

__all__ = [
    'STEM',
    'STEMS',
    'Backbone',
    'Target',
    'arguments_of',
    'find_backbone',
    'fit',
    'load',
    'load_config',
    'standard_names',
    'with_stated_windows',
]

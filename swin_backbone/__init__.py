"""The Swin Transformer as a backbone for mmdet and mmsegmentation."""

from .backbone import SwinBackbone
from .checkpoint import register_loaders
from .engine.layer_decay import SwinLayerDecay
from .errors import CheckpointError

__all__ = ['CheckpointError', 'SwinBackbone', 'SwinLayerDecay']
__version__ = '0.1.0'

register_loaders()

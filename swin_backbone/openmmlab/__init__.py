"""All that registers with mmengine. Importing this package does so."""

from .backbone import SwinBackbone
from .layer_decay import SwinLayerDecay
from .loaders import register_loaders

__all__ = ['SwinBackbone', 'SwinLayerDecay']

register_loaders()

"""The Swin Transformer as a backbone for mmdet and mmsegmentation."""

import warnings

__all__ = ['CheckpointError', 'SwinBackbone', 'SwinLayerDecay']
__version__ = '0.1.0'

try:
    from .backbone import SwinBackbone
    from .checkpoint import register_loaders
    from .engine.layer_decay import SwinLayerDecay
    from .errors import CheckpointError
except Exception as error:
    # `swin-backbone doctor` and `setup` must start even if torch or mmengine is broken. And
    # mmengine, resolving a dotted type, would turn an ImportError into "not in the registry".
    _cause = error
    _message = f'swin_backbone cannot load: {error!r}. Run: swin-backbone doctor'
    warnings.warn(_message, stacklevel=2)

    def __getattr__(name: str) -> None:
        if name in __all__:
            raise ImportError(_message) from _cause
        raise AttributeError(name)

else:
    register_loaders()

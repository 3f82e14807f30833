"""The Swin Transformer as a backbone: for plain PyTorch, and for mmdet and mmsegmentation."""

import importlib.util
import warnings

from .errors import CheckpointError

__all__ = ['CheckpointError', 'Swin', 'SwinBackbone', 'SwinLayerDecay']
# Imported when they are first used, so that the backbone depends on none of them.
_ON_DEMAND = dict(
    accelerate='hosts', compare='hosts', restore='hosts', Predictor='toolkit.prediction'
)
__version__ = '0.2.0'

# `swin-backbone doctor` and `setup` must start even if torch or mmengine is broken. And mmengine,
# resolving a dotted type, would turn an ImportError into "not in the registry".
_cause = None
try:
    from .model import Swin, old_pickles

    if importlib.util.find_spec('mmengine'):
        from .openmmlab import SwinBackbone, SwinLayerDecay

        old_pickles.supply_modules(SwinBackbone)
except Exception as error:
    _cause = error
    warnings.warn(
        f'swin_backbone is incomplete: {error!r}. Run: swin-backbone doctor', stacklevel=2
    )


def __getattr__(name: str) -> object:
    if name in _ON_DEMAND:
        return getattr(importlib.import_module(f'{__name__}.{_ON_DEMAND[name]}'), name)
    if name not in __all__:
        raise AttributeError(name)
    remedy = f'{_cause!r}. Run: swin-backbone doctor' if _cause else 'Run: pip install mmengine'
    raise ImportError(f'swin_backbone.{name} cannot be loaded. {remedy}') from _cause

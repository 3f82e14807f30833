"""The Swin Transformer as a backbone: for plain PyTorch, and for mmdet and mmsegmentation."""

import importlib.util
import warnings

from .errors import CheckpointError, remedy_for

__all__ = ['CheckpointError', 'Swin', 'SwinBackbone', 'SwinLayerDecay']
# Imported when they are first used, so that the backbone depends on none of them.
_ON_DEMAND = dict(
    accelerate='hosts', compare='hosts', restore='hosts', Predictor='toolkit.prediction'
)
__version__ = '0.3.0'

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
        try:
            return getattr(importlib.import_module(f'{__name__}.{_ON_DEMAND[name]}'), name)
        except ModuleNotFoundError as error:
            package = str(error.name).partition('.')[0]
            message = f'swin_backbone.{name} needs {package}. Run: {remedy_for(package)}'
            raise ImportError(message) from error
    if name not in __all__:
        raise AttributeError(name)
    if _cause is None:
        raise ImportError(f'swin_backbone.{name} needs mmengine. Run: swin-backbone setup')
    remedy = f'{_cause!r}. Run: swin-backbone doctor'
    raise ImportError(f'swin_backbone.{name} cannot be loaded. {remedy}') from _cause

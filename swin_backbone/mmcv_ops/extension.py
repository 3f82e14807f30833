"""What mmcv finds in `mmcv._ext`, once `swin-backbone setup` has installed that module.

The module holds one line, which makes `entry_point` its `__getattr__`. Installed copies of that
line outlive upgrades of this package, so the function keeps its name and place.
"""

from __future__ import annotations

import importlib.machinery
import importlib.util
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from types import ModuleType

from ..errors import UsageError
from .deform_attention import ms_deform_attn_backward, ms_deform_attn_forward
from .deform_conv import modulated_deform_conv_backward, modulated_deform_conv_forward
from .focal_loss import sigmoid_focal_loss_backward, sigmoid_focal_loss_forward
from .nms import nms
from .roi_align import roi_align_backward, roi_align_forward
from .soft_nms import softnms

ENTRY_POINTS: dict[str, Callable[..., object]] = dict(
    nms=nms,
    softnms=softnms,
    roi_align_forward=roi_align_forward,
    roi_align_backward=roi_align_backward,
    sigmoid_focal_loss_forward=sigmoid_focal_loss_forward,
    sigmoid_focal_loss_backward=sigmoid_focal_loss_backward,
    ms_deform_attn_forward=ms_deform_attn_forward,
    ms_deform_attn_backward=ms_deform_attn_backward,
    modulated_deform_conv_forward=modulated_deform_conv_forward,
    modulated_deform_conv_backward=modulated_deform_conv_backward,
    get_compiler_version=lambda: 'swin-backbone',
    get_compiling_cuda_version=lambda: 'not available',
)


def entry_point(name: str) -> Callable[..., object]:
    """Return the op of this name. mmcv asks for all at import, so a missing one fails if called."""
    if name.startswith('_'):
        raise AttributeError(name)
    return ENTRY_POINTS.get(name) or partial(_call_compiled, name)


def _call_compiled(name: str, /, *arguments: object, **options: object) -> object:
    """Call an op that we lack in the compiled module that ours hides, if this mmcv has one."""
    import mmcv

    try:
        compiled = load_compiled(mmcv.__path__[0])
    except ImportError as error:
        raise UsageError(
            f"mmcv's op {name} is not among those that swin-backbone supplies, and {error}. "
            'Run: swin-backbone setup --compile'
        ) from None
    return getattr(compiled, name)(*arguments, **options)


@cache
def load_compiled(folder: str) -> ModuleType:
    """Return the compiled `_ext` in mmcv's folder, under a name that leaves `mmcv._ext` alone.

    Raises:
        ImportError: if there is none, or it does not load.
    """
    for suffix in importlib.machinery.EXTENSION_SUFFIXES:
        if (file := Path(folder, f'_ext{suffix}')).exists():
            loader = importlib.machinery.ExtensionFileLoader('compiled_mmcv._ext', str(file))
            spec = importlib.machinery.ModuleSpec(loader.name, loader, origin=str(file))
            module = importlib.util.module_from_spec(spec)
            loader.exec_module(module)
            return module
    raise ImportError('this mmcv is not compiled')

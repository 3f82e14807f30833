"""Refusing, by name and before any work, a model that a graph would not reproduce."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from ...errors import UsageError
from ..config.lookup import type_name
from ..prediction.model import TrainedModel

# The dotted path of a part of the model -> the names of its classes, with None if it may be absent.
# A subclass may predict in its own way, so it does not count.
SupportedParts = Mapping[str, Sequence['str | None']]


def require_supported(model: TrainedModel, parts: SupportedParts) -> None:
    """Raise a UsageError that names the first part of the model or its pipeline that is unknown."""
    module = model.module
    for path, kinds in parts.items():
        part = module
        for name in filter(None, path.split('.')):
            part = getattr(part, name, None)
        kind = None if part is None else type(part).__name__
        role = f'model.{path}' if path else 'the model'
        refuse_unless(kind in kinds, f'{kind} as {role}', ' or '.join(map(str, kinds)))
    backbone = type(module.backbone).__name__
    is_ours = backbone == 'SwinBackbone'
    refuse_unless(is_ours, f'the backbone {backbone}', 'swin_backbone.SwinBackbone')
    for name, part in module.named_modules():
        kind = type(part).__name__
        is_compiled = type(part).__module__.startswith('mmcv.ops')
        is_roi_align = kind == 'RoIAlign' and part.pool_mode == 'avg'
        refuse_unless(is_roi_align or not is_compiled, f"mmcv's {kind} in model.{name}")

    *resizes, (last, _) = zip(map(type_name, model.transforms), model.pipeline.transforms)
    for name, resize in resizes:
        refuse_unless(name == 'Resize', f'{name} in the test pipeline', 'Resize')
        refuse_unless(resize.interpolation == 'bilinear', f'interpolation={resize.interpolation!r}')
        refuse_unless(resize.backend == 'cv2', f'Resize with backend={resize.backend!r}')
    refuse_unless(last in ('PackDetInputs', 'PackSegInputs'), f'{last} in the test pipeline')


def refuse_unless(is_supported: bool, what: str, supported: str = '') -> None:
    if not is_supported:
        only = f', only {supported}' if supported else ''
        raise UsageError(
            f'--whole-model cannot export {what}{only}. Without it, the backbone alone is exported'
        )

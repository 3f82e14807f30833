"""Looking things up in an mmengine config."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from ..errors import UsageError


def dicts_in(node: Any) -> Iterator[Any]:
    """Every dict within `node`, outer ones first."""
    if isinstance(node, dict):
        yield node
        node = list(node.values())
    if isinstance(node, (list, tuple)):
        for child in node:
            yield from dicts_in(child)


def type_name(part: Any) -> str:
    """'Resize' for the types 'Resize' and 'mmdet.Resize', and for the class itself."""
    kind = part.get('type') if isinstance(part, dict) else type(part)
    return getattr(kind, '__name__', str(kind)).rpartition('.')[2]


def class_of(cfg: Any, registry: Any, kind: Any) -> Any:
    """What a `type` means in one of mmengine's registries, under the config's toolbox."""
    if not isinstance(kind, str):
        return kind
    with registry.switch_scope_and_registry(cfg.get('default_scope')) as scoped:
        if (found := scoped.get(kind)) is None:
            raise UsageError(f'the config {cfg.filename} names the unknown {registry.name} {kind}')
    return found


def is_users(kind: Any) -> bool:
    """Whether a class is none of OpenMMLab's."""
    return kind.__module__.partition('.')[0] not in ('mmdet', 'mmseg', 'mmcv', 'mmengine')


def leaf_datasets(dataset: Any) -> list[Any]:
    """The data sets inside any wrappers that repeat, mix or join them."""
    inner = dataset.get('datasets') or ([dataset['dataset']] if 'dataset' in dataset else [])
    return [leaf for child in inner for leaf in leaf_datasets(child)] or [dataset]


def is_segmenter(cfg: Any) -> bool:
    return cfg.get('default_scope') == 'mmseg' or 'decode_head' in cfg.model


def swin_part(cfg: Any) -> Any:
    """The dict of the config's Swin, ours or stock, or None."""
    kinds = ('SwinBackbone', 'SwinTransformer')
    return next((part for part in dicts_in(cfg.get('model')) if type_name(part) in kinds), None)


def swin_arguments(cfg: Any) -> dict[str, Any]:
    """The arguments of the config's Swin, without its initial weights."""
    if (part := swin_part(cfg)) is None:
        raise UsageError(f'the config {cfg.filename} has no Swin backbone')
    left_out = ('type', '_scope_', '_delete_', 'init_cfg', 'pretrained')
    return {key: value for key, value in part.items() if key not in left_out}

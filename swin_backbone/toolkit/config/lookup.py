"""Looking things up in an mmengine config."""

from __future__ import annotations

import inspect
from collections.abc import Iterator, Mapping
from typing import Any

from mmengine.config import Config, ConfigDict
from mmengine.registry import Registry

from ...errors import UsageError


def dicts_in(node: Any) -> Iterator[Any]:
    """Yield every dict within `node`, outer ones first."""
    if isinstance(node, dict):
        yield node
        node = list(node.values())
    if isinstance(node, (list, tuple)):
        for child in node:
            yield from dicts_in(child)


def type_name(part: Any) -> str:
    """Return 'Resize' for the types 'Resize' and 'mmdet.Resize', and for the class."""
    kind = part.get('type') if isinstance(part, dict) else type(part)
    return getattr(kind, '__name__', str(kind)).rpartition('.')[2]


def class_of(cfg: Config, registry: Registry, kind: str | type) -> Any:
    """Return the class that a `type` means in a registry, under the config's toolbox."""
    if not isinstance(kind, str):
        return kind
    with registry.switch_scope_and_registry(cfg.get('default_scope')) as scoped:
        if (found := scoped.get(kind)) is None:
            raise UsageError(f'the config {cfg.filename} names the unknown {registry.name} {kind}')
    return found


def parameters_of(kind: type) -> list[str]:
    """Return the names of the arguments that a class and its bases take."""
    inits = (vars(base)['__init__'] for base in kind.__mro__ if '__init__' in vars(base))
    return [name for init in inits for name in inspect.signature(init).parameters]


def is_users(kind: type) -> bool:
    """True if a class is the user's own, and none of OpenMMLab's."""
    return kind.__module__.partition('.')[0] not in ('mmdet', 'mmseg', 'mmcv', 'mmengine')


def leaf_datasets(dataset: ConfigDict) -> list[ConfigDict]:
    """Return the data sets inside any wrappers that repeat, mix or join them."""
    inner = dataset.get('datasets') or ([dataset['dataset']] if 'dataset' in dataset else [])
    return [leaf for child in inner for leaf in leaf_datasets(child)] or [dataset]


def only_dataset(cfg: Config, split: str) -> ConfigDict:
    """Return the one data set of a split, which `--data` is to replace."""
    leaf, *others = leaf_datasets(cfg[f'{split}_dataloader'].dataset)
    if others:
        raise UsageError(f'--data cannot replace the several data sets of {split}_dataloader')
    return leaf


def steps_of(cfg: Config, kind: str) -> list[ConfigDict]:
    """Return every pipeline step of this type, wherever it stands in the config."""
    return [step for step in dicts_in(list(cfg.values())) if type_name(step) == kind]


def classes_in(metainfo: Mapping[str, Any] | None) -> list[str]:
    """Return the names of the classes. mmengine lets a single one stand without a list."""
    classes = (metainfo or {}).get('classes') or ()
    return [classes] if isinstance(classes, str) else list(classes)


def reads_classes_as_text(cfg: Config) -> bool:
    """True for a model, such as Grounding DINO, that can be asked for any class."""
    return any('language_model' in part for part in dicts_in(cfg.model))


def is_segmenter(cfg: Config) -> bool:
    """True for a model that gives each pixel a class, and False for a detector."""
    return cfg.get('default_scope') == 'mmseg' or 'decode_head' in cfg.model


def swin_part(cfg: Config) -> ConfigDict | None:
    """Return the dict of the config's Swin, ours or stock, or None."""
    kinds = ('SwinBackbone', 'SwinTransformer')
    return next((part for part in dicts_in(cfg.get('model')) if type_name(part) in kinds), None)


def swin_arguments(cfg: Config) -> dict[str, Any]:
    """Return the arguments of the config's Swin, without its initial weights."""
    if (part := swin_part(cfg)) is None:
        raise UsageError(f'the config {cfg.filename} has no Swin backbone')
    left_out = ('type', '_scope_', '_delete_', 'init_cfg', 'pretrained')
    return {key: value for key, value in part.items() if key not in left_out}

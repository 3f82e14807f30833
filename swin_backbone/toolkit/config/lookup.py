"""Looking things up in an mmengine config. Nothing here changes it."""

from __future__ import annotations

import inspect
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from mmengine.config import Config, ConfigDict
from mmengine.registry import Registry

from ...errors import UsageError

SPLITS = ('train', 'val', 'test')


def dicts_in(node: Any) -> Iterator[Any]:
    """Yield every dict within `node`, outer ones first."""
    if isinstance(node, dict):
        yield node
        node = list(node.values())
    if isinstance(node, (list, tuple)):
        for child in node:
            yield from dicts_in(child)


def type_name(part: Any) -> str:
    """Return 'Resize' for a dict whose type is 'Resize', 'mmdet.Resize' or the class itself."""
    kind = part.get('type') if isinstance(part, dict) else type(part)
    return getattr(kind, '__name__', str(kind)).rpartition('.')[2]


def dicts_of_type(node: Any, name: str) -> list[Any]:
    """Return every dict within a config, or within a part of one, that has this `type_name`."""
    if isinstance(node, Config):
        node = list(node.values())
    return [part for part in dicts_in(node) if type_name(part) == name]


def class_of(cfg: Config, registry: Registry, kind: str | type) -> Any:
    """Return the class that a `type` means in a registry, under the config's toolbox."""
    if not isinstance(kind, str):
        return kind
    with registry.switch_scope_and_registry(cfg.get('default_scope')) as scoped:
        registered = scoped.get(kind)
    if registered is None:
        raise UsageError(f'the config {cfg.filename} names the unknown {registry.name} {kind}')
    return registered


def parameters_of(kind: type) -> list[str]:
    """Return the names of the arguments that a class and its bases take."""
    inits = (vars(base)['__init__'] for base in kind.__mro__ if '__init__' in vars(base))
    return [name for init in inits for name in inspect.signature(init).parameters]


def is_user_defined(kind: type) -> bool:
    """Whether a class comes from outside OpenMMLab."""
    return kind.__module__.partition('.')[0] not in ('mmdet', 'mmseg', 'mmcv', 'mmengine')


def splits_of(cfg: Config) -> list[str]:
    """Return the splits for which the config has a data loader."""
    return [split for split in SPLITS if cfg.get(f'{split}_dataloader')]


def dataloaders_of(cfg: Config) -> list[ConfigDict]:
    return [cfg[f'{split}_dataloader'] for split in splits_of(cfg)]


def leaf_datasets(dataset: ConfigDict) -> list[ConfigDict]:
    """Return the data sets inside any wrappers that repeat, mix or join them."""
    if dataset.get('datasets'):
        return [leaf for child in dataset['datasets'] for leaf in leaf_datasets(child)]
    if 'dataset' in dataset:
        return leaf_datasets(dataset['dataset'])
    return [dataset]


def first_dataset(cfg: Config, split: str) -> ConfigDict:
    """Return a split's first data set, inside any wrappers."""
    return leaf_datasets(cfg[f'{split}_dataloader'].dataset)[0]


def only_dataset(cfg: Config, split: str) -> ConfigDict:
    """Return the one data set of a split, which `--data` is to replace."""
    dataset, *others = leaf_datasets(cfg[f'{split}_dataloader'].dataset)
    if others:
        raise UsageError(f'--data cannot replace the several data sets of {split}_dataloader')
    return dataset


def location_of(dataset: ConfigDict) -> Path:
    """Return a data set's annotation file, or else its folder."""
    return Path(dataset.get('data_root') or '', str(dataset.get('ann_file') or ''))


def inference_split(cfg: Config) -> str | None:
    """Return the split whose pipeline prepares an image for prediction: `test`, or else `val`."""
    return next((split for split in ('test', 'val') if split in splits_of(cfg)), None)


def pipelines_of(cfg: Config, split: str) -> list[list[Any]]:
    """Return a split's pipelines, with the copy at the top that mmseg's inferencer reads."""
    dataset = (cfg.get(f'{split}_dataloader') or {}).get('dataset')
    owners = [dataset, *leaf_datasets(dataset)] if dataset else []  # a wrapper may have one too
    pipelines = [owner.get('pipeline') for owner in owners] + [cfg.get(f'{split}_pipeline')]
    return list({id(pipeline): pipeline for pipeline in pipelines if pipeline}.values())


def training_pipelines(cfg: Config) -> list[list[Any]]:
    """Return the pipelines of the training data, and those that a hook switches to."""
    hooks = dicts_in(cfg.get('custom_hooks'))
    later = [hook['switch_pipeline'] for hook in hooks if 'switch_pipeline' in hook]
    return pipelines_of(cfg, 'train') + later


def mask_loaders(cfg: Config) -> list[ConfigDict]:
    """Return the transforms that load objects' masks."""
    return [one for one in dicts_of_type(cfg, 'LoadAnnotations') if one.get('with_mask')]


def classes_in(metainfo: Mapping[str, Any] | None) -> list[str]:
    """Return the names of the classes. mmengine lets a single one stand without a list."""
    classes = (metainfo or {}).get('classes') or ()
    return [classes] if isinstance(classes, str) else list(classes)


def is_text_prompted(cfg: Config) -> bool:
    """Whether the model, like Grounding DINO, reads its classes as text."""
    return any('language_model' in part for part in dicts_in(cfg.model))


def is_segmenter(cfg: Config) -> bool:
    """Whether the model gives each pixel a class. Any other is a detector."""
    return cfg.get('default_scope') == 'mmseg' or 'decode_head' in cfg.model


def swin_config(cfg: Config) -> ConfigDict | None:
    """Return the dict of the config's Swin, ours or the toolbox's, or None."""
    kinds = ('SwinBackbone', 'SwinTransformer')
    return next((part for part in dicts_in(cfg.get('model')) if type_name(part) in kinds), None)


def swin_arguments(cfg: Config) -> dict[str, Any]:
    """Return the arguments of the config's Swin, without its initial weights."""
    swin = swin_config(cfg)
    if swin is None:
        raise UsageError(f'the config {cfg.filename} has no Swin backbone')
    left_out = ('type', '_scope_', '_delete_', 'init_cfg', 'pretrained')
    return {key: value for key, value in swin.items() if key not in left_out}

"""`Recipe`: how any model family chooses, applies, keeps and describes its settings."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
from mmengine.config import Config

from ... import checkpoint, log
from ...errors import UsageError
from ..config.flips import has_flip, set_flips
from ..config.load import shipped_configs
from ..config.lookup import (
    SPLITS,
    dataloaders_of,
    dicts_in,
    dicts_of_type,
    first_dataset,
    pipelines_of,
    splits_of,
    type_name,
)
from ..config.schedule import set_lr
from ..config.size import RESIZES, only_resize, set_size
from ..config.weights import Weights, state_dict_of
from .budget import CPU, GPU
from .settings import Conditions, KeptSettings, choose_settings

_STRIDES = (4, 2, 2, 2)  # of the Swin that every recipe's heads expect
_ONLY_OF_TRAINING = ('train_cfg', 'init_cfg', 'drop_path_rate', 'with_cp', 'frozen_stages')
_LEAST_VISIBLE = 8  # pixels: two tokens of the first stage


class Recipe(ABC):
    """One model family, fitted to one data set and device. Making the object chooses its settings.

    A subclass gives the class attributes below, and the two abstract methods.

    Args:
        cfg: The config of `config_file`, which the methods edit in place.
        weights: Those of `--weights`.
        previous: The config of the run that saved them, if this run continues it.
    """

    name: ClassVar[str]  # of its config in `configs/finetune/`, and of its runs' directories
    task: ClassVar[str]  # the `--task` that it learns
    priority: ClassVar[int] = 0  # of several recipes for one task, the highest is used
    title: ClassVar[str]  # for the user to read
    cpu_pixels: ClassVar[float]  # how many a whole run may train on
    gpu_pixels: ClassVar[float] = 2e10
    heads: ClassVar[tuple[str, ...]]  # the keys of `model` for all that follows the backbone
    optional_parts: ClassVar[
        tuple[str, ...]
    ] = ()  # of a head; a continued run may add or drop them
    width_tensor: ClassVar[str]  # the key of a weight whose first axis is the heads' width

    @classmethod
    def config_file(cls) -> Path:
        return shipped_configs() / 'finetune' / f'{cls.name}.py'

    # Choosing

    def __init__(
        self,
        cfg: Config,
        conditions: Conditions,
        weights: Weights | None = None,
        previous: Config | None = None,
    ) -> None:
        self.cfg, self.conditions, self.weights = cfg, conditions, weights
        self.budget, self.request = conditions.budget, conditions.request
        kept = self._settings_to_keep(previous) if previous else None
        self.previous = previous if kept else None  # only if this recipe can hold its model
        most_pixels = self.gpu_pixels if self.budget.is_gpu else self.cpu_pixels
        self.settings = choose_settings(conditions, most_pixels, kept)
        self.head_width = self._choose_head_width()

    def _choose_head_width(self) -> int:
        """Return the width of the trained heads, which load at no other, or else the device's."""
        if self.weights and self.weights.heads_for(self.cfg):
            width = len(state_dict_of(self.weights.content).get(self.width_tensor, ()))
            if width in (CPU.head_width, GPU.head_width):
                return width
        return self.budget.head_width

    # Applying

    def apply(self) -> None:
        """Write the settings into the config, except for the flips, which come last."""
        cfg, settings = self.cfg, self.settings
        if self.weights:
            self._match_backbone(self.weights)
        if settings.size:
            set_size(cfg, settings.size)
        self._apply_to_pipelines()

        backbone = cfg.model.backbone
        backbone.out_indices = tuple(range(settings.stages))
        backbone.drop_path_rate = self.budget.drop_path_rate
        channels = [backbone.get('embed_dims', 96) * 2**stage for stage in range(settings.stages)]
        self.apply_to_heads(channels, stride=2 ** (settings.stages + 1))
        if self.previous:
            self._keep_model(self.previous)

        set_lr(cfg, settings.lr)
        self._set_steps(settings.steps)
        cfg.default_hooks.checkpoint.interval = self.budget.checkpoint_interval
        cfg.train_dataloader.batch_size = settings.batch
        for loader in dataloaders_of(cfg):
            loader.num_workers = self.budget.loader_workers
            if self.budget.is_gpu:
                loader.pin_memory = True

    @abstractmethod
    def apply_to_heads(self, channels: list[int], stride: int) -> None:
        """Fit the rest of the model to the backbone's `channels` and its last map's `stride`."""

    def _match_backbone(self, weights: Weights) -> None:
        """Give the backbone the architecture of the file's."""
        saved = checkpoint.find_backbone(weights.content, weights.location)
        arguments, unknown = checkpoint.arguments_of(
            saved, checkpoint.load_config(weights.location)
        )
        for name in unknown:
            if f'model.backbone.{name}' not in self.request.cfg_options:
                raise UsageError(
                    f'{weights.location} does not reveal its {name}. '
                    f'Add --cfg-options model.backbone.{name}=VALUE'
                )
        if tuple(arguments['strides']) != _STRIDES:
            raise UsageError(
                f'the recipes need a Swin with the strides {_STRIDES}, and {weights.location} has '
                f'{arguments["strides"]}. Give a config that fits it'
            )
        del arguments['in_channels']  # the images decide that, and the stem is fitted to them
        self.cfg.model.backbone.update(arguments)

    def _apply_to_pipelines(self) -> None:
        settings = self.settings
        for transform in dicts_in([pipelines_of(self.cfg, split) for split in SPLITS]):
            if type_name(transform) in RESIZES and settings.size is None:
                transform.clear()
                transform.update(type='Resize', scale_factor=2.0, keep_ratio=True)
        for crop in dicts_of_type(self.cfg, 'RandomCrop'):
            crop.crop_size = (settings.crop, settings.crop)
            if 'allow_negative_crop' in crop:
                crop.allow_negative_crop = settings.keeps_empty_crops
        for filtering in dicts_of_type(self.cfg, 'FilterAnnotations'):
            if settings.thin_width < 2 * max(filtering.min_gt_bbox_wh):
                filtering.min_gt_bbox_wh = (0, 0)  # or thin objects would pass for a crop's slivers

    def _set_steps(self, steps: int) -> None:
        """Set the length of `schedule.py`, which is a warm-up and then a cosine to the end."""
        interval = math.ceil(steps / self.budget.validations)
        self.cfg.train_cfg.update(max_iters=steps, val_interval=interval)
        warm_up, warm_up_steps = self.cfg.param_scheduler[0], min(steps // 15, 500)
        if warm_up_steps > 1:
            warm_up.end = warm_up_steps
        else:
            warm_up.start_factor = 1.0

    # Keeping

    def keep_choices(self, resumed_config: Config) -> None:
        """Keep the model, the pipelines and the length of a resumed run, unless flags change them.

        Another release, or another kind of device, would choose others for the same command.
        """
        cfg, request = self.cfg, self.request
        resumed_config.model.backbone.init_cfg = cfg.model.backbone.get('init_cfg')
        cfg.model = resumed_config.model
        if not request.size:
            for key in (f'{split}_dataloader' for split in SPLITS):
                cfg[key].dataset.pipeline = resumed_config[key].dataset.pipeline
        elif request.flip is None:
            set_flips(cfg, has_flip(resumed_config.train_dataloader))
        if not (request.epochs or request.batch or 'train_cfg.max_iters' in request.cfg_options):
            self._set_steps(resumed_config.train_cfg.max_iters)

    def keeps_test_cfg(self, previous: Config) -> bool:
        """Whether a continued run predicts with the previous run's `model.test_cfg`."""
        return True

    def _settings_to_keep(self, previous: Config) -> KeptSettings | None:
        """Return a previous run's size and stages, or None if it is not one of this recipe."""
        dataset = first_dataset(previous, 'test') if 'test' in splits_of(previous) else {}
        resize = only_resize(dicts_in(dataset))
        sides = set(np.ravel(resize.get('scale') or ()).tolist())
        resizes_alike = len(sides) == 1 or resize.get('scale_factor') == 2
        if not resizes_alike or self._layer_types(previous) != self._layer_types(self.cfg):
            return None
        stages = len(previous.model.backbone.get('out_indices', range(4)))
        return KeptSettings(min(sides, default=None), stages)

    def _layer_types(self, cfg: Config) -> list[str]:
        """Return the types of the heads' layers, without their losses and optional parts."""
        heads = [dict(cfg.model.get(name) or {}) for name in self.heads]
        for head in heads:
            for name in self.optional_parts:
                head.pop(name, None)
        return sorted(name for name in map(type_name, dicts_in(heads)) if not name.endswith('Loss'))

    def _keep_model(self, previous: Config) -> None:
        """Take the numbers of the previous run's model, on which its weights depend."""
        model = self.cfg.model
        _copy_numbers(previous.model.backbone, model.backbone, skipped=('in_channels',))
        parts = [*self.heads, 'test_cfg'] if self.keeps_test_cfg(previous) else self.heads
        for name in parts:
            if model.get(name):
                _copy_numbers(previous.model[name], model[name])

    # Describing

    def describe(self, other_tasks: Sequence[str]) -> None:
        """Log what was chosen. It reads the finished config, so that overrides show."""
        cfg, settings = self.cfg, self.settings
        model = self.title
        if other_tasks:
            flags = ' and '.join(f'--task {task}' for task in other_tasks)
            model += f' (the labels also allow {flags})'
        backbone_weights = (cfg.model.backbone.get('init_cfg') or {}).get('checkpoint')
        weights = cfg.get('load_from') or backbone_weights or 'random'
        if self.previous:
            weights += ', with the settings that they depend on'
        images = 'doubled, as objects are small'
        if settings.size:
            images = f'{settings.size} px on the longer side'
        if settings.is_cropped:
            images += f'; trained on crops of {settings.crop} px'
        flips = 'none. If a mirrored object keeps its class, --flip may improve the model'
        if settings.flip:
            flips = 'half of the training images, left to right'

        lines = dict(Model=model, Weights=weights, Images=images, Flips=flips)
        lines['Backbone'] = f'{len(cfg.model.backbone.out_indices)} stages of Swin'
        lines.update(self.describe_heads(), Schedule=self._describe_schedule())
        device = 'GPU' if self.budget.is_gpu else 'CPU'
        listed = ''.join(f'\n  {name + ":":12}{text}' for name, text in lines.items())
        log.info(f'Chosen for this data, on a {device}:{listed}')
        if settings.size and settings.small_size < _LEAST_VISIBLE:
            log.warning(
                f'At this size the small objects are {settings.small_size:.0f} px across, and may '
                'be missed. Give a larger --size, or cut the images into tiles'
            )

    @abstractmethod
    def describe_heads(self) -> dict[str, str]:
        """Return the lines about the rest of the model, each under its heading."""

    def _describe_schedule(self) -> str:
        steps, warm_up = self.cfg.train_cfg.max_iters, self.cfg.param_scheduler[0]
        epochs = steps / self.settings.steps_per_epoch
        warm_up_steps = warm_up.end if warm_up.get('start_factor', 1) < 1 else 0
        return (
            f'{steps} steps of {self.settings.batch} images ({epochs:.1f} epochs), {warm_up_steps} '
            f'of them warm-up; learning rate {self.cfg.optim_wrapper.optimizer.lr:g}'
        )


def _copy_numbers(source: Any, target: Any, skipped: Sequence[str] = ()) -> None:
    """Copy only numbers, and never a `type`: `source` comes out of a checkpoint."""
    for key, value in source.items():
        if key in (*_ONLY_OF_TRAINING, *skipped) or key.startswith('loss'):
            continue
        if isinstance(value, dict) and isinstance(target.get(key), dict):
            _copy_numbers(value, target[key])
        elif _is_numbers(value):
            target[key] = value


def _is_numbers(value: Any) -> bool:
    if isinstance(value, (list, tuple)):
        return all(map(_is_numbers, value))
    return isinstance(value, (int, float))

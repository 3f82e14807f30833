"""Choosing the settings that every recipe has: image size, crops, stages, batch and schedule."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import NamedTuple

from ..request import TrainRequest
from .budget import GPU, Budget
from .data_statistics import DataStatistics

LARGEST_SIZE = 2048
_CROP_MULTIPLE = 112  # fills the windows of three stages without padding
_BYTES_PER_PIXEL = 6000  # of a training step on a GPU, with room to spare
_MOST_GPU_BATCH, _CPU_BATCH = 4, 2
_EPOCHS = 36  # of whole images, unless the device cannot afford so many
_LEAST_STEPS = 300


@dataclass(frozen=True)
class Conditions:
    """All that the settings depend on. The same conditions always give the same settings."""

    statistics: DataStatistics
    budget: Budget
    request: TrainRequest
    rank_count: int = 1


class KeptSettings(NamedTuple):
    """The settings of a run that is continued, on which its weights depend."""

    size: int | None
    stages: int


@dataclass(frozen=True)
class Settings:
    """What is chosen for any recipe. Lengths are in pixels, after resizing."""

    size: int | None  # of an image's longer side. None doubles every image
    crop: int
    is_cropped: bool  # if not, the crop only bounds the random enlargements
    keeps_empty_crops: bool
    small_size: float  # of the objects, as in `DataStatistics`
    large_size: float
    thin_width: float
    flip: bool
    stages: int  # of Swin
    batch: int  # on each rank
    steps: int
    steps_per_epoch: int
    lr: float


def choose_settings(
    conditions: Conditions, most_pixels: float, kept: KeptSettings | None = None
) -> Settings:
    """Return the settings. What is requested or `kept` stays, and the rest is fitted to it.

    Args:
        most_pixels: How many the whole run may train on.
    """
    data, budget, request = conditions.statistics, conditions.budget, conditions.request
    size = request.size or (kept.size if kept else _choose_size(data, budget))
    long = size or 2 * data.long_side
    short = long * data.short_side / data.long_side
    large_size, long_length = data.large_size * long, data.long_length * long

    crop = _choose_crop(large_size, long_length, budget)
    area = min(crop, long) * min(crop, short)  # that the model sees of an image
    is_cropped = area <= long * short / 2  # a smaller saving is not worth cutting objects for
    if not is_cropped:
        crop, area = size or 2 * data.longest_side, long * short

    batch = request.batch or request.cfg_options.get('train_dataloader.batch_size')
    batch = batch or _choose_batch(area, budget)
    total_batch = batch * conditions.rank_count
    steps_per_epoch = math.ceil(data.image_count / total_batch)
    if request.cfg_options.get('train_cfg.max_iters'):
        steps = request.cfg_options['train_cfg.max_iters']
    elif request.epochs:
        steps = request.epochs * steps_per_epoch
    else:
        pixels = min(_EPOCHS * data.image_count * long * short, most_pixels)
        steps = max(50 * round(pixels / (area * total_batch) / 50), _LEAST_STEPS)

    # The last stage has half the weights, and only large objects need its field of view.
    needs_last_stage = budget.is_gpu or large_size > 128 or long_length > 256
    stages = 4 if needs_last_stage else 3
    return Settings(
        size=size,
        crop=crop,
        is_cropped=is_cropped,
        # Crops without objects teach little, but a user's empty images must be seen.
        keeps_empty_crops=data.empty_images > 0 or not is_cropped,
        small_size=data.small_size * long,
        large_size=large_size,
        thin_width=data.thin_width * long,
        # The mirror image of one class may be another, as with left and right.
        flip=data.object_classes == 1 if request.flip is None else request.flip,
        stages=kept.stages if kept else stages,
        batch=batch,
        steps=steps,
        steps_per_epoch=steps_per_epoch,
        lr=budget.lr if request.lr is None else request.lr,
    )


def _choose_size(data: DataStatistics, budget: Budget) -> int | None:
    """Return the longer side at which small objects are seen and large ones fit a crop."""
    wanted = min(budget.small_object / data.small_size, budget.most_crop / 1.5 / data.large_size)
    wanted = max(wanted, budget.small_object / 4 / data.thin_width)
    # Doubling keeps outlines exact. Other enlargements move them by a fraction of a pixel.
    if wanted >= 1.5 * data.long_side and 2 * data.longest_side <= LARGEST_SIZE:
        return None
    return _round_up(min(max(wanted, budget.least_size), data.long_side, LARGEST_SIZE), 32)


def _choose_crop(large_size: float, long_length: float, budget: Budget) -> int:
    """Return twice the large objects' size, or more if a long one would never be seen whole."""
    crop = min(max(_round_up(2 * large_size, _CROP_MULTIPLE), budget.least_crop), budget.most_crop)
    return max(crop, min(_round_up(long_length, _CROP_MULTIPLE), GPU.most_crop))


def _choose_batch(area: float, budget: Budget) -> int:
    if not budget.is_gpu:
        return _CPU_BATCH
    fitting = int(budget.memory / _BYTES_PER_PIXEL / max(area, budget.least_crop**2))
    return min(max(fitting, 1), _MOST_GPU_BATCH)


def _round_up(length: float, multiple: int) -> int:
    return multiple * math.ceil(length / multiple)

"""The settings that suit some data on some device. The same inputs always give the same."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import torch

from ..request import TrainRequest
from .data_statistics import Measures

LARGEST_SIZE = 2048
USUAL_CAP = 100  # mmdet's on detections, and COCO's on those that count for mAP
_MOST_ELONGATION = 5  # that the usual three shapes of anchor serve
_BYTES_PER_PIXEL = 6000  # of a training step on a GPU, with room to spare


@dataclass(frozen=True)
class Heads:
    """The size of all that follows the backbone."""

    width: int  # of the neck, and of every convolution after it
    box_width: int
    mask_convs: int
    regions: int  # sampled from each image


NARROW = Heads(width=64, box_width=512, mask_convs=2, regions=96)
WIDE = Heads(width=256, box_width=1024, mask_convs=4, regions=512)


@dataclass(frozen=True)
class Budget:
    """What a kind of device can afford. Lengths are in pixels, as the model sees them."""

    is_gpu: bool
    heads: Heads
    small_object: int  # images are scaled until small objects are this large
    least_size: int
    crops: tuple[int, int]  # the least and the most
    pixels: dict[str, float]  # that a whole run may see, for each task
    lr: float
    validations: int
    memory: int = 0  # in bytes


CPU = Budget(
    is_gpu=False,
    heads=NARROW,
    small_object=20,
    least_size=320,
    crops=(224, 448),
    pixels=dict(boxes=185e6, instances=160e6, semantic=60e6),
    lr=8e-4,
    validations=2,
)
GPU = Budget(
    is_gpu=True,
    heads=WIDE,
    small_object=32,
    least_size=640,
    crops=(672, 1120),
    pixels=dict(boxes=2e10, instances=2e10, semantic=2e10),
    lr=4e-4,
    validations=10,
)


def budget_for(device: torch.device) -> Budget:
    """Return what this device can afford."""
    if device.type != 'cuda':
        return CPU
    return replace(GPU, memory=torch.cuda.get_device_properties(device).total_memory)


@dataclass(frozen=True)
class Settings:
    """What is chosen for a recipe."""

    budget: Budget
    size: int | None  # the length of an image's longer side. None doubles every image
    crop: int
    is_cropped: bool
    keeps_empty_crops: bool
    small: float  # objects' sizes, in pixels after resizing
    large: float
    thin: float
    is_slender: bool  # whether objects need more than the usual anchors
    flip: bool
    stages: int
    anchors: dict[str, list[float]]
    is_continued: bool  # whether size, stages and anchors are those of an earlier run
    detections: int | None  # the most in one image. None for a segmenter
    batch: int  # in each process
    steps: int
    steps_per_epoch: int
    lr: float


@dataclass(frozen=True)
class Kept:
    """The settings of an earlier run, on which its weights depend."""

    size: int | None
    stages: int
    anchors: dict[str, list[float]]  # empty for a segmenter


def choose_settings(
    task: str,
    data: Measures,
    budget: Budget,
    request: TrainRequest,
    ranks: int = 1,
    kept: Kept | None = None,
) -> Settings:
    """Return the settings for this data. What is requested or `kept` stays; the rest fits it."""
    size = request.size or (kept.size if kept else _size(data, budget))
    long = size or 2 * data.long_side
    short = long * data.short_side / data.long_side
    small, large = data.small * long, data.large * long

    # Multiples of 112 fill the windows of three stages without padding.
    least, most = budget.crops
    crop = min(max(112 * math.ceil(2 * large / 112), least), most)
    whole = 112 * math.ceil(data.reach * long / 112)  # or a scratch is never seen whole
    crop = max(crop, min(whole, GPU.crops[1]))
    area = min(crop, long) * min(crop, short)
    is_cropped = area <= long * short / 2  # a smaller saving is not worth cutting objects for
    if not is_cropped:
        crop, area = size or 2 * data.longest_side, long * short

    fitting = int(budget.memory / _BYTES_PER_PIXEL / max(area, least**2))
    batch = request.batch or request.cfg_options.get('train_dataloader.batch_size')
    batch = batch or (min(max(fitting, 1), 4) if budget.is_gpu else 2)
    pixels = min(36 * data.images * long * short, budget.pixels[task])
    per_epoch = math.ceil(data.images / (batch * ranks))
    steps = request.cfg_options.get('train_cfg.max_iters') or (request.epochs or 0) * per_epoch
    # The last stage has half the weights, and only large objects need its view.
    stages = 4 if budget.is_gpu or large > 128 or data.reach * long > 256 else 3
    return Settings(
        budget=budget,
        size=size,
        crop=crop,
        is_cropped=is_cropped,
        # Crops without objects teach little, but a user's empty images must be seen.
        keeps_empty_crops=data.empty_images > 0 or not is_cropped,
        small=small,
        large=large,
        thin=data.thin * long,
        is_slender=max(data.flat, data.tall) > _MOST_ELONGATION,
        # The mirror image of one class may be another, as with left and right.
        flip=data.kinds == 1 if request.flip is None else request.flip,
        stages=kept.stages if kept else stages,
        anchors=kept.anchors if kept else _anchors(small, large, data, stages),
        is_continued=kept is not None,
        detections=None if task == 'semantic' else detection_cap(data.most_objects),
        batch=batch,
        steps=steps or max(50 * round(pixels / (area * batch * ranks) / 50), 300),
        steps_per_epoch=per_epoch,
        lr=budget.lr if request.lr is None else request.lr,
    )


def detection_cap(most_objects: int) -> int:
    """Return one and a half times the most crowded image, rounded up to a hundred."""
    return USUAL_CAP * max(math.ceil(1.5 * most_objects / USUAL_CAP), 1)


def _size(data: Measures, budget: Budget) -> int | None:
    wanted = min(budget.small_object / data.small, budget.crops[1] / 1.5 / data.large)
    wanted = max(wanted, budget.small_object / 4 / data.thin)
    # Doubling keeps outlines exact. Other enlargements move them by a fraction of a pixel.
    if wanted >= 1.5 * data.long_side and 2 * data.longest_side <= LARGEST_SIZE:
        return None
    size = min(max(wanted, budget.least_size), data.long_side, LARGEST_SIZE)
    return 32 * math.ceil(size / 32)


def _anchors(small: float, large: float, data: Measures, stages: int) -> dict[str, list[float]]:
    """Return two sizes to an octave, from small objects up, on the levels that large ones need."""
    least = min(max(4 * round(small / 4), 12), 48)
    levels = min(max(round(math.log2(large / least) + 1), stages), 6)
    ratio = min(max(round(2 * data.elongation) / 2, 1.5), _MOST_ELONGATION)
    flat, tall = (_ladder(ratio, most) for most in (data.flat, data.tall))
    return dict(
        strides=[4 * 2**level for level in range(levels)],
        scales=[round(least / 4, 1), round(least / 4 * 2**0.5, 1)],
        ratios=[*(float(f'{1 / x:.2g}') for x in reversed(flat)), 1.0, *tall],
    )


def _ladder(first: float, most: float) -> list[float]:
    """Return elongations from `first` to that of slender objects, each at most thrice the last."""
    rungs = math.ceil(math.log(most / first, 3)) if most > _MOST_ELONGATION else 0
    return [round(first * (most / first) ** (i / max(rungs, 1)), 2) for i in range(rungs + 1)]

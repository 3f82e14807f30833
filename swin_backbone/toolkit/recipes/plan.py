"""The settings that suit some data on some device. The same inputs always give the same plan."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import torch

from .measure import Measures

LARGEST_SIZE = 2048
_BYTES_PER_PIXEL = 6000  # of a training step on a GPU, with room to spare


@dataclass(frozen=True)
class Heads:
    width: int  # of the neck, and of every convolution after it
    box_width: int
    mask_convs: int
    regions: int  # sampled from each image


NARROW = Heads(width=64, box_width=512, mask_convs=2, regions=96)
WIDE = Heads(width=256, box_width=1024, mask_convs=4, regions=512)


@dataclass(frozen=True)
class Device:
    """What a kind of device can afford. Lengths are in pixels, as the model sees them."""

    is_gpu: bool
    heads: Heads
    small_object: int  # images are scaled until small objects are this large
    least_size: int
    crops: tuple[int, int]  # the least and the most
    pixels: dict[str, float]  # that a whole run may see, for each task
    lr: float
    validations: int
    memory: int = 0


CPU = Device(
    is_gpu=False,
    heads=NARROW,
    small_object=20,
    least_size=320,
    crops=(224, 448),
    pixels=dict(boxes=185e6, instances=160e6, semantic=60e6),
    lr=8e-4,
    validations=2,
)
GPU = Device(
    is_gpu=True,
    heads=WIDE,
    small_object=32,
    least_size=640,
    crops=(672, 1120),
    pixels=dict(boxes=2e10, instances=2e10, semantic=2e10),
    lr=4e-4,
    validations=10,
)


def this_device() -> Device:
    if not torch.cuda.is_available():
        return CPU
    return replace(GPU, memory=torch.cuda.get_device_properties(None).total_memory)


@dataclass(frozen=True)
class Plan:
    size: int | None  # of an image's longer side. None doubles every image
    crop: int
    is_cropped: bool
    small: float  # objects' sizes, in pixels after resizing
    large: float
    stages: int
    batch: int  # in each process
    steps: int


def make_plan(
    task: str,
    data: Measures,
    device: Device,
    size: int | None = None,
    batch: int | None = None,
    processes: int = 1,
) -> Plan:
    """`size` and `batch` are the user's, and the rest is fitted around them."""
    size = size or _size(data, device)
    long = size or 2 * data.long_side
    short = long * data.short_side / data.long_side
    large = data.large * long

    # Multiples of 112 fill the windows of three stages without padding.
    least, most = device.crops
    crop = min(max(112 * math.ceil(2 * large / 112), least), most)
    area = min(crop, long) * min(crop, short)
    is_cropped = area <= long * short / 2  # a smaller saving is not worth cutting objects for
    if not is_cropped:
        crop, area = size or 2 * data.longest_side, long * short

    fitting = int(device.memory / _BYTES_PER_PIXEL / max(area, least**2))
    batch = batch or (min(max(fitting, 1), 4) if device.is_gpu else 2)
    pixels = min(36 * data.images * long * short, device.pixels[task])
    steps = max(50 * round(pixels / (area * batch * processes) / 50), 300)
    # The last stage has half the weights, and only large objects need its view.
    stages = 4 if device.is_gpu or large > 128 else 3
    return Plan(size, crop, is_cropped, data.small * long, large, stages, batch, steps)


def _size(data: Measures, device: Device) -> int | None:
    wanted = min(device.small_object / data.small, device.crops[1] / 1.5 / data.large)
    # Doubling keeps outlines exact. Other enlargements move them by a fraction of a pixel.
    if wanted >= 1.5 * data.long_side and 2 * data.longest_side <= LARGEST_SIZE:
        return None
    size = min(max(wanted, device.least_size), data.long_side, LARGEST_SIZE)
    return 32 * math.ceil(size / 32)


def anchors(plan: Plan, elongation: float) -> dict[str, list[float]]:
    """Two sizes to an octave, from the small objects up, on as many levels as large ones need."""
    least = min(max(4 * round(plan.small / 4), 12), 48)
    levels = min(max(round(math.log2(plan.large / least) + 1), plan.stages), 6)
    ratio = min(max(round(2 * elongation) / 2, 1.5), 5)
    return dict(
        strides=[4 * 2**level for level in range(levels)],
        scales=[round(least / 4, 1), round(least / 4 * 2**0.5, 1)],
        ratios=[round(1 / ratio, 2), 1.0, round(ratio, 2)],
    )

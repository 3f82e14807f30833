"""What a CPU and a GPU can afford. Lengths are in pixels, as the model sees them."""

from __future__ import annotations

from dataclasses import dataclass, replace

import torch


@dataclass(frozen=True)
class Budget:
    """The settings and the bounds that depend only on the kind of device."""

    is_gpu: bool
    head_width: int  # of the neck, and of every convolution after it
    small_object: int  # images are scaled until small objects are this large
    least_size: int  # of an image's longer side
    least_crop: int
    most_crop: int
    lr: float
    drop_path_rate: float
    validations: int  # in a whole run
    checkpoint_interval: int  # in steps
    loader_workers: int
    memory: int = 0  # of a GPU, in bytes


CPU = Budget(
    is_gpu=False,
    head_width=64,
    small_object=20,
    least_size=320,
    least_crop=224,
    most_crop=448,
    lr=8e-4,
    drop_path_rate=0.0,  # it slows a short run's learning
    validations=2,
    checkpoint_interval=200,
    loader_workers=0,  # the cores are busy with the model
)
GPU = Budget(
    is_gpu=True,
    head_width=256,
    small_object=32,
    least_size=640,
    least_crop=672,
    most_crop=1120,
    lr=4e-4,
    drop_path_rate=0.1,
    validations=10,
    checkpoint_interval=1000,
    loader_workers=4,
)


def budget_for(device: torch.device) -> Budget:
    """Return what this device can afford."""
    if device.type != 'cuda':
        return CPU
    return replace(GPU, memory=torch.cuda.get_device_properties(device).total_memory)

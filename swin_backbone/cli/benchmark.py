"""Time the backbone beside mmdet, timm, torchvision, transformers and two runtimes."""

from __future__ import annotations

import argparse
import re
from dataclasses import fields

from .options import add_device, path, positive

EXAMPLE = 'swin-backbone benchmark --sizes 512x512 --peers mmdet openvino --compile none'
LIBRARIES = ('mmdet', 'timm', 'torchvision', 'transformers')
PEERS = (*LIBRARIES, 'openvino', 'onnxruntime')
MODES = {
    'fixed': 'one size',
    'multiscale': 'a new size at every step',
    'detector': 'a whole Mask R-CNN',
    'dino': 'a whole DINO',
    'mmdet-mask2former': "mmdet's whole Mask2Former",
    'operators': 'deformable attention and the other operators, beside plain PyTorch',
    'accelerate': "each library's Swin beside itself after accelerate()",
    'mask2former': "the same for transformers' whole Mask2Former",
    'grounding-dino': 'for its Grounding DINO',
    'birefnet': 'for BiRefNet-lite, from --code',
    'swinir': "for spandrel's SwinIR",
    'swinir-light': 'for its small form',
    'authors': "for the authors' detection backbone",
    'swinunetr': "for MONAI's SwinUNETR, on 96 slices",
    'swinunetr-swin': 'for its Swin alone',
    'video': "for torchvision's Video Swin, on 16 frames",
    'count': "a GPU step's launches, bytes and host time, without a GPU",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add('--model', type=str.upper, choices=[*'TSBL', 'DEMO'], default='T', help='the size of Swin')
    add('--version', type=int, choices=[1, 2], default=1, help='Swin or SwinV2')
    add('--window', type=positive, help="a window's side (default: 7, or 8 for V2)")
    sizes = (
        "default: 800x1344 or the model's own; when fixed on a CPU, also 512x512 and 8 of 224x224"
    )
    add('--sizes', nargs='+', type=_size, metavar='HxW', help=sizes)
    add('--batch', type=positive, help='images in a step (default: 1, or 2 on a GPU)')
    dtypes = 'default: fp32, or 16-bit autocast on a GPU'
    add('--dtype', choices=['fp32', 'fp16', 'bf16'], help=dtypes)
    add_device(parser)
    modes = '; '.join(f'{name}: {meaning}' for name, meaning in MODES.items())
    add('--mode', choices=list(MODES), default='fixed', help=modes)
    add('--peers', nargs='*', choices=PEERS, default=PEERS, help='what to compare with')
    compiled = 'also run these, or all, under torch.compile (default: all on a GPU, mmdet on a CPU)'
    add('--compile', nargs='*', choices=(*LIBRARIES, 'ours', 'none'), help=compiled)
    add('--drop-path', type=float, default=0.0, metavar='RATE', help='the drop-path rate')
    add('--repeats', type=positive, help='rounds to time (default: 5, or 30 on a GPU)')
    add('--no-peaks', action='store_true', help="skip a CPU's peak memory, which is slow to take")
    add('--code', type=path, metavar='FOLDER', help="a clone of BiRefNet's repository")
    add('--out', type=path, default='work_dirs/benchmark', help='folder for the results')


def run(args: argparse.Namespace) -> None:
    from ..toolkit.benchmark.run import Request, benchmark

    benchmark(Request(**{field.name: getattr(args, field.name) for field in fields(Request)}))


def _size(text: str) -> tuple[int, int]:
    sides = re.split('[xX×,]', text)
    if len(sides) > 2:
        raise argparse.ArgumentTypeError(f'expected HEIGHTxWIDTH, got {text!r}')
    return positive(sides[0]), positive(sides[-1])

"""Time the backbone beside mmdet, timm, torchvision and transformers."""

from __future__ import annotations

import argparse
import platform
import re
from pathlib import Path
from typing import Any

from ..errors import UsageError
from ..toolkit.install.diagnosis import version
from .options import parse_device, positive

PEERS = ('mmdet', 'timm', 'torchvision', 'transformers')
DTYPES = {'fp32': 'float32', 'fp16': 'float16', 'bf16': 'bfloat16'}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add('--model', type=str.upper, choices=list('TSBL'), default='T')
    add('--version', type=int, choices=[1, 2], default=1)
    add('--window', type=positive, help='default: 7, or 8 for V2')
    add(
        '--sizes',
        nargs='+',
        type=_size,
        metavar='HxW',
        help='default: those of docs/performance.md',
    )
    add('--batch', type=positive, help='default: 1, or 2 on a GPU')
    add('--dtype', choices=list(DTYPES), help='16-bit ones use autocast (default on a GPU)')
    add('--device', help='default: cuda if there is one')
    add(
        '--mode',
        choices=['fixed', 'multiscale', 'detector'],
        default='fixed',
        help='multiscale: a new size at every step; detector: a whole Mask R-CNN step',
    )
    add('--peers', nargs='*', choices=PEERS, default=PEERS)
    add(
        '--compile',
        nargs='*',
        choices=(*PEERS, 'ours', 'none'),
        help='also run these, or all, under torch.compile (default: all on a GPU, none on a CPU)',
    )
    add('--repeats', type=positive, help='default: 5, or 30 on a GPU')
    add('--out', type=Path, default=Path('work_dirs/benchmark'), help='for the JSON and the plot')


def run(args: argparse.Namespace) -> None:
    import torch

    from ..toolkit.benchmark import measure, report
    from ..toolkit.benchmark.contenders import Spec
    from ..toolkit.benchmark.workloads import Case

    device = parse_device(args.device)
    on_gpu, in_detector = device.type == 'cuda', args.mode == 'detector'
    # mmcv's RoIAlign has no bf16.
    dtype = args.dtype or ('fp32' if not on_gpu else 'fp16' if in_detector else 'bf16')
    if in_detector and (dtype == 'bf16' or (dtype == 'fp16' and not on_gpu)):
        raise UsageError(f"--mode detector: mmcv's ops have no {dtype} on {device}")
    window = args.window or (7 if args.version == 1 else 8)
    shapes = [(args.batch or 1 + on_gpu, *size) for size in args.sizes or [(800, 1344)]]
    if not (args.sizes or on_gpu or args.mode != 'fixed'):
        shapes += [(args.batch or 1, 512, 512), (args.batch or 8, 224, 224)]
    peers = [peer for peer in args.peers if peer == 'mmdet' or not in_detector]
    compiled = args.compile or ([*PEERS, 'ours'] if on_gpu or args.compile == [] else [])

    name = f'Swin{"V2" * (args.version == 2)}-{args.model}, window {window}'
    conditions = dict(model=name, dtype=dtype, mode=args.mode, hardware=_hardware(device))
    conditions.update({p: version(p) for p in ('torch', 'triton', *peers) if version(p)})
    print(', '.join(f'{key}: {value}' for key, value in conditions.items()))
    varies, repeats, cases = args.mode == 'multiscale', args.repeats or (30 if on_gpu else 5), []
    for batch, height, width in shapes:
        case = Case(batch, height, width, device, getattr(torch, DTYPES[dtype]), varies)
        spec = Spec(args.model, args.version, window, (height, width), varies)
        cases.append(measure.run_case(case, spec, peers, compiled, repeats, in_detector))
        print(f'\n{report.table(cases[-1])}\n', flush=True)
        report.write(cases, conditions, args.out)
        if compiled:
            torch.compiler.reset()
    print(f'Wrote benchmark.json and benchmark.png to {args.out}')


def _size(text: str) -> tuple[int, int]:
    sides = re.split('[xX×,]', text)
    if len(sides) > 2:
        raise argparse.ArgumentTypeError(f'expected HEIGHTxWIDTH, got {text!r}')
    return positive(sides[0]), positive(sides[-1])


def _hardware(device: Any) -> str:
    import torch

    if device.type == 'cuda':
        return torch.cuda.get_device_name(device)
    info = Path('/proc/cpuinfo')
    found = re.search(r'model name\s*: (.*)', info.read_text()) if info.exists() else None
    name = found[1] if found else platform.processor()
    return f'{name} ({torch.backends.cpu.get_cpu_capability()}), {torch.get_num_threads()} threads'

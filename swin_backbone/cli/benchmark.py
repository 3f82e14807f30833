"""Time the backbone beside mmdet, timm, torchvision, transformers and two runtimes."""

from __future__ import annotations

import argparse
import re
from functools import partial
from pathlib import Path
from typing import Any

from ..errors import UsageError
from ..toolkit.install.diagnosis import version
from .options import positive

EXAMPLE = 'swin-backbone benchmark --sizes 512x512 --peers mmdet openvino --compile none'
LIBRARIES = ('mmdet', 'timm', 'torchvision', 'transformers')
PEERS = (*LIBRARIES, 'openvino', 'onnxruntime')
DTYPES = {'fp32': 'float32', 'fp16': 'float16', 'bf16': 'bfloat16'}
MODES = {
    'fixed': 'one size',
    'multiscale': 'a new size at every step',
    'detector': 'a whole Mask R-CNN step',
    'accelerate': "each library's Swin beside itself after accelerate()",
    'mask2former': "the same for transformers' whole Mask2Former",
    'count': "a GPU step's launches, bytes and host time, without a GPU",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add('--model', type=str.upper, choices=[*'TSBL', 'DEMO'], default='T', help='the size of Swin')
    add('--version', type=int, choices=[1, 2], default=1, help='Swin or SwinV2')
    add('--window', type=positive, help='default: 7, or 8 for V2')
    sizes = 'default: 800x1344; on a CPU in the fixed mode, also 512x512 and eight of 224x224'
    add('--sizes', nargs='+', type=_size, metavar='HxW', help=sizes)
    add('--batch', type=positive, help='default: 1, or 2 on a GPU')
    add('--dtype', choices=list(DTYPES), help='default: fp32, or 16-bit autocast on a GPU')
    add('--device', help='default: cuda if there is one')
    modes = '; '.join(f'{name}: {meaning}' for name, meaning in MODES.items())
    add('--mode', choices=list(MODES), default='fixed', help=modes)
    add('--peers', nargs='*', choices=PEERS, default=PEERS, help='what to compare with')
    add(
        '--compile',
        nargs='*',
        choices=(*LIBRARIES, 'ours', 'none'),
        help='also run these, or all, under torch.compile (default: all on a GPU, stock on a CPU)',
    )
    add('--drop-path', type=float, default=0.0, metavar='RATE', help='in training')
    add('--repeats', type=positive, help='default: 5, or 30 on a GPU')
    add('--no-peaks', action='store_true', help="skip a CPU's peak memory, which is slow to take")
    add('--out', type=Path, default=Path('work_dirs/benchmark'), help='for the JSON and the plot')


def run(args: argparse.Namespace) -> None:
    import torch

    from ..toolkit.benchmark import counts, measure, report, whole_models
    from ..toolkit.benchmark.contenders import DEMO, MODELS, Spec
    from ..toolkit.benchmark.workloads import Case

    in_detector, counting = args.mode == 'detector', args.mode == 'count'
    if counting and args.device not in (None, 'cpu'):
        raise UsageError(f'--mode count runs on the CPU, not on --device {args.device}')
    from ..toolkit.devices import choose_device

    device = choose_device('cpu' if counting else args.device)
    on_gpu = device.type == 'cuda' or counting
    # mmcv's RoIAlign has no bf16.
    dtype = args.dtype or ('fp32' if not on_gpu else 'fp16' if in_detector else 'bf16')
    if in_detector and (dtype == 'bf16' or (dtype == 'fp16' and not on_gpu)):
        raise UsageError(f"--mode detector: mmcv's ops have no {dtype} on {device}")
    if not 0 <= args.drop_path < 1:
        raise UsageError(f'--drop-path must be from 0 to below 1, got {args.drop_path:g}')
    window = args.window or (7 if args.version == 1 else 8)
    shapes = [(args.batch or 1 + on_gpu, *size) for size in args.sizes or [(800, 1344)]]
    if not (args.sizes or on_gpu or args.mode != 'fixed'):
        shapes += [(args.batch or 1, 512, 512), (args.batch or 8, 224, 224)]
    names = _contenders(args, on_gpu)
    names += [measure.LIMIT] * (device.type == 'cpu' and args.mode in ('fixed', 'multiscale'))

    name = f'Swin{"V2" * (args.version == 2)}-{args.model}, window {window}'
    conditions = dict(model=name, dtype=dtype, mode=args.mode, hardware=report.hardware(device))
    conditions.update(drop_path=args.drop_path)
    conditions.update({p: version(p) for p in ('torch', 'triton', *args.peers) if version(p)})
    print(', '.join(f'{key}: {value}' for key, value in conditions.items()))
    varies, repeats, cases = args.mode == 'multiscale', args.repeats or (30 if on_gpu else 5), []
    runs: dict[str, Any] = dict(
        detector=whole_models.run_detectors,
        mask2former=whole_models.run_mask2former,
        count=counts.run_counts,
    )
    run_case = runs.get(args.mode, partial(measure.run_backbones, peaks=not args.no_peaks))
    for batch, height, width in shapes:
        case = Case(batch, height, width, device, getattr(torch, DTYPES[dtype]), varies)
        shape = MODELS.get(args.model, DEMO)
        spec = Spec(shape, args.version, window, (height, width), varies, args.drop_path)
        cases.append(run_case(case, spec, names, repeats))
        print(f'\n{report.table(cases[-1])}\n', flush=True)
        report.write(cases, conditions, args.out)
        if any('compiled' in name for name in names):
            torch.compiler.reset()
    print(f'Wrote benchmark.json and benchmark.png to {args.out}')


def _contenders(args: argparse.Namespace, on_gpu: bool) -> list[str]:
    libraries = [library for library in LIBRARIES if library in args.peers]
    stock = 'mmdet' if args.version == 1 else 'timm'
    if args.mode in ('fixed', 'multiscale'):
        names = libraries + [peer for peer in PEERS[4:] if peer in args.peers and not on_gpu]
        everyone = on_gpu or args.compile == []
        compiled = args.compile or ([*LIBRARIES, 'ours'] if everyone else [stock])
        names += [f'{name}, compiled' for name in (*names, 'ours') if name in compiled] + ['ours']
        return names + [f'{name}, with_cp' for name in ('mmdet', 'ours') if name in names]
    if args.compile not in (None, ['none']):
        raise UsageError(f'--compile does not apply to --mode {args.mode}')
    if args.mode == 'detector':
        return ['mmdet'] * ('mmdet' in libraries) + ['ours']
    if args.mode == 'count':
        return [stock] * (stock in libraries) + ['ours', 'ours, portable']
    hosts = [name for name in libraries if args.mode == 'accelerate' or name == 'transformers']
    if not hosts:
        raise UsageError(f'--peers leaves no library for --mode {args.mode}')
    return [host + variant for host in hosts for variant in ('', ', accelerated')]


def _size(text: str) -> tuple[int, int]:
    sides = re.split('[xX×,]', text)
    if len(sides) > 2:
        raise argparse.ArgumentTypeError(f'expected HEIGHTxWIDTH, got {text!r}')
    return positive(sides[0]), positive(sides[-1])

"""Time the backbone beside mmdet, timm, torchvision, transformers and two runtimes."""

from __future__ import annotations

import argparse
import re
from pathlib import Path

from ..errors import UsageError
from ..toolkit.install.diagnosis import version
from .options import parse_device, positive

LIBRARIES = ('mmdet', 'timm', 'torchvision', 'transformers')
PEERS = (*LIBRARIES, 'openvino', 'onnxruntime')
DTYPES = {'fp32': 'float32', 'fp16': 'float16', 'bf16': 'bfloat16'}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add('--model', type=str.upper, choices=[*'TSBL', 'DEMO'], default='T', help='the size of Swin')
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
        choices=(*LIBRARIES, 'ours', 'none'),
        help='also run these, or all, under torch.compile (default: all on a GPU, stock on a CPU)',
    )
    add('--drop-path', type=float, default=0.0, metavar='RATE', help='in training')
    add('--repeats', type=positive, help='default: 5, or 30 on a GPU')
    add('--out', type=Path, default=Path('work_dirs/benchmark'), help='for the JSON and the plot')


def run(args: argparse.Namespace) -> None:
    import torch

    from ..toolkit.benchmark import measure, report, whole_models
    from ..toolkit.benchmark.contenders import DEMO, MODELS, Spec
    from ..toolkit.benchmark.workloads import Case

    device = parse_device(args.device)
    on_gpu, in_detector = device.type == 'cuda', args.mode == 'detector'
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

    name = f'Swin{"V2" * (args.version == 2)}-{args.model}, window {window}'
    conditions = dict(model=name, dtype=dtype, mode=args.mode, hardware=report.hardware(device))
    conditions.update(drop_path=args.drop_path)
    conditions.update({p: version(p) for p in ('torch', 'triton', *args.peers) if version(p)})
    print(', '.join(f'{key}: {value}' for key, value in conditions.items()))
    varies, repeats, cases = args.mode == 'multiscale', args.repeats or (30 if on_gpu else 5), []
    names = _contenders(args, on_gpu) + [measure.LIMIT] * (device.type == 'cpu' and not in_detector)
    run_case = whole_models.run_detectors if in_detector else measure.run_backbones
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
    if args.mode == 'detector':
        return ['mmdet'] * ('mmdet' in args.peers) + ['ours']
    names = [peer for peer in PEERS if peer in args.peers and (peer in LIBRARIES or not on_gpu)]
    stock = 'mmdet' if args.version == 1 else 'timm'
    compiled = args.compile or ([*LIBRARIES, 'ours'] if on_gpu or args.compile == [] else [stock])
    names += [f'{name}, compiled' for name in (*names, 'ours') if name in compiled] + ['ours']
    return names + [f'{name}, with_cp' for name in ('mmdet', 'ours') if name in names]


def _size(text: str) -> tuple[int, int]:
    sides = re.split('[xX×,]', text)
    if len(sides) > 2:
        raise argparse.ArgumentTypeError(f'expected HEIGHTxWIDTH, got {text!r}')
    return positive(sides[0]), positive(sides[-1])

"""`benchmark`: from the user's options to the cases, the contenders and the report."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import torch

from ...errors import UsageError
from ..devices import choose_device
from ..install.diagnosis import version
from ..overwriting import require_replaceable
from . import counts, measure, operators, report, whole_models
from .contenders import DEMO, LIBRARIES, MODELS, RUNTIMES, STOCK
from .measure import Contest
from .other_models import OTHER_MODELS
from .workloads import Architecture, Case

_DTYPES = dict(fp32=torch.float32, fp16=torch.float16, bf16=torch.bfloat16)


@dataclass(frozen=True)
class Request:
    """The command's options, which its `--help` explains. None asks for the default."""

    model: str
    version: int
    window: int | None
    sizes: Sequence[tuple[int, int]] | None
    batch: int | None
    dtype: str | None
    device: str | None
    mode: str
    peers: Sequence[str]
    compile: Sequence[str] | None
    drop_path: float
    repeats: int | None
    no_peaks: bool
    code: Path | None
    out: Path


def benchmark(request: Request) -> None:
    """Run each case, print its table, and write the JSON and the plot."""
    mode = request.mode
    if mode == 'count' and request.device not in (None, 'cpu'):
        raise UsageError(f'--mode count runs on the CPU, not on --device {request.device}')
    require_replaceable([request.out / 'benchmark.json', request.out / 'benchmark.png'])
    device = choose_device('cpu' if mode == 'count' else request.device)
    on_gpu = device.type == 'cuda' or mode == 'count'
    dtype = request.dtype or ('bf16' if on_gpu else 'fp32')
    other = OTHER_MODELS.get(mode)
    if other and (request.model, request.version, request.window) != ('T', 1, None):
        raise UsageError(f'--model, --version and --window do not apply to --mode {mode}')
    if (request.code is None) == (mode == 'birefnet'):
        raise UsageError('--mode birefnet needs --code, and no other mode takes it')
    if not 0 <= request.drop_path < 1:
        raise UsageError(f'--drop-path must be from 0 to below 1, got {request.drop_path:g}')
    swin = Architecture(
        **MODELS.get(request.model, DEMO),
        window_size=request.window or (7 if request.version == 1 else 8),
        drop_path_rate=request.drop_path,
        version=request.version,
    )
    sizes = request.sizes or [other.size if other else (800, 1344)]
    shapes = [(request.batch or (2 if on_gpu else 1), *size) for size in sizes]
    if mode == 'fixed' and not (request.sizes or on_gpu):
        shapes += [(request.batch or 1, 512, 512), (request.batch or 8, 224, 224)]
    names = _contenders(request, device)

    model = (
        f'{"SwinV2" if swin.version == 2 else "Swin"}-{request.model}, window {swin.window_size}'
    )
    conditions = dict(
        model=other.title if other else model, dtype=dtype, mode=mode, drop_path=request.drop_path
    )
    conditions['hardware'] = report.hardware(device)
    conditions.update({p: version(p) for p in ('torch', 'triton', *request.peers) if version(p)})
    print(', '.join(f'{key}: {value}' for key, value in conditions.items()))
    cases = []
    for shape in shapes:
        case = Case(*shape, device, _DTYPES[dtype], mode == 'multiscale', swin)
        if other:
            case = replace(case, channels=other.channels, slices=other.slices, code=request.code)
        repeats = request.repeats or (30 if on_gpu else 5)
        for contest in _run_case(request, case, names, repeats):
            cases.append(list(contest.results.values()))
            print(f'\n{report.table(cases[-1])}\n', flush=True)
        report.write(cases, conditions, request.out)
        if any('compiled' in name for name in names):
            torch.compiler.reset()
    print(f'Wrote the results to {request.out}')


def _run_case(request: Request, case: Case, names: list[str], repeats: int) -> list[Contest]:
    mode = request.mode
    if mode == 'operators':
        return operators.run_operators(case, names, repeats)
    if mode in whole_models.MMDET_MODELS:
        return [whole_models.run_mmdet(mode, case, names, repeats)]
    if mode in whole_models.TRANSFORMERS_MODELS:
        return [whole_models.run_transformers(mode, case, names, repeats)]
    if mode == 'count':
        return [counts.run_counts(case, names, repeats)]
    return [measure.run_backbones(case, names, repeats, peaks=not request.no_peaks)]


def _contenders(request: Request, device: torch.device) -> list[str]:
    """The names of the table's rows. The first is the baseline."""
    mode, stock, on_gpu = request.mode, STOCK[request.version], device.type == 'cuda'
    libraries = [library for library in LIBRARIES if library in request.peers]
    if mode in ('fixed', 'multiscale'):
        names = libraries + [peer for peer in RUNTIMES if peer in request.peers and not on_gpu]
        compiles_all = on_gpu or request.compile == []
        compiled = request.compile or ([*LIBRARIES, 'ours'] if compiles_all else [stock])
        names += [f'{name}, compiled' for name in (*names, 'ours') if name in compiled] + ['ours']
        names += [f'{name}, with_cp' for name in ('mmdet', 'ours') if name in names]
        return [*names, *measure.YARDSTICKS] if device.type == 'cpu' else names
    if request.compile not in (None, ['none']):
        raise UsageError(f'--compile does not apply to --mode {mode}')
    if mode == 'operators':
        return [operators.PEER, 'ours']
    if mode in whole_models.MMDET_MODELS:
        return ['mmdet', 'ours'] if 'mmdet' in libraries else ['ours']
    if mode in OTHER_MODELS:
        return [mode, f'{mode}, accelerated']
    if mode == 'count':
        ours = ['ours', 'ours, portable']
        return [stock, *ours] if stock in libraries else ours
    hosts = [name for name in libraries if mode == 'accelerate' or name == 'transformers']
    if not hosts:
        raise UsageError(f'--peers leaves no library for --mode {mode}')
    return [host + variant for host in hosts for variant in ('', ', accelerated')]

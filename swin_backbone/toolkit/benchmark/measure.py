"""Running the contenders in turn, so that a busy machine slows them alike."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cache, partial
from typing import Any

import torch
from rich.console import Console
from rich.progress import track

from . import contenders, memory
from .contenders import Spec
from .limit import Limit
from .runtimes import RUNTIMES, traced
from .workloads import Case, Workload

INFERENCE, TRAINING = 'inference', 'forward + backward'
SAVED, PEAKS = 'saved for backward', ('peak memory, inference', 'peak memory, training')
LIMIT = 'the limit'


@dataclass
class Result:
    case: str
    name: str
    seconds: dict[str, list[float]] = field(default_factory=dict)
    mebibytes: dict[str, float] = field(default_factory=dict)
    counts: dict[str, int] = field(default_factory=dict)
    skipped: str | None = None


class Entry:
    """A contender, with its model."""

    def __init__(self, name: str, case: Case, build: Callable[[], Any]) -> None:
        self.name, self.result = name, Result(str(case), name)
        self.model = self.attempt(lambda: build().to(case.device))

    def attempt(self, action: Callable[[], Any]) -> Any:
        """A peer that is missing, or fails on this case, is named and left out. Ours must work."""
        if self.result.skipped:
            return None
        try:
            return action()
        except Exception as error:
            if self.name in ('ours', 'ours, triton'):
                raise
            cause = str(error).strip().partition('\n')[0][:200] or type(error).__name__
            if isinstance(error, ModuleNotFoundError):
                cause = f'{error.name} is not installed'
            self.result.skipped, self.model = cause, None
            return None

    def weigh(self, what: str, measure: Callable[[], int]) -> None:
        if (size := self.attempt(measure)) is not None:
            self.result.mebibytes[what] = size / 2**20


def run_backbones(
    case: Case, spec: Spec, names: Sequence[str], repeats: int, peaks: bool = True
) -> list[Result]:
    """`names` are those that `contenders.build` takes, any with ', compiled', and the runtimes."""

    @cache
    def graph() -> bytes:
        if case.size_varies or not case.is_exact or case.device.type != 'cpu':
            raise NotImplementedError('it is timed on a CPU, in fp32 and at one size')
        return traced(
            contenders.build('mmdet' if spec.version == 1 else 'timm', spec), case.images(0)
        )

    def build(name: str) -> Any:
        if name in RUNTIMES:
            return RUNTIMES[name](graph)
        if name == LIMIT:
            return Limit(spec, case.dtype)
        model = contenders.build(name.removesuffix(', compiled'), spec)
        return torch.compile(model, dynamic=case.size_varies) if 'compiled' in name else model

    entries = [Entry(name, case, partial(build, name)) for name in names]
    time_rounds(
        case, INFERENCE, case.infer, [e for e in entries if 'with_cp' not in e.name], repeats
    )
    time_rounds(case, TRAINING, case.train, [e for e in entries if e.name not in RUNTIMES], repeats)
    for entry in entries:
        if entry.name not in (*RUNTIMES, LIMIT):
            _weigh(entry, case, spec, (repeats if case.size_varies else 1) * peaks)
    return [entry.result for entry in entries]


def _weigh(entry: Entry, case: Case, spec: Spec, steps: int) -> None:
    """The peak on a CPU is that of `steps` steps, and is left out for none."""
    if case.device.type == 'cuda':
        entry.weigh(PEAKS[1], partial(memory.gpu_peak_bytes, entry.model, case.train, case.device))
    if 'compiled' in entry.name:
        return
    if 'with_cp' not in entry.name:  # in eval mode, only some libraries would checkpoint
        entry.weigh(SAVED, partial(memory.saved_bytes, entry.model, case))
    if case.device.type == 'cpu' and steps and memory.STATUS.exists():
        peaks = entry.attempt(partial(memory.resident_peaks, entry.name, spec, case, steps)) or ()
        for what, size in zip(PEAKS, peaks):
            if what == PEAKS[1] or 'with_cp' not in entry.name:
                entry.result.mebibytes[what] = max(size / 2**20, 1)


def time_rounds(case: Case, task: str, work: Workload, entries: list[Entry], repeats: int) -> None:
    def seconds(model: Any, round_: int) -> float:
        if model.training != (INFERENCE not in task):
            model.train(INFERENCE not in task)
        images = case.images(round_)
        _settle(case.device)
        if isinstance(model, Limit):
            return model.seconds(images)
        start = time.perf_counter()
        work(model, round_)
        if case.device.type != 'cpu':
            _settle(case.device)
        return time.perf_counter() - start

    warm_up = 3 if case.device.type == 'cuda' else 1
    for round_ in track(range(warm_up + repeats), f'{case}, {task}', console=Console(stderr=True)):
        first = round_ % len(entries)  # nobody always follows the same neighbour
        for entry in entries[first:] + entries[:first]:
            taken = entry.attempt(partial(seconds, entry.model, round_))
            if taken is not None and round_ >= warm_up:
                entry.result.seconds.setdefault(task, []).append(taken)


def _settle(device: torch.device) -> None:
    if device.type == 'cpu':
        time.sleep(0.05)  # another library's threads spin for a while after their work
    else:
        getattr(torch, device.type).synchronize(*[device] * (device.type == 'cuda'))

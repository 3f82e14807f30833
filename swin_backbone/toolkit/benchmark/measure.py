"""Running the contenders in turn, so that a busy machine slows them alike."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import chain
from typing import Any

import torch
from rich.console import Console
from rich.progress import track
from torch import Tensor, nn

from . import contenders
from .contenders import Spec
from .workloads import Case, Detector, Workload

SAVED, PEAK = 'saved for backward', 'peak training memory'


@dataclass
class Result:
    case: str
    name: str
    seconds: dict[str, list[float]] = field(default_factory=dict)
    mebibytes: dict[str, float] = field(default_factory=dict)
    skipped: str | None = None


@dataclass
class _Entry:
    result: Result
    model: Any = None
    compiled: bool = False

    def attempt(self, action: Callable[[], Any]) -> Any:
        """A peer that is missing, or fails on this case, is named and left out. Ours must work."""
        if self.result.skipped:
            return None
        try:
            return action()
        except Exception as error:
            if self.result.name == 'ours':
                raise
            missing = isinstance(error, ModuleNotFoundError)
            cause = str(error).strip().partition('\n')[0][:200] or type(error).__name__
            self.result.skipped = f'{error.name} is not installed' if missing else cause  # type: ignore[attr-defined]
            self.model = None
            return None


def run_case(
    case: Case,
    spec: Spec,
    peers: Sequence[str],
    compiled: Sequence[str],
    repeats: int,
    in_detector: bool,
) -> list[Result]:
    builders = {name: contenders.PEERS[name] for name in peers}
    builders['ours'] = contenders.ours
    entries = [_enter(name, build, case, spec, in_detector) for name, build in builders.items()]
    entries += [
        _enter(name, build, case, spec, in_detector, compiled=True)
        for name, build in builders.items()
        if name in compiled and not in_detector
    ]
    if in_detector:
        _time(case, 'Mask R-CNN step', case.detect, entries, repeats)
    else:
        _time(case, 'inference', case.infer, entries, repeats)
        entries.append(
            _enter('ours, with_cp', partial(contenders.ours, with_cp=True), case, spec, False)
        )
        _time(case, 'forward + backward', case.train, entries, repeats)

    for entry in entries:
        if not (in_detector or entry.compiled):
            _record(entry, SAVED, partial(saved_bytes, entry.model, case))
        if case.device.type == 'cuda':
            step = case.detect if in_detector else case.train
            _record(entry, PEAK, partial(_peak_bytes, entry.model, step, case.device))
    return [entry.result for entry in entries]


def saved_bytes(model: nn.Module, case: Case) -> int:
    """What autograd keeps, beside the model's own tensors, when drop-path drops nothing."""
    kept: dict[int, Any] = {}

    def note(tensor: Tensor) -> None:
        kept[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage()

    training = model.training
    model.eval()
    with torch.autograd.graph.saved_tensors_hooks(note, lambda _: torch.empty(0)), case.autocast():
        model(case.images(0))
    model.train(training)
    for tensor in chain(model.parameters(), model.buffers()):
        kept.pop(tensor.untyped_storage().data_ptr(), None)
    return sum(storage.nbytes() for storage in kept.values())


def _enter(
    name: str,
    build: Callable[[Spec], nn.Module],
    case: Case,
    spec: Spec,
    in_detector: bool,
    compiled: bool = False,
) -> _Entry:
    def make() -> Any:
        model = (Detector(build(spec)) if in_detector else build(spec)).to(case.device)
        return torch.compile(model, dynamic=case.size_varies) if compiled else model

    entry = _Entry(Result(str(case), f'{name}, compiled' if compiled else name), compiled=compiled)
    entry.model = entry.attempt(make)
    return entry


def _time(case: Case, task: str, work: Workload, entries: list[_Entry], repeats: int) -> None:
    def seconds(model: nn.Module, round_: int) -> float:
        if model.training != (task != 'inference'):
            model.train(task != 'inference')
        case.images(round_)
        _synchronise(case.device)
        start = time.perf_counter()
        work(model, round_)
        _synchronise(case.device)
        return time.perf_counter() - start

    warm_up = 3 if case.device.type == 'cuda' else 1
    for round_ in track(range(warm_up + repeats), f'{case}, {task}', console=Console(stderr=True)):
        first = round_ % len(entries)  # nobody always follows the same neighbour
        for entry in entries[first:] + entries[:first]:
            taken = entry.attempt(partial(seconds, entry.model, round_))
            if taken is not None and round_ >= warm_up:
                entry.result.seconds.setdefault(task, []).append(taken)


def _synchronise(device: torch.device) -> None:
    if device.type != 'cpu':
        getattr(torch, device.type).synchronize(*[device] * (device.type == 'cuda'))


def _peak_bytes(model: nn.Module, step: Workload, device: torch.device) -> int:
    """The model's weights and a step's peak, without the other models that share the GPU."""
    before = torch.cuda.memory_allocated(device)
    torch.cuda.reset_peak_memory_stats(device)
    step(model, 0)
    weights = sum(p.numel() * p.element_size() for p in model.parameters())
    return torch.cuda.max_memory_allocated(device) - before + weights


def _record(entry: _Entry, what: str, measure: Callable[[], int]) -> None:
    size = entry.attempt(measure)
    if size is not None:
        entry.result.mebibytes[what] = size / 2**20

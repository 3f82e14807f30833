"""Running the contenders in turn, so that a busy machine slows them alike."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial

import torch
from torch import nn
from tqdm import trange

from ...errors import UsageError
from ...torch_internals import peak_tensor_bytes
from . import contenders, memory
from .workloads import Case, Workload
from .yardsticks import LinearLayers, Peak

INFERENCE, TRAINING, SAVED = 'inference', 'forward + backward', 'saved for backward'
INFERENCE_PEAK, TRAINING_PEAK = 'peak memory, inference', 'peak memory, training'
LINEAR_LAYERS, PEAK = 'the linear layers', 'the peak'
YARDSTICKS = {LINEAR_LAYERS: LinearLayers, PEAK: Peak}


@dataclass
class Result:
    """What was measured of one contender on one case, by the title of each column."""

    case: str
    name: str
    seconds: dict[str, list[float]] = field(default_factory=dict)  # of each round
    mebibytes: dict[str, float] = field(default_factory=dict)
    counts: dict[str, int] = field(default_factory=dict)
    skipped: str | None = None  # why it did not run


class Contest:
    """The models of the contenders that still take part in a case, and everyone's results."""

    def __init__(self, case: Case, names: Sequence[str], build: Callable[..., nn.Module]) -> None:
        self.case = case
        self.results = {name: Result(str(case), name) for name in names}
        self.models: dict[str, nn.Module] = {}
        for name in names:
            with self.turn_of(name):
                self.models[name] = build(name, case).to(case.device)

    @contextmanager
    def turn_of(self, name: str) -> Iterator[Result]:
        """Yield the result to fill in. A peer that fails is named and left out. Ours must work."""
        try:
            yield self.results[name]
        except Exception as error:
            if name == 'ours' or isinstance(error, UsageError):
                raise
            cause = str(error).strip().partition('\n')[0][:200] or type(error).__name__
            if isinstance(error, ModuleNotFoundError):
                cause = f'{error.name} is not installed'
            self.results[name].skipped = cause
            self.models.pop(name, None)

    def time(self, task: str, work: Workload, repeats: int, without: Sequence[str] = ()) -> None:
        """Time `work` on each model in turn, for `repeats` rounds after a warm-up."""
        for model in self.models.values():
            model.train(INFERENCE not in task)
        warm_up = 3 if self.case.device.type == 'cuda' else 1
        for round_ in trange(warm_up + repeats, desc=f'{self.case}, {task}', disable=None):
            names = [name for name in self.models if name not in without]
            first = round_ % max(len(names), 1)  # nobody always follows the same neighbour
            for name in names[first:] + names[:first]:
                with self.turn_of(name) as result:
                    seconds = _seconds(self.case, work, self.models[name], round_)
                    if round_ >= warm_up:
                        result.seconds.setdefault(task, []).append(seconds)

    def weigh_tensors(self, step: Workload) -> None:
        """Note the most memory that each model's tensors take in a training step."""
        if self.case.device.type != 'cpu':
            return self.weigh_on_gpu(step)
        for name, model in list(self.models.items()):
            with self.turn_of(name) as result:
                peak = peak_tensor_bytes(partial(step, model, 0), self.case.device)
                result.mebibytes[TRAINING_PEAK] = (peak + memory.weight_bytes(model)) / 2**20

    def weigh_on_gpu(self, step: Workload) -> None:
        """Note each model's peak memory in a training step, if the case is on a GPU."""
        for name, model in list(self.models.items()) if self.case.device.type == 'cuda' else ():
            with self.turn_of(name) as result:
                peak = memory.gpu_peak_bytes(model, step, self.case.device)
                result.mebibytes[TRAINING_PEAK] = peak / 2**20


def run_backbones(case: Case, names: Sequence[str], repeats: int, peaks: bool = True) -> Contest:
    """Time and weigh the backbone alone. Without `peaks`, a CPU's peak memory is left out."""
    contest = Contest(case, names, _build)
    checkpointed = [name for name in names if 'with_cp' in name]  # which matters only in training
    contest.time(INFERENCE, case.infer, repeats, without=checkpointed)
    for name in contenders.RUNTIMES:  # they cannot train
        contest.models.pop(name, None)
    contest.time(TRAINING, case.train, repeats)
    contest.weigh_on_gpu(case.train)
    for name in [
        name for name in contest.models if name not in YARDSTICKS and 'compiled' not in name
    ]:
        with contest.turn_of(name) as result:
            if name not in checkpointed:
                result.mebibytes[SAVED] = memory.saved_bytes(contest.models[name], case) / 2**20
            if peaks and case.device.type == 'cpu' and memory.STATUS.exists():
                inference, training = memory.resident_peaks(name, case, repeats)
                if name not in checkpointed:
                    result.mebibytes[INFERENCE_PEAK] = max(inference / 2**20, 1)
                result.mebibytes[TRAINING_PEAK] = max(training / 2**20, 1)
    return contest


def _build(name: str, case: Case) -> nn.Module:
    if name in YARDSTICKS:
        return YARDSTICKS[name](case)
    model = contenders.build(name.removesuffix(', compiled'), case)
    return torch.compile(model, dynamic=case.size_varies) if 'compiled' in name else model  # type: ignore[return-value]


def _seconds(case: Case, work: Workload, model: nn.Module, round_: int) -> float:
    images = case.images(round_)  # made before the clock starts
    _synchronise(case.device)
    if case.device.type == 'cpu':
        time.sleep(0.05)  # another library's threads spin for a while after their work
    if isinstance(model, (LinearLayers, Peak)):
        return model.seconds(images)
    start = time.perf_counter()
    work(model, round_)
    _synchronise(case.device)
    return time.perf_counter() - start


def _synchronise(device: torch.device) -> None:
    if device.type != 'cpu':
        getattr(torch, device.type).synchronize(*[device] * (device.type == 'cuda'))

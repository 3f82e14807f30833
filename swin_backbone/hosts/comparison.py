"""`compare`: what `accelerate` does for one model and one input."""

from __future__ import annotations

import copy
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from statistics import median
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from ..backends import selection
from ..backends.steps import Operator, Step
from ..errors import UsageError
from ..fusion import NotFusable
from ..torch_internals import compute_dtype, peak_tensor_bytes, tree_leaves
from . import acceleration
from .stand_in import HostEngine

ROUNDS = 3


class Outcome(NamedTuple):
    """What became of one module that `accelerate` switches."""

    name: str
    role: str
    path: str | None  # the back end that ran some or all of it
    cause: str | None  # why not all of it was fused


class Change(NamedTuple):
    before: float
    after: float


@dataclass
class Comparison:
    """The result of `compare`. Print it for a summary.

    Attributes:
        parts: Each block, merge and stem, and each deformable operator and layer around it.
        difference: The largest difference of an output, relative to that output's largest value.
        gradient_difference: The same for the weights' gradients, if the model was in training mode.
        seconds: The median time of 'inference', and in training mode of 'training'.
        peak_bytes: For the same, the most memory that new tensors took at once.
    """

    parts: list[Outcome]
    difference: float = 0.0
    gradient_difference: float | None = None
    seconds: dict[str, Change] = field(default_factory=dict)
    peak_bytes: dict[str, Change] = field(default_factory=dict)

    def __str__(self) -> str:
        counts = []
        for role in sorted({part.role for part in self.parts}):
            causes = [part.cause for part in self.parts if part.role == role]
            counts.append(f'{causes.count(None)} of {len(causes)} {role}s')
        paths = ' and '.join(dict.fromkeys(part.path for part in self.parts if part.path))
        if paths:
            counts.append(f'{paths} path')
        lines = [f'Fused: {", ".join(counts)}']
        for cause in dict.fromkeys(part.cause for part in self.parts if part.cause):
            first, *others = [part.name for part in self.parts if part.cause == cause]
            more = f' and {len(others)} more' if others else ''
            lines.append(f'Not fused: {first}{more}: {cause}')
        lines.append(f'Largest difference: {self.difference:.1e} of the largest output')
        if self.gradient_difference is not None:
            lines[-1] += f', {self.gradient_difference:.1e} of the largest gradient'
        for task, (before, after) in self.seconds.items():
            memory = [size / 2**20 for size in self.peak_bytes[task]]
            lines.append(
                f'{task.title()}: {1000 * before:.0f} ms -> {1000 * after:.0f} ms '
                f'({before / after:.2f}x), peak {memory[0]:.0f} MiB -> {memory[1]:.0f} MiB'
            )
        return '\n'.join(lines)


def compare(model: nn.Module, /, *args: Any, **kwargs: Any) -> Comparison:
    """Call `model(*args, **kwargs)` with and without `accelerate`, and report what changes.

    It works on two copies, so the model stays as it is, accelerated or not. A model in training
    mode is also timed forward and backward.
    """
    acceleration.modules_of(model, 'compare')
    plain = acceleration.restore(copy.deepcopy(model))
    fast = copy.deepcopy(plain)
    parts = acceleration.switch_all(fast, _Recorder('auto'))
    if not parts:
        raise UsageError('compare has nothing to do for our own Swin. Run: swin-backbone benchmark')
    names = {module: name or type(module).__name__ for name, module in fast.named_modules()}
    device = next(model.parameters()).device
    tasks = dict(inference=_infer, training=_train) if model.training else dict(inference=_infer)
    found = Comparison([])
    try:
        for task, work in tasks.items():
            steps = [_seeded(work, each, args, kwargs, device) for each in (plain, fast)]
            right, ours = (step() for step in steps)
            if task == 'inference':
                if not right:
                    raise UsageError(f'compare finds no tensor in what {names[fast]} returns')
                found.difference = _difference(ours, right)
            else:
                found.gradient_difference = _difference(_joined(ours), _joined(right))
            del right, ours
            rounds = [[_seconds(step, device) for step in steps] for _ in range(ROUNDS)]
            found.seconds[task] = Change(*map(median, zip(*rounds)))
            found.peak_bytes[task] = Change(*(peak_tensor_bytes(step, device) for step in steps))
        found.parts = [_outcome(names, *part) for part in parts]
    finally:
        _Recorder.notes.clear()
    return found


def _outcome(names: dict[nn.Module, str], module: nn.Module, role: str) -> Outcome:
    notes = _Recorder.notes
    # A layer that is fused whole does not call its parts.
    layers = [layer for layer in notes if module in layer.modules() and notes[layer][0]]
    path, cause = notes.get(module) or (
        notes[layers[0]] if layers else (None, 'the model did not call it')
    )
    return Outcome(names[module], role, path, cause)


class _Recorder(HostEngine):
    """Notes the path of each module that is called, and why it is not fused."""

    notes: dict[nn.Module, list[str | None]] = {}  # noqa: RUF012

    def enter(self, module: nn.Module) -> None:
        self.notes[module] = self.notes.pop(module, [None, None])  # the last is the one at work

    def report(self, module: nn.Module, cause: NotFusable, is_partly_fused: bool) -> None:
        self.notes[module][1] = cause.args[0]

    def run(self, x: Tensor, *steps: Step, recompute: bool = False) -> Tensor:
        self._note_path(x, steps[0])
        return super().run(x, *steps, recompute=recompute)

    def run_operator(self, x: Tensor, step: Operator) -> Tensor:
        self._note_path(x, step)
        return super().run_operator(x, step)

    def _note_path(self, x: Tensor, step: Step) -> None:
        case = selection.case_of(step, x, compute_dtype(x))
        next(reversed(self.notes.values()))[0] = selection.select(self.backend, case)


def _infer(model: nn.Module, args: Any, kwargs: Any) -> list[Tensor]:
    modes = {module: module.training for module in model.modules()}
    model.eval()
    with torch.no_grad():
        outputs = _floats(model(*args, **kwargs))
    for module, mode in modes.items():
        module.training = mode
    return outputs


def _train(model: nn.Module, args: Any, kwargs: Any) -> list[Tensor]:
    """The weights' gradients, for a loss that stands in for the user's."""
    with torch.enable_grad():
        outputs = [x for x in _floats(model(*args, **kwargs)) if x.requires_grad]
        if outputs:
            torch.stack([x.float().sin().mean() for x in outputs]).sum().backward()
    gradients = [weight.grad for weight in model.parameters() if weight.grad is not None]
    model.zero_grad()
    return gradients


def _seeded(work: Any, model: nn.Module, args: Any, kwargs: Any, device: torch.device) -> Any:
    """`work` as a function that makes the same random draws at each call, and uses up none."""

    def step() -> list[Tensor]:
        with torch.random.fork_rng([device] if device.type == 'cuda' else []):
            return work(model, args, kwargs)

    return step


def _floats(value: Any, depth: int = 3) -> list[Tensor]:
    """The floating-point tensors in a model's result: in containers, and in objects' attributes."""
    found = []
    for leaf in tree_leaves(value):
        if torch.is_tensor(leaf):
            if leaf.is_floating_point() and leaf.numel():
                found.append(leaf)
        elif depth and not callable(leaf):
            found += _floats(list(getattr(leaf, '__dict__', {}).values()), depth - 1)
    return found


def _joined(tensors: list[Tensor]) -> list[Tensor]:
    return [torch.cat([x.flatten().float() for x in tensors])] if tensors else []


def _difference(ours: list[Tensor], right: list[Tensor]) -> float:
    if [x.shape for x in ours] != [x.shape for x in right]:  # as when a score is near a threshold
        return float('inf')
    ratios = [0.0]
    for a, b in zip(ours, right):
        gap = torch.where(a == b, 0, a.float() - b.float()).abs().max()  # infinities may be equal
        ratios.append(float(gap / b.float().nan_to_num(0, 0, 0).abs().max().clamp(min=1e-30)))
    return float(torch.tensor(ratios).max())  # unlike Python's, it keeps a NaN


def _seconds(step: Callable[[], Any], device: torch.device) -> float:
    start = time.perf_counter()
    step()
    if device.type == 'cuda':
        torch.cuda.synchronize(device)
    return time.perf_counter() - start

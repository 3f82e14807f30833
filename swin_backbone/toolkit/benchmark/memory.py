"""What a model keeps for backward, and the most memory that a step takes."""

from __future__ import annotations

import multiprocessing
import re
from concurrent.futures import ProcessPoolExecutor
from itertools import chain
from pathlib import Path

import torch
from torch import Tensor, nn

from . import contenders
from .workloads import Case, Workload

STATUS = Path('/proc/self/status')


def saved_bytes(model: nn.Module, case: Case) -> int:
    """The bytes that autograd keeps, beside the model's own, when drop-path drops nothing."""
    kept: dict[int, torch.UntypedStorage] = {}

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


def gpu_peak_bytes(model: nn.Module, step: Workload, device: torch.device) -> int:
    """The model's weights and a step's peak, without the other models that share the GPU."""
    before = torch.cuda.memory_allocated(device)
    torch.cuda.reset_peak_memory_stats(device)
    step(model, 0)
    return torch.cuda.max_memory_allocated(device) - before + weight_bytes(model)


def weight_bytes(model: nn.Module) -> int:
    return sum(weight.nbytes for weight in model.parameters())


def resident_peaks(name: str, case: Case, rounds: int) -> list[int]:
    """How far inference and then training raise the resident memory of a new process, on Linux."""
    with ProcessPoolExecutor(1, multiprocessing.get_context('spawn')) as process:
        return process.submit(_peaks, name, case, rounds, torch.get_num_threads()).result()


def _peaks(name: str, case: Case, rounds: int, threads: int) -> list[int]:
    torch.set_num_threads(threads)
    model, peaks = contenders.build(name, case), []
    case.images(0)
    before = _status_bytes('VmRSS')  # with the weights and the image
    for step, is_training in ((case.infer, False), (case.train, True)):
        STATUS.with_name('clear_refs').write_text('5')  # forgets the peak so far
        model.train(is_training)
        for round_ in range(rounds if case.size_varies else 1):
            step(model, round_)
        peaks.append(_status_bytes('VmHWM') - before)
    return peaks


def _status_bytes(key: str) -> int:
    return 1024 * int(re.findall(rf'{key}:\s*(\d+)', STATUS.read_text())[0])

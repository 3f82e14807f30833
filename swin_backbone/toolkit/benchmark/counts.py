"""What a training step asks of a GPU and of its host, found without a GPU.

Launches and bytes are counted on tensors that have a shape and no data. The host's time is taken on
a CPU, with the model's depths and with layers so small that computing them takes next to no time.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from ...torch_internals import TorchDispatchMode, tree_leaves
from . import absent_gpu, contenders
from .contenders import Spec
from .measure import Entry, Result, time_rounds
from .workloads import Case

LAUNCHES, COPIES, MOVED, HOST = 'launches', 'copies from the host', 'bytes moved', 'host time'
_FREE = {'empty', 'empty_like', 'new_empty', 'empty_strided', 'new_empty_strided', '_unsafe_view'}
_OVERWRITE = {'copy_', '_foreach_copy_', 'fill_', 'zero_', 'zeros_like', 'new_zeros', 'ones_like'}
_GATHER = {'index', 'index_select'}


class Counter(TorchDispatchMode):
    """One launch for each operator. It reads each operand once, and writes each result once."""

    def __init__(self) -> None:
        super().__init__()
        self.launches = self.copies = self.bytes = 0

    def launch(self, *operands: Any) -> None:
        self.launches += 1
        self.bytes += sum(map(_bytes, {id(x): x for x in _tensors(operands)}.values()))

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        out, name = op(*args, **(kwargs or {})), op.overloadpacket.__name__
        results = _tensors(args[0] if out is None else out)
        if op.is_view or name in _FREE or not any(x.is_meta for x in results):
            return out
        self.copies += any(x.is_cpu and x.dim() for x in _tensors(args))
        if name in ('index_copy_', 'index_fill_'):  # only the rows that are named
            rows = args[0][: len(args[2])]
            args, results = args[2:], [rows]
        elif name in _GATHER:
            args = (results, args[1:])
        self.launch(args[name in _OVERWRITE :])
        self.bytes += sum(map(_bytes, results))
        return out


def run_counts(case: Case, spec: Spec, names: Sequence[str], repeats: int) -> list[Result]:
    """`case` is on the CPU, whose autocast stands for the GPU's."""
    names = ['ours, triton' if name == 'ours' else name for name in names]
    widths = dict(embed_dims=2, num_heads=(1,) * len(spec.shape['depths']))
    tiny = spec._replace(shape={**spec.shape, **widths}, window=2)
    entries = [Entry(name, case, lambda n=name: contenders.build(n, tiny)) for name in names]  # type: ignore[misc]
    # Every map is padded and shifted.
    small = replace(case, batch=1, height=20, width=20)
    with absent_gpu.gpu_paths(lambda *arguments: None):
        time_rounds(small, HOST, small.train, entries, repeats)

    for entry in entries:
        counter = entry.attempt(lambda n=entry.name: count(contenders.build(n, spec), case))  # type: ignore[misc]
        if counter:
            entry.result.counts = {LAUNCHES: counter.launches, COPIES: counter.copies}
            entry.result.mebibytes[MOVED] = counter.bytes / 2**20
        entry.result.name = entry.name.removesuffix(', triton')
    return [entry.result for entry in entries]


def count(model: nn.Module, case: Case) -> Counter:
    """The first step at the case's size, after one at another size."""
    model.to('meta').train()
    for height in (case.height + 32, case.height):
        image, counter = torch.empty(case.batch, 3, height, case.width, device='meta'), Counter()
        with absent_gpu.gpu_paths(counter.launch), absent_gpu.meta_as_cuda(), counter:
            with case.autocast():
                maps = model(image)
            torch.autograd.backward(maps, [torch.empty_like(x) for x in maps])
        model.zero_grad()
    return counter


def _tensors(value: Any) -> list[Tensor]:
    return [x for x in tree_leaves(value) if isinstance(x, Tensor)]


def _bytes(x: Tensor) -> int:
    """What is broadcast is read once."""
    return x.element_size() * math.prod(n for n, step in zip(x.shape, x.stride()) if step)

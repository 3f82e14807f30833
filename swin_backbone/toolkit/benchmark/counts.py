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
from .measure import Contest
from .workloads import Case

LAUNCHES, COPIES, MOVED, HOST = 'launches', 'copies from the host', 'bytes moved', 'host time'
_FREE = {'empty', 'empty_like', 'new_empty', 'empty_strided', 'new_empty_strided', '_unsafe_view'}
_FREE |= {'set_'}
_OVERWRITE = {'copy_', '_foreach_copy_', 'fill_', 'zero_', 'zeros_like', 'new_zeros', 'ones_like'}
_GATHER = {'index', 'index_select'}


class Counter(TorchDispatchMode):
    """Counts a launch for each operator, which reads each operand and writes each result once."""

    def __init__(self) -> None:
        super().__init__()
        self.launches = self.copies = self.bytes = 0

    def launch(self, *operands: object) -> None:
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


def run_counts(case: Case, names: Sequence[str], repeats: int) -> Contest:
    """Count and time each contender's step. The case is on the CPU, which stands for the GPU."""
    tiny = case.swin._replace(embed_dims=2, num_heads=(1, 1, 1, 1), window_size=2)
    small = replace(case, batch=1, height=20, width=20)  # every map is padded and shifted
    contest = Contest(replace(case, swin=tiny), names, _build)
    contest.case = small  # the results keep the real case's title
    with absent_gpu.gpu_paths(lambda *arguments: None):
        contest.time(HOST, small.train, repeats)
    for name in list(contest.models):
        with contest.turn_of(name) as result:
            counter = _count(_build(name, case), case)
            result.counts = {LAUNCHES: counter.launches, COPIES: counter.copies}
            result.mebibytes[MOVED] = counter.bytes / 2**20
    return contest


def _build(name: str, case: Case) -> nn.Module:
    case = replace(case, size_varies=True)  # or timm would refuse the other sizes
    return contenders.build('ours, triton' if name == 'ours' else name, case)


def _count(model: nn.Module, case: Case) -> Counter:
    """Count the first step at the case's size, after one at another size."""
    model.to('meta').train()
    for height in (case.height + 32, case.height):
        image, counter = torch.empty(case.batch, 3, height, case.width, device='meta'), Counter()
        with absent_gpu.gpu_paths(counter.launch), absent_gpu.meta_as_cuda(), counter:
            with case.autocast():
                maps = model(image)
            torch.autograd.backward(maps, [torch.empty_like(x) for x in maps])
        model.zero_grad()
    return counter


def _tensors(value: object) -> list[Tensor]:
    return [x for x in tree_leaves(value) if isinstance(x, Tensor)]


def _bytes(x: Tensor) -> int:
    """The bytes that reading `x` takes: what is broadcast is read once."""
    return x.element_size() * math.prod(n for n, step in zip(x.shape, x.stride()) if step)

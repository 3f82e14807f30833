"""`doctor --speed`: whether Swin-T's fast path is right on the user's device, and how fast."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import torch
from torch import Tensor, nn

from ... import __version__, log
from ..install.diagnosis import version
from . import contenders, measure, report
from .workloads import Architecture, Case

_BOUNDS = dict(maps=1e-4, gradients=1e-3)  # on the error, as a share of the largest value


def check(device: torch.device) -> tuple[str, bool]:
    """Return a block of Markdown, and whether the fast path agrees with the reference."""
    on_gpu, swin = device.type == 'cuda', Architecture(**contenders.MODELS['T'])
    shape, dtypes = (1, 512, 512), [torch.float32]
    if on_gpu:
        has_bf16 = torch.cuda.get_device_capability(device) >= (8, 0)
        shape, dtypes = (2, 800, 1344), [torch.bfloat16 if has_bf16 else torch.float16, *dtypes]
    versions = f'torch {torch.__version__}, Triton {version("triton") or "absent"}'
    lines = [f'swin-backbone {__version__}, {versions}, {report.hardware(device)}']
    is_right = True
    for dtype in dtypes:
        case = Case(*shape, device, dtype, swin=swin)
        lines += ['', f'Swin-T in {str(dtype).removeprefix("torch.")}']
        for agrees, finding in parity(replace(case, batch=2, height=150, width=200)):
            is_right &= agrees
            lines.append(f'- {"ok" if agrees else "FAULT"}: {finding}')
        names, repeats = ['ours, reference', 'ours'], 10 if on_gpu else 3
        contest = measure.run_backbones(case, names, repeats, peaks=False)
        contest.results['ours, reference'].name = 'reference'
        lines += ['', report.table(list(contest.results.values()))]
    return '\n'.join([*lines, '', *(f'- {message}' for message in log.said())]), is_right


def parity(case: Case) -> Iterator[tuple[bool, str]]:
    """For the maps and then the gradients: whether ours are near enough to fp64, and how near."""
    torch.manual_seed(0)
    model = contenders.build('ours', case).to(case.device)
    with torch.no_grad():  # a new model's zero biases and unit norms would hide mistakes
        for name, parameter in model.named_parameters():
            if parameter.dim() == 1 or 'bias_table' in name:
                parameter.add_(torch.randn_like(parameter), alpha=0.3)
    image = case.images(0)
    fast = _maps_and_gradients(model, image, case)
    model.backend = 'reference'  # type: ignore[assignment]
    plain = _maps_and_gradients(model, image, case)
    exact = _maps_and_gradients(model.double(), image.double(), case)
    for i, (kind, bound) in enumerate(_BOUNDS.items()):
        ours, reference = _error(fast[i], exact[i]), _error(plain[i], exact[i])
        finding = f"{kind} are within {ours:.1e} of fp64, and the reference's {reference:.1e}"
        # In 16 bits or TF32 the reference is itself beyond the bound, and sets the measure.
        yield ours <= max(bound, 3 * reference), finding


def _maps_and_gradients(model: nn.Module, image: Tensor, case: Case) -> list[list[Tensor]]:
    with case.autocast():  # which leaves fp64 alone
        maps = model(image)
    weights = [torch.arange(x.numel()).sin().view(x.shape).to(x) for x in maps]
    return [maps, list(torch.autograd.grad(maps, list(model.parameters()), weights))]


def _error(found: list[Tensor], right: list[Tensor]) -> float:
    errors = [(a - b).abs().max() / b.abs().max().clamp(min=0.1) for a, b in zip(found, right)]
    return torch.stack(errors).max().item()  # NaN if any is

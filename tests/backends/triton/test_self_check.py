"""The check before first use, and what happens when it fails."""

import importlib.util
import logging
import sys
from pathlib import Path

import pytest
import torch

from swin_backbone.backends import (
    Attention,
    BiasMlp,
    Branch,
    DeformableAttention,
    FocalLoss,
    Patches,
    selection,
)
from swin_backbone.backends.interface import Case, Sampling
from swin_backbone.backends.portable import patches
from swin_backbone.errors import UsageError
from swin_backbone.fusion import halves

from ...helpers import messages, require_triton, small, step

require_triton()
from swin_backbone.backends.triton import (  # noqa: E402
    attention,
    bias_mlp,
    branch,
    deformable_attention,
    focal_loss,
    launch,
    rows,
    self_check,
)

DEVICE = torch.device('cuda' if torch.cuda.is_available() else 'cpu')
ONE_TILE = Case(Attention, DEVICE, torch.float32, torch.float32, 32, 0, None, 2, (4, 4))
STRIPS = ONE_TILE._replace(width=16, heads=1, window=(3, 6))
TILED = STRIPS._replace(width=40)
VOLUME = STRIPS._replace(width=10, window=(2, 2, 3), table_size=(3, 3, 3))
MLP = Case(Branch, DEVICE, torch.float32, torch.float32, 32, 128, False)
BIAS_MLP = MLP._replace(kind=BiasMlp, width=40, inner=3, norm_is_after=None)
SAMPLING = Sampling(3, 6, 4, True, torch.float32, torch.float32)
DEFORMABLE = Case(DeformableAttention, DEVICE, torch.float32, torch.float32, 8, 0)
DEFORMABLE = DEFORMABLE._replace(variant=SAMPLING)
FOCAL = DEFORMABLE._replace(kind=FocalLoss, variant=True)
KERNELS = """tiles positions window_kernels tiled_kernels strip_kernel row_kernels bias_mlp_kernels
    deformable_kernels focal_kernel"""
# The released Swins: the heads of their first stage, which are 32 wide; the window; V2 or not.
RELEASED = [(heads, 7, False) for heads in (3, 4, 6)] + [(heads, 8, True) for heads in (3, 4, 6)]
# Each head is computed and compared alone. In larger windows, each takes the interpreter minutes.
RELEASED += [(1, 12, False), (1, 12, True), (1, 16, True), (1, 24, True)]


@pytest.fixture(autouse=True)
def as_on_an_a100(monkeypatch):
    """There, a small input would give every window a program of its own."""
    monkeypatch.setattr(launch, 'processors', lambda device: 108)
    monkeypatch.setitem(selection.FASTEST, DEVICE.type, 'triton')
    monkeypatch.setattr(selection.time, 'sleep', lambda seconds: None)
    checks = (self_check._attention, self_check._step, self_check._gelu, self_check._bias_mlp)
    checks += (self_check._deformable_attention, self_check._focal_loss)
    launchers = (attention.Programs, rows._launcher, bias_mlp._launcher)
    launchers += (deformable_attention._launcher, focal_loss._launcher)
    for cache in (*checks, *launchers):
        cache.cache_clear()
    yield
    for cache in launchers:
        cache.cache_clear()


@pytest.fixture
def spoil(tmp_path, monkeypatch):
    """Puts a copy of the kernels' source in their place, with one change."""

    def spoil(name, right, wrong):
        package = attention.__package__
        for module in KERNELS.split():
            source = Path(sys.modules[f'{package}.{module}'].__file__).read_text()
            assert module != name or right in source
            file = tmp_path / f'{module}.py'
            file.write_text(source.replace(right, wrong) if module == name else source)
            spec = importlib.util.spec_from_file_location(f'{package}.{module}', file)
            monkeypatch.setitem(sys.modules, spec.name, importlib.util.module_from_spec(spec))
            spec.loader.exec_module(sys.modules[spec.name])
        for module in ('positions', 'window_kernels', 'tiled_kernels', 'strip_kernel'):
            monkeypatch.setattr(attention, module, sys.modules[f'{package}.{module}'])
        monkeypatch.setattr(rows, 'kernels', sys.modules[f'{package}.row_kernels'])
        monkeypatch.setattr(bias_mlp, 'kernels', sys.modules[f'{package}.bias_mlp_kernels'])
        deformable_kernels = sys.modules[f'{package}.deformable_kernels']
        monkeypatch.setattr(deformable_attention, 'kernels', deformable_kernels)
        monkeypatch.setattr(focal_loss, 'focal_kernel', sys.modules[f'{package}.focal_kernel'])

    return spoil


@pytest.mark.parametrize(
    'case',
    [ONE_TILE, STRIPS, TILED, VOLUME, MLP, BIAS_MLP, DEFORMABLE, FOCAL],
    ids=['one tile', 'strips', 'tiled', 'volume', 'mlp', 'bias mlp', 'deformable', 'focal'],
)
def test_an_unchanged_copy_of_the_kernels_passes(case, spoil):
    spoil('tiles', 'import triton', 'import triton')
    assert selection.select('triton', case) == 'triton'


@pytest.mark.parametrize(
    'case, name, right, wrong',
    [
        (ONE_TILE, 'window_kernels', 'grad_bias += grad_logits', 'grad_bias = grad_logits'),
        (ONE_TILE, 'positions', 'window % columns == columns - 1', 'window >= 0'),
        (ONE_TILE, 'positions', 'window // columns % rows == rows - 1', 'window >= 0'),
        (ONE_TILE, 'positions', 'layer // layers', 'layer // layers * 0'),
        (VOLUME, 'positions', '% layers == layers - 1', '>= 0'),
        (VOLUME, 'positions', ' & (key < TOKENS)', ' & (key < TOKENS - 1)'),
        (ONE_TILE, 'window_kernels', 'so_far += tl.sum', 'so_far = tl.sum'),
        (ONE_TILE, 'window_kernels', '    padding += head * HEAD\n', ''),
        (
            ONE_TILE._replace(is_cosine=True),
            'window_kernels',
            'queries += along',
            'queries = along',
        ),
        (TILED, 'tiled_kernels', 'so_far + grad_logits', 'grad_logits'),
        (TILED, 'tiled_kernels', 'total * decay + ', 'total + '),
        (TILED, 'tiled_kernels', 'window // in_image', 'window // in_image * 0'),
        (MLP, 'row_kernels', 'grad_gain += grad_y', 'grad_gain = grad_y'),
        (STRIPS, 'strip_kernel', 'so_far + grad_logits', 'grad_logits'),
        (BIAS_MLP, 'bias_mlp_kernels', 'of_w2 += ', 'of_w2 = '),
        (MLP._replace(norm_is_after=True), 'row_kernels', 'of_y += values', 'of_y = values'),
        (MLP, 'row_kernels', 'total += values', 'total = values'),
        (MLP, 'row_kernels', 'total += grad_x', 'total = grad_x'),
        (DEFORMABLE, 'deformable_kernels', 'left + 1 < width', 'left + 2 < width'),
        (DEFORMABLE, 'deformable_kernels', 'expected += ', 'expected = '),
        (DEFORMABLE, 'deformable_kernels', 'step_y * part_y', 'step_y * part_x'),
        (DEFORMABLE, 'deformable_kernels', 'grad_value += (image', 'grad_value += 0 * (image'),
        (FOCAL, 'focal_kernel', 'at * grad_step', 'at * 0'),
        (FOCAL, 'focal_kernel', 'alpha, 1 - alpha', 'alpha, alpha'),
    ],
    ids=lambda value: value if isinstance(value, str) else '',
)
def test_a_broken_kernel_fails_the_check(case, name, right, wrong, spoil):
    spoil(name, right, wrong)
    with pytest.raises(ArithmeticError, match='off the reference'):
        self_check.check(case)


@pytest.mark.parametrize('dtype', [torch.bfloat16, torch.float16, torch.float32], ids=str)
@pytest.mark.parametrize(
    'heads, window, is_v2',
    [pytest.param(*swin, marks=() if swin[0] == 3 else pytest.mark.slow) for swin in RELEASED],
)
def test_every_released_swin_passes_with_room(heads, window, is_v2, dtype, monkeypatch):
    monkeypatch.setitem(self_check._TOLERANCE, dtype, self_check._TOLERANCE[dtype] / 2)
    self_check._attention(DEVICE, dtype, False, (window, window), None, heads, 32, is_v2)


@pytest.mark.parametrize('factor', [0, 0.5, -1])
def test_a_wrong_gradient_of_the_temperature_fails_in_bf16(factor, monkeypatch):
    backward = attention.backward

    def spoiled(*arguments):
        grad, grads = backward(*arguments)
        return grad, grads._replace(temperature=grads.temperature * factor)

    monkeypatch.setattr(attention, 'backward', spoiled)
    with pytest.raises(ArithmeticError, match='off the reference'):
        self_check._attention(DEVICE, torch.bfloat16, False, (4, 4), None, 3, 32, True)


def test_the_check_leaves_no_trace():
    model = small(depths=(1,), num_heads=(2,), out_indices=(0,), window_size=3).to(DEVICE).eval()
    before = torch.get_rng_state()
    with torch.inference_mode():
        model(torch.ones(1, 3, 8, 8, device=DEVICE))
    assert self_check._attention.cache_info().currsize == 1
    assert torch.equal(torch.get_rng_state(), before)


@pytest.mark.parametrize('version', [1, 2])
@pytest.mark.parametrize(
    'weights, autocast, options',
    [
        (torch.float32, torch.bfloat16, {}),
        (torch.float32, torch.bfloat16, dict(patch_norm=False, with_cp=True, window_size=9)),
        (torch.bfloat16, None, {}),
    ],
    ids=str,
)
def test_the_check_launches_all_that_the_model_will(
    version, weights, autocast, options, monkeypatch
):
    """Each kernel is compiled for its constants and its tensors' dtypes. Here none is run."""
    checked, launched = set(), set()

    def note(launcher, programs, tensors, *numbers):
        binary = launcher.kernel, str(launcher.constants), *(tensor.dtype for tensor in tensors)
        (checked if forced.shares else launched).add(binary)

    def as_on_cuda(norm, x, dtype):
        return norm.weight.dtype if norm is not None and norm.is_after else dtype

    forced = launch._forced
    monkeypatch.setattr(launch.Launcher, '__call__', note)
    monkeypatch.setattr(self_check, '_compare', lambda *_: None)
    for module in (branch, halves, patches, self_check):
        monkeypatch.setattr(module, 'normed_dtype', as_on_cuda)
    shape = dict(depths=(2, 2), num_heads=(1, 2), out_indices=(0, 1), drop_path_rate=0.5)
    model = small(**shape, **options, version=version).to(DEVICE, weights)
    step(model, torch.randn(2, 3, 20, 24).to(DEVICE, weights), autocast=autocast)
    assert len({kernel for kernel, *_ in launched}) >= 7  # four for rows, and three for attention
    assert launched <= checked


@pytest.mark.parametrize('kind', [Branch, Patches])
@pytest.mark.parametrize('is_after', [False, True], ids=['v1', 'v2'])
@pytest.mark.parametrize('input_dtype', [torch.float32, torch.float16], ids=str)
def test_sound_kernels_pass_under_autocast(kind, is_after, input_dtype):
    case = Case(kind, DEVICE, torch.float16, input_dtype, 96, 192, is_after)
    assert selection.select('triton', case) == 'triton'


@pytest.mark.parametrize('requested', ['auto', 'triton'])
def test_an_illegal_address_stops_and_says_how_to_run_again(requested, monkeypatch, log):
    faults = []

    def check(case):
        faults.append(RuntimeError('CUDA error: an illegal memory access was encountered\nHints'))
        raise faults[0]

    def synchronize(device):  # CUDA repeats such a fault at every later call
        if faults:
            raise faults[0]

    monkeypatch.setattr(self_check, 'check', check)
    monkeypatch.setattr(torch.cuda, 'synchronize', synchronize)
    case = MLP._replace(device=torch.device('cuda', 0))
    with pytest.raises(UsageError, match=r"cuda:0 unusable.*illegal memory.*backend='portable'"):
        selection.select(requested, case)
    assert len(faults) == 1 and not log
    with pytest.raises(RuntimeError, match='^CUDA error'):  # one from before is not put down to us
        selection.select(requested, case)


def failing(monkeypatch, times):
    faults = [RuntimeError('Failed to find C compiler')] * times

    def check(case):
        if faults:
            raise faults.pop()

    monkeypatch.setattr(self_check, 'check', check)


def test_a_fault_costs_one_warning_or_raises_if_the_kernels_were_asked_for(monkeypatch, log):
    failing(monkeypatch, times=99)
    assert [selection.select('auto', case) for case in (ONE_TILE, TILED, MLP)] == ['portable'] * 3
    (warning,) = log
    assert warning.levelno == logging.WARNING and 'C compiler' in warning.getMessage()
    with pytest.raises(UsageError, match='C compiler'):
        selection.select('triton', MLP)


def test_a_passing_fault_is_tried_again(monkeypatch):
    failing(monkeypatch, times=1)
    assert selection.select('auto', MLP) == 'triton'


def test_another_ranks_fall_back_is_an_error_that_names_it(monkeypatch, log):
    monkeypatch.setenv('RANK', '3')
    failing(monkeypatch, times=2)
    assert selection.select('auto', MLP) == 'portable'
    assert log[0].levelno == logging.ERROR and 'of rank 3' in messages(log)


@pytest.mark.parametrize(
    'change, reason',
    [
        (dict(window=(25, 25)), 'windows up to 24'),
        (dict(window=(11, 11, 11)), '1024 tokens'),
        (dict(window=(2, 2, 2, 2)), 'three axes'),
        (dict(width=258), 'up to 128 wide'),
        (dict(dtype=torch.float64), 'float64'),
    ],
)
def test_what_the_kernels_do_not_cover_takes_the_portable_path(change, reason, log):
    case = ONE_TILE._replace(**change)
    assert selection.select('auto', case) == 'portable' and reason in messages(log)
    with pytest.raises(UsageError, match=reason):
        selection.select('triton', case)

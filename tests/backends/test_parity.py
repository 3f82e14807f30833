"""One suite for every back end: each kind of step against the reference in fp64."""

import pytest
import torch
from hypothesis import HealthCheck, given, settings

from swin_backbone.backends import Windows
from swin_backbone.backends.geometry import volume

from ..helpers import assert_steps_close, penalty_step, small, step
from ..model.test_wrapping import wrap
from . import samples

DTYPES = pytest.mark.parametrize('dtype', samples.TOLERANCES, ids=str)
TWO_STAGES = dict(depths=(2, 2), num_heads=(2, 4), out_indices=(0, 1), window_size=4)
SHIFTED = Windows((6, 9), (4, 4), (2, 2))
slow = pytest.mark.slow


def square(height, width, window, shift, **rules):
    return Windows((height, width), (window, window), (shift, shift), **rules)


@DTYPES
@pytest.mark.parametrize('cosine', [False, True], ids=['v1', 'v2'])
@pytest.mark.parametrize(
    'batch, windows, heads, head',
    [
        (2, square(9, 16, 7, 3), 2, 32),
        (1, square(7, 14, 7, 0), 3, 16),
        (1, square(1, 1, 7, 3), 1, 24),
        (1, square(9, 8, 8, 4), 1, 64),
        (2, square(3, 5, 2, 1), 2, 20),
        (1, square(2, 3, 1, 0), 1, 16),
        (1, square(13, 10, 12, 6), 1, 48),
        (2, square(2, 9, 7, 3, shifts_first=True), 1, 16),
        (1, Windows((3, 11), (3, 5), (0, 2), masked=-2.0), 2, 16),
        (1, square(6, 7, 5, 2, masked=-torch.inf), 1, 16),
        (1, square(6, 7, 9, 4, masked=-torch.inf), 1, 30),  # some tiles of keys are masked whole
        (1, Windows((3, 7), (3, 4), (0, 2), table_size=(5, 5)), 2, 122),
        (1, square(5, 8, 7, 3), 1, 128),
        (2, Windows((3, 5, 4), (2, 3, 3), (1, 1, 2)), 2, 8),
        (1, Windows((2, 5, 3), (2, 4, 3), (0, 2, 0), table_size=(4, 4, 4)), 1, 10),
        pytest.param(
            1, Windows((8, 7, 6), (7, 7, 6), (3, 0, 0), table_size=(7,) * 3), 1, 16, marks=slow
        ),
        pytest.param(1, Windows((9, 7, 5), (8, 7, 7), (4, 0, 3)), 1, 32, marks=slow),
        pytest.param(1, square(17, 5, 16, 8), 2, 32, marks=slow),
        pytest.param(1, square(20, 9, 24, 12), 1, 32, marks=slow),
    ],
    ids=lambda value: str(tuple(value)) if isinstance(value, tuple) else None,
)
def test_attention(backend, batch, windows, heads, head, cosine, dtype):
    if backend.is_interpreted and dtype == torch.float32 and volume(windows.size) > 144:
        pytest.skip('thousands of tiles take the interpreter minutes')
    has_bias = windows.size != (8, 8)
    backend.check(*samples.attention(batch, windows, heads, head, cosine, has_bias), dtype)


@pytest.mark.parametrize(
    'windows', [square(7, 9, 4, 2), square(7, 9, 6, 2), Windows((3, 2, 4), (2, 2, 3), (1, 0, 1))]
)
def test_attention_on_windows_that_are_cut_already(backend, windows):
    backend.check(*samples.attention(2, windows, 2, 16, is_cut=True))


def test_the_mask_is_minus_100_and_not_minus_infinity(backend):
    qkv, attention = samples.attention(1, square(4, 4, 4, 2), 1, 16)
    backend.check(qkv, attention._replace(table=attention.table * 80))  # it reaches across the mask


@DTYPES
@pytest.mark.parametrize('v2', [False, True], ids=['v1', 'v2'])
@pytest.mark.parametrize('hidden', [None, 72], ids=['attention', 'mlp'])
@pytest.mark.parametrize('kept', [None, [1, 0, 1], [0, 0, 0]], ids=str)
def test_a_branch(backend, kept, hidden, v2, dtype):
    backend.check(*samples.branch(3, SHIFTED, 2, 16, v2, hidden=hidden, kept=kept), dtype)


@pytest.mark.parametrize('hidden', [None, 72], ids=['attention', 'mlp'])
def test_a_branch_on_a_volume(backend, hidden):
    windows = Windows((3, 4, 2), (2, 3, 2), (1, 1, 0), table_size=(2, 3, 3))
    backend.check(*samples.branch(3, windows, 2, 16, hidden=hidden, kept=[1, 0, 1]))


@pytest.mark.parametrize('options', [{}, dict(frozen=True), dict(recompute=True)], ids=str)
@pytest.mark.parametrize('v2', [False, True], ids=['v1', 'v2'])
@pytest.mark.parametrize('hidden', [None, 300], ids=['attention', 'mlp'])
def test_a_wide_branch_which_saves_more(backend, hidden, v2, options):
    windows = Windows((3, 5), (2, 3), (1, 1))
    backend.check(*samples.branch(1, windows, 5, 56, v2, has_bias=v2, hidden=hidden), **options)


@DTYPES
@pytest.mark.parametrize(
    'arguments',
    [
        ((2, 13, 22, 3), (4, 4), 24, True, False, True),
        ((1, 8, 9, 1), (2, 3), 17, None, False, True),
        ((2, 5, 7, 12), (2, 2), 24, False),
        ((1, 6, 3, 20), (2, 2), 40, True, True),
    ],
    ids=['stem', 'bare stem', 'merge', "the authors' V2 merge"],
)
def test_patches(backend, arguments, dtype):
    backend.check(*samples.patches(*arguments), dtype)


@DTYPES
def test_an_output_norm(backend, dtype):
    backend.check(*samples.output_norm((2, 5, 7, 40)), dtype)


def test_random_steps(backend):
    small_ones = dict(sides=7, windows=5) if backend.is_interpreted else {}

    @settings(
        max_examples=15 if backend.name == 'triton' else 150,
        derandomize=True,
        deadline=None,
        suppress_health_check=list(HealthCheck),
    )
    @given(samples.any_sample(**small_ones))
    def check(sample):
        torch.manual_seed(0)
        backend.check(*sample[0](*sample[1:]))

    check()


@pytest.mark.parametrize('hidden', [None, 72], ids=['attention', 'mlp'])
def test_the_same_bits_twice(backend, hidden):
    sample = samples.branch(2, SHIFTED, 2, 16, hidden=hidden)
    first, second = (
        samples.results(samples.on(backend.name), *sample, device=backend.device) for _ in 'ab'
    )
    assert all(map(torch.equal, first, second))


@pytest.mark.parametrize('value', [torch.nan, torch.inf])
@pytest.mark.parametrize('v2', [False, True], ids=['v1', 'v2'])
@pytest.mark.parametrize('where', ['input', 'first', 'table'])
def test_what_is_not_finite_stays_visible(backend, where, v2, value):
    for hidden in (None, 72)[: 1 if where == 'table' else 2]:
        x, branch = samples.branch(1, SHIFTED, 2, 16, v2, hidden=hidden)
        spoilt = dict(input=x, first=branch.first.bias, table=hidden or branch.attention.table)
        spoilt[where].view(-1)[5] = value
        out, grad_x, *_ = samples.results(
            samples.on(backend.name), x, branch, device=backend.device
        )
        assert not out.isfinite().all() and not grad_x.isfinite().all()


def pair(backend, change=lambda model: model, **options):
    """The same model on the back end and on the reference, and images for them."""
    names, options = (backend.name, 'reference'), dict(TWO_STAGES, drop_path_rate=0.4, **options)
    models = [change(small(**options, backend=name)).to(backend.device) for name in names]
    return models, torch.randn(2, 3, 21, 30).to(backend.device)


@pytest.fixture(autouse=True)
def exact_convolutions(monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, 'allow_tf32', False)


@pytest.mark.parametrize(
    'options',
    [dict(), dict(version=2), dict(with_cp=True, qkv_bias=False, frozen_stages=1, embed_dims=48)],
    ids=str,
)
def test_the_whole_backbone(backend, options):
    models, image = pair(backend, **options)
    assert_steps_close(*(step(model, image) for model in models))


@pytest.mark.parametrize('version', [1, 2])
def test_the_whole_backbone_under_autocast(backend, version):
    models, image = pair(backend, version=version)
    dtype, slack = (torch.float16, 1) if backend.name == 'triton' else (torch.bfloat16, 5)
    ours, right = (step(model, image, autocast=dtype) for model in models)
    assert [x.dtype for x in ours[0]] == [x.dtype for x in right[0]]
    if backend.name == 'triton':  # its bias MLP stays in fp32, where fp16 would tip some ReLUs
        exact = step(models[1], image)[1]
        right[1].update({name: exact[name] for name in exact if 'cpb_mlp' in name})
    assert_steps_close(ours, right, 0.02 * slack, 0.08 * slack)


def test_second_derivatives(backend):
    models, image = pair(backend)
    assert_steps_close(*(penalty_step(model, image) for model in models))


def test_lora(backend):
    models, image = pair(backend, lambda model: wrap(model, 'qkv'))
    models[0].load_state_dict(models[1].state_dict())
    assert_steps_close(*(step(model, image) for model in models))


def test_results_can_be_changed_in_place(backend):
    models, image = pair(backend)
    for model in models:
        for part in (model.patch_embed, model.stages[0].blocks[1], model.stages[0].downsample):
            part.register_forward_hook(lambda module, inputs, out: out.mul_(2))
    assert_steps_close(*(step(model, image) for model in models))

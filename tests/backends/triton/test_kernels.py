"""The real Triton kernels against the reference: on a GPU, or else in Triton's interpreter."""

import logging

import pytest
import torch

from swin_backbone import ops
from swin_backbone.errors import UsageError
from swin_backbone.ops import choice, reference

from ..backbone.test_wrapping import wrap
from ..helpers import (
    assert_steps_close,
    messages,
    penalty_step,
    randomise,
    relative_error,
    small,
    step,
)

pytest.importorskip('triton', minversion='3.0')
from swin_backbone.ops.triton import attention as launchers  # noqa: E402
from swin_backbone.ops.triton import self_check  # noqa: E402

DEVICE = 'cuda' if torch.cuda.is_available() else 'cpu'
TOLERANCE = {torch.float32: 1e-4, torch.float16: 1e-2, torch.bfloat16: 5e-2}
TWO_STAGES = dict(depths=(2, 2), num_heads=(2, 4), out_indices=(0, 1), drop_path_rate=0.4)
slow = pytest.mark.slow


def attend(function, tensors, grad, window, shift, dtype, device):
    qkv, *rest = (None if x is None else x.to(device) for x in tensors)
    exact = torch.promote_types(dtype, torch.float32)
    leaves = [qkv.to(dtype).clone().requires_grad_()]
    leaves += [None if x is None else x.to(exact).clone().requires_grad_() for x in rest]
    out = function(leaves[0], ops.Attention(*leaves[1:], 0.2, window, shift))
    return [out, *torch.autograd.grad(out, [x for x in leaves if x is not None], grad.to(out))]


def attention_inputs(size, window, heads, head, cosine, dtype, has_bias=True):
    qkv, grad = torch.randn(*size, 3 * heads * head), torch.randn(*size, heads * head)
    padding = torch.randn(3 * heads * head).to(dtype) if has_bias else None
    temperature = torch.rand(heads) * 10 + 1 if cosine else None
    return [
        qkv.to(dtype),
        padding,
        torch.randn((2 * window - 1) ** 2, heads),
        temperature,
    ], grad.to(dtype)


def kernel(qkv, attention):
    return ops.map_attention(qkv, attention, 'triton')


@pytest.mark.parametrize(
    'dtype',
    [torch.float32, torch.float16, pytest.param(torch.bfloat16, marks=pytest.mark.gpu)],
    ids=str,
)
@pytest.mark.parametrize('cosine', [False, True], ids=['v1', 'v2'])
@pytest.mark.parametrize(
    'size, window, shift, heads, head',
    [
        ((2, 9, 16), 7, 3, 2, 32),
        ((1, 7, 14), 7, 0, 3, 16),
        ((1, 1, 1), 7, 3, 1, 24),
        ((1, 9, 8), 8, 4, 1, 64),
        ((2, 3, 5), 2, 1, 2, 20),
        ((1, 2, 3), 1, 0, 1, 16),
        ((1, 13, 10), 12, 6, 1, 48),
        pytest.param((1, 17, 5), 16, 8, 2, 32, marks=slow),
        pytest.param((1, 20, 9), 24, 12, 1, 32, marks=slow),
    ],
    ids=str,
)
def test_attention_and_every_gradient(size, window, shift, heads, head, cosine, dtype):
    tensors, grad = attention_inputs(size, window, heads, head, cosine, dtype, has_bias=window != 8)
    right = attend(reference.map_attention, tensors, grad, window, shift, torch.float64, 'cpu')
    ours = attend(kernel, tensors, grad, window, shift, dtype, DEVICE)
    errors = [relative_error(a, b) for a, b in zip(ours, right)]
    assert all(error <= TOLERANCE[dtype] for error in errors), errors


def test_the_mask_is_minus_100_and_not_minus_infinity():
    tensors, grad = attention_inputs((1, 4, 4), 4, 1, 16, False, torch.float32)
    tensors[2] = tensors[2] * 80  # a bias that reaches across the mask
    right = attend(reference.map_attention, tensors, grad, 4, 2, torch.float64, 'cpu')
    ours = attend(kernel, tensors, grad, 4, 2, torch.float32, DEVICE)
    assert all(relative_error(a, b) < 1e-4 for a, b in zip(ours, right))


@pytest.mark.parametrize('processors', [1, 132])
def test_any_division_of_windows_among_programs_gives_the_same_bits_twice(processors, monkeypatch):
    monkeypatch.setattr(launchers, 'processors', lambda _: processors)
    tensors, grad = attention_inputs((1, 10, 19), 4, 2, 16, True, torch.float32)
    right = attend(reference.map_attention, tensors, grad, 4, 2, torch.float64, 'cpu')
    first, second = (attend(kernel, tensors, grad, 4, 2, torch.float32, DEVICE) for _ in range(2))
    assert all(map(torch.equal, first, second))
    assert all(relative_error(a, b) < 1e-4 for a, b in zip(first, right))


@pytest.mark.parametrize(
    'options',
    [dict(), dict(version=2), dict(with_cp=True, qkv_bias=False, frozen_stages=1, embed_dims=48)],
    ids=str,
)
def test_the_whole_backbone(options, monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, 'allow_tf32', False)
    options, image = (
        dict(TWO_STAGES, window_size=4, **options),
        torch.randn(2, 3, 21, 30).to(DEVICE),
    )
    assert_steps_close(
        *(step(small(**options, backend=b).to(DEVICE), image) for b in ('triton', 'reference'))
    )


@pytest.mark.parametrize('version', [1, 2])
def test_the_whole_backbone_under_autocast(version):
    options, image = (
        dict(TWO_STAGES, window_size=4, version=version),
        torch.randn(2, 3, 21, 30).to(DEVICE),
    )
    ours, right = (
        step(small(**options, backend=backend).to(DEVICE), image, autocast=torch.float16)
        for backend in ('triton', 'reference')
    )
    assert [x.dtype for x in ours[0]] == [x.dtype for x in right[0]]
    assert_steps_close(ours, right, 0.02, 0.08)


def test_second_derivatives(monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, 'allow_tf32', False)
    models = (small(**TWO_STAGES, window_size=4, backend=b) for b in ('triton', 'reference'))
    image = torch.randn(2, 3, 21, 30).to(DEVICE)
    assert_steps_close(*(penalty_step(model.to(DEVICE), image) for model in models))


def test_lora_keeps_the_kernel(monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, 'allow_tf32', False)
    models = [
        randomise(wrap(small(**TWO_STAGES, window_size=4, backend=backend), 'qkv')).to(DEVICE)
        for backend in ('triton', 'reference')
    ]
    image, launches = torch.randn(1, 3, 21, 30).to(DEVICE), []
    assert_steps_close(*(step(model, image) for model in models))
    real = launchers.launch
    monkeypatch.setattr(launchers, 'launch', lambda *a, **k: (launches.append(1), real(*a, **k)))
    models[0](image)
    assert len(launches) == 4


def clear_checks():
    for check in (self_check._attention, self_check._norm, self_check._gelu):
        check.cache_clear()


def test_the_first_use_check_leaves_no_trace():
    clear_checks()
    model, image = (
        small(**TWO_STAGES, window_size=3, backend='triton').to(DEVICE).eval(),
        torch.ones(1, 3, 8, 8),
    )
    before = torch.get_rng_state()
    with torch.inference_mode():
        model(image.to(DEVICE))
    assert self_check._attention.cache_info().currsize == 1
    assert torch.equal(torch.get_rng_state(), before)


@pytest.fixture(params=['wrong', 'nan', 'no compiler'])
def broken_kernel(request, monkeypatch):
    def backward(*arguments):
        if request.param == 'no compiler':
            raise RuntimeError('Failed to find C compiler')
        grad_qkv, grad_padding, grad_table, *rest = launchers.attention_backward(*arguments)
        return (
            grad_qkv,
            grad_padding,
            grad_table * (1.1 if request.param == 'wrong' else torch.nan),
            *rest,
        )

    clear_checks()
    monkeypatch.setattr(self_check, 'attention_backward', backward)
    return 'C compiler' if request.param == 'no compiler' else 'off the reference'


def test_a_broken_kernel_costs_one_warning(broken_kernel, log, monkeypatch):
    real = choice._triton_fault  # 'auto' tries the kernels only on a GPU
    monkeypatch.setattr(choice, '_triton_fault', lambda _, *rest: real(torch.device(DEVICE), *rest))
    stages = (ops.StageShape(32, 2, 3, False),)
    paths = [choice._decide('auto', torch.device('cuda'), torch.float32, stages) for _ in range(3)]
    assert paths == ['portable'] * 3
    (warning,) = [record for record in log if record.levelno == logging.WARNING]
    assert broken_kernel in warning.getMessage()
    assert messages(log).count('runs the portable path') == 1


def test_a_broken_kernel_raises_if_it_was_asked_for(broken_kernel):
    model = small(**TWO_STAGES, window_size=3, backend='triton').to(DEVICE)
    with pytest.raises(UsageError, match=broken_kernel):
        model(torch.randn(1, 3, 8, 8, device=DEVICE))


@pytest.mark.parametrize(
    'shape, dtype, reason',
    [
        ((32, 1, 25), torch.float32, 'windows up to 24'),
        ((32, 4, 7), torch.float32, '16 to 64'),
        ((128, 1, 7), torch.float32, '16 to 64'),
        ((32, 1, 7), torch.float64, 'float64'),
    ],
)
def test_what_the_kernels_do_not_cover_takes_the_portable_path(shape, dtype, reason, log):
    case = (torch.device('cuda'), dtype, (ops.StageShape(*shape, False),))
    assert choice._decide('auto', *case) == 'portable' and reason in messages(log)
    with pytest.raises(UsageError, match=reason):
        choice._decide('triton', *case)

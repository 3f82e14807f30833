"""What only a real GPU can show."""

import pytest
import torch

from swin_backbone import SwinBackbone, backends
from swin_backbone.backends import Windows
from swin_backbone.backends.steps import tensors_of, with_tensors

from ...helpers import assert_steps_close, messages, small, step, stock
from .. import operators, samples

pytestmark = pytest.mark.gpu


@pytest.fixture(autouse=True)
def exact_convolutions(monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, 'allow_tf32', False)


@pytest.mark.parametrize('backend', ['auto', 'portable'])
@pytest.mark.parametrize(
    'autocast, outputs, gradients',
    [(None, 1e-4, 1e-3), (torch.float16, 0.02, 0.05), (torch.bfloat16, 0.1, 0.3)],
)
@pytest.mark.parametrize('window', [7, 12])
def test_swin_t_follows_stock(window, autocast, outputs, gradients, backend, log):
    theirs, ours = (
        stock(window_size=window).cuda(),
        SwinBackbone(window_size=window, backend=backend).cuda(),
    )
    ours.load_state_dict(theirs.state_dict())
    image = torch.randn(2, 3, 333, 501, device='cuda')
    results = [step(model, image, autocast=autocast) for model in (ours, theirs)]
    assert_steps_close(*results, outputs, gradients)
    assert f'runs the {backend.replace("auto", "triton")} path' in messages(log)


@pytest.mark.parametrize('name', ['triton', 'portable'])
def test_more_than_65535_windows(name):
    sample = samples.attention(3, Windows((301, 301), (2, 2), (1, 1)), 1, 16)
    samples.assert_like_reference(name, *sample, device='cuda')


def test_a_step_repeats_bit_for_bit(monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, 'deterministic', True)
    model, image = small(backend='triton').cuda(), torch.randn(2, 3, 400, 600, device='cuda')
    first, second = (step(model, image, autocast=torch.bfloat16)[1] for _ in range(2))
    assert all(torch.equal(first[name], second[name]) for name in first)


@pytest.mark.parametrize('name', ['triton', 'portable'])
def test_a_step_at_a_new_size_does_not_wait_for_the_gpu(name):
    model, image = small(backend=name).cuda(), torch.randn(2, 3, 100, 100, device='cuda')
    model(image)
    torch.cuda.set_sync_debug_mode('error')
    try:
        model(image[..., :77])[3].sum().backward()
    finally:
        torch.cuda.set_sync_debug_mode('default')
    assert model.patch_embed.projection.weight.grad is not None


@pytest.mark.parametrize('is_attention', [True, False], ids=['deformable attention', 'focal loss'])
def test_an_operator_does_not_wait_for_the_gpu(is_attention):
    x, operator = operators.focal_loss(300, 7, 2.0, True)
    if is_attention:
        x, operator = operators.deformable_attention(2, 70, 8, 32, [(9, 7), (5, 4)], 4, 2, True)
    x = x.float().cuda().requires_grad_()
    tensors = (t.float() if t.is_floating_point() else t for t in tensors_of(operator, []))
    operator = with_tensors(operator, (t.cuda() for t in tensors))
    backends.run_operator('triton', x, operator)  # the self-check waits, once
    torch.cuda.set_sync_debug_mode('error')
    try:
        backends.run_operator('triton', x, operator).sum().backward()
    finally:
        torch.cuda.set_sync_debug_mode('default')
    assert x.grad.any()


def test_torch_compile_keeps_the_kernel():
    model, image = (
        small(backend='triton', drop_path_rate=0.0).cuda(),
        torch.randn(2, 3, 100, 140, device='cuda'),
    )
    expected = step(model, image)
    model.compile(fullgraph=True)
    assert_steps_close(step(model, image), expected)

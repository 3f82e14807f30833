"""Whatever torch can pass as an input, a weight or a gradient gives the reference's result."""

import pytest
import torch
from torch.autograd import forward_ad

from swin_backbone import accelerate
from swin_backbone.backends import Windows
from swin_backbone.backends.steps import tensors_of, with_tensors

from ..helpers import assert_maps_close, small
from ..hosts.models import build
from . import samples

WINDOWS = Windows((3, 5), (2, 2), (1, 1))
SAMPLES = dict(
    attention=lambda: samples.attention(1, WINDOWS, 1, 16, cosine=True),
    branch=lambda: samples.branch(1, WINDOWS, 1, 16),
    mlp=lambda: samples.branch(1, WINDOWS, 1, 16, v2=True, hidden=24),
    stem=lambda: samples.patches((1, 5, 6, 3), (2, 2), 16, True, is_image=True),
    output_norm=lambda: samples.output_norm((1, 3, 5, 16)),
)


def negated_view(x):
    """The same values, over memory that holds their negatives."""
    view = torch._neg_view(-x)
    assert view.is_neg() and torch.equal(view, x)
    return view


@pytest.mark.parametrize('kind', SAMPLES)
def test_negated_views_as_input_weights_and_gradient(backend, kind):
    def on_views(x, step):
        views = map(negated_view, tensors_of(step, []))
        out = plain(negated_view(x), with_tensors(step, views))
        out.register_hook(negated_view)
        return out

    sample, plain = SAMPLES[kind](), samples.on(backend.name)
    ours, right = (samples.results(f, *sample, device=backend.device) for f in (on_views, plain))
    assert_maps_close(ours, right, 1e-5)


@pytest.mark.parametrize('kind', SAMPLES)
def test_zeros_without_memory_as_input(backend, kind):
    x, step = SAMPLES[kind]()
    step = with_tensors(step, (tensor.to(backend.device) for tensor in tensors_of(step, [])))
    zeros = torch._efficientzerotensor(x.shape, device=backend.device)
    run = samples.on(backend.name)
    assert_maps_close([run(zeros, step)], [run(torch.zeros_like(x).to(backend.device), step)], 1e-5)


class Subclass(torch.Tensor):
    pass


def slope(out, x, grad, **options):
    return torch.autograd.grad(out, x, grad, retain_graph=True, **options)[0]


def penalty_on_l1(out, x):
    """The second derivative of |x| is a tensor of zeros without memory."""
    loss = torch.nn.functional.l1_loss(out, torch.zeros_like(out), reduction='sum')
    return torch.autograd.grad(slope(loss, x, None, create_graph=True).square().sum(), x)[0]


def dual_gradient(out, x):
    with forward_ad.dual_level():
        grad = forward_ad.make_dual(torch.ones_like(out), torch.randn_like(out))
        return torch.stack(forward_ad.unpack_dual(slope(out, x, grad)))


def sparse_gradient(out, x):
    index = torch.zeros_like(out[:, :1], dtype=torch.long)
    return slope(out.gather(1, index, sparse_grad=True).sum(), x, None)


def three(out):
    return torch.randn(3, *out.shape, device=out.device)


USES = dict(
    penalty_on_l1=penalty_on_l1,
    batched=lambda out, x: slope(out, x, three(out), is_grads_batched=True),
    vmap=lambda out, x: torch.vmap(lambda grad: slope(out, x, grad))(three(out)),
    dual=dual_gradient,
    subclass=lambda out, x: slope(out, x, torch.randn_like(out).as_subclass(Subclass)),
    expanded=lambda out, x: slope(out.sum(), x, None),
)


def outcome(model, use, device='cpu'):
    torch.manual_seed(0)
    x = torch.randn(2, 3, 12, 20, device=device, requires_grad=True)
    return [use(model(x)[-1], x)]


def tiny(backend, **options):
    shape = dict(embed_dims=16, depths=(2, 1), num_heads=(1, 2), out_indices=(1,), window_size=2)
    return small(**shape, drop_path_rate=0.3, backend=backend, **options)


@pytest.mark.parametrize('use', USES)
def test_any_gradient(backend, use, monkeypatch):
    if backend.is_interpreted and use not in ('penalty_on_l1', 'batched'):
        pytest.skip('the interpreter is slow, and the way is chosen before any back end is asked')
    monkeypatch.setattr(torch.backends.cudnn, 'allow_tf32', False)
    models = (tiny(name).to(backend.device) for name in (backend.name, 'reference'))
    assert_maps_close(*(outcome(model, USES[use], backend.device) for model in models), 1e-3)


def test_a_sparse_gradient():
    def dense(out, x):
        return slope(out[:, :1].sum(), x, None)

    assert_maps_close(
        outcome(tiny('auto'), sparse_gradient), outcome(tiny('reference'), dense), 1e-3
    )


@pytest.mark.parametrize('use', ['penalty_on_l1', 'batched'])
def test_with_checkpointing_and_v2(use):
    models = (tiny(name, with_cp=name == 'auto', version=2) for name in ('auto', 'reference'))
    assert_maps_close(*(outcome(model, USES[use]) for model in models), 1e-3)


@pytest.mark.parametrize('host', ['torchvision', 'torchvision-v2'])
def test_a_vectorised_jacobian_after_accelerate(host):
    def jacobian(model):
        means = lambda x: model.eval()(x)[0].mean((0, 1, 2))[:4]  # noqa: E731
        return [torch.autograd.functional.jacobian(means, image, vectorize=True)]

    image = torch.randn(1, 3, 20, 24)
    assert_maps_close(jacobian(accelerate(build(host))), jacobian(build(host)), 1e-3)

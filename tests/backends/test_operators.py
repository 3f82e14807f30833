"""The operators on every back end, against the reference in fp64; and that against its peers."""

import pytest
import torch
from hypothesis import HealthCheck, given, settings

from swin_backbone import backends
from swin_backbone.backends import FeedForward

from ..helpers import relative_error
from . import operators, samples

DTYPES = pytest.mark.parametrize('dtype', samples.TOLERANCES, ids=str)
WITHOUT_TRITON = pytest.mark.parametrize(
    'backend', ['native', 'native avx2', 'portable as on a GPU'], indirect=True
)
FAST = pytest.mark.parametrize('backend', ['native', 'native avx2', 'triton'], indirect=True)
LEVELS = [(6, 9), (3, 5), (1, 2)]
PLAIN = (1, 1), (1, 1), (1, 1)


def check(backend, x, step, dtype=torch.float32):
    operators.assert_like_reference(backend.name, x, step, dtype, backend.device)


def for_random(strategy, examples, test):
    @settings(
        max_examples=examples,
        derandomize=True,
        deadline=None,
        suppress_health_check=list(HealthCheck),
    )
    @given(strategy)
    def run(sample):
        torch.manual_seed(0)
        test(*sample[0](*sample[1:]))

    run()


def test_the_reference_of_attention_is_mmcvs():
    peer = pytest.importorskip('mmcv.ops.multi_scale_deform_attn')
    value, step = operators.deformable_attention(2, 7, 3, 5, LEVELS, 4)
    right = peer.multi_scale_deformable_attn_pytorch(value, step.sizes, *step[:2])
    assert relative_error(backends.run_operator('reference', value, step), right) < 1e-6


@FAST
@DTYPES
@pytest.mark.parametrize('anchor, logits', [(0, False), (2, True), (4, True), (0, True)])
def test_deformable_attention(backend, anchor, logits, dtype):
    check(backend, *operators.deformable_attention(2, 19, 2, 32, LEVELS, 4, anchor, logits), dtype)


@FAST
def test_random_deformable_attention(backend):
    is_slow = backend.name == 'triton'

    def test(x, step):
        check(backend, x, step)
        check(backend, x, operators.spoiled(step))

    for_random(operators.any_attention(9 if is_slow else 600), 8 if is_slow else 100, test)


@FAST
@pytest.mark.parametrize('empty', ['batch', 'queries', 'levels', 'points', 'map'])
def test_attention_to_nothing(backend, empty):
    sizes = dict(levels=[], map=[(0, 4), (3, 0)]).get(empty, LEVELS)
    shape = dict(batch=2, queries=3, points=2) | {empty: 0}
    x, step = operators.deformable_attention(
        shape['batch'], shape['queries'], 2, 8, sizes, shape['points'], 2, True
    )
    found = operators.results(backend.name, x, step, device=backend.device)
    assert found[0].shape == (shape['batch'], shape['queries'], 16)
    assert not any(result.any() for result in found)


@FAST
def test_a_weight_that_is_nan_stays_visible(backend):
    x, step = operators.deformable_attention(1, 2, 1, 8, LEVELS, 4, 2, True)
    step.weights[0, 1, 0, 2, 3] = step.locations[0, 1] = torch.nan
    out = operators.results(backend.name, x, step, device=backend.device)[0]
    assert out[0, 0].isfinite().all() and out[0, 1].isnan().all()


@pytest.mark.parametrize('backend', ['triton'], indirect=True)
@pytest.mark.parametrize('size', [(9, 9), (-1, 2), (2**40, 2**40)], ids=str)
def test_on_a_gpu_a_level_that_does_not_fit_gives_nan(backend, size, monkeypatch):
    monkeypatch.setattr(backends.shapes, '_is_readable', lambda x: False)
    x, step = operators.deformable_attention(1, 3, 1, 8, LEVELS, 2)
    step.sizes[2] = torch.tensor(size)
    assert operators.results('triton', x, step, device=backend.device)[0].isnan().all()


def test_new_weights_get_the_gradients_of_grid_sample():
    """Their offsets are whole pixels, where the least rounding picks the other side's gradient."""
    x, step = operators.deformable_attention(1, 63, 2, 8, [(7, 9), (19, 25)], 4, 2)
    centres = torch.cartesian_prod((torch.arange(9) + 0.5) / 9, (torch.arange(7) + 0.5) / 7)
    step.anchors[:] = centres[:, None]
    step = step._replace(locations=step.locations.round())
    ours, right = (operators.results(name, x, step)[2] for name in ('auto', 'reference'))
    assert relative_error(ours, right) < 1e-5


@WITHOUT_TRITON
@DTYPES
def test_deformable_conv(backend, dtype):
    check(backend, *operators.deformable_conv((2, 16, 9, 11), 20, (3, 3), PLAIN), dtype)


@WITHOUT_TRITON
def test_random_deformable_conv(backend):
    for_random(operators.any_conv(), 50, lambda *sample: check(backend, *sample))


@pytest.mark.parametrize('backend', ['native', 'native avx2'], indirect=True)
def test_a_tap_that_is_not_finite_lies_outside(backend):
    x, step = operators.deformable_conv((2, 8, 9, 11), 5, (3, 2), PLAIN)
    spoiled = operators.spoiled(step)
    far = step._replace(offsets=torch.where(spoiled.offsets == step.offsets, step.offsets, 99))
    ours, right = operators.results('native', x, spoiled), operators.results('reference', x, far)
    assert max(map(relative_error, ours, right)) < 1e-5


@WITHOUT_TRITON
def test_random_roi_align(backend):
    for_random(operators.any_roi_align(), 60, lambda *sample: check(backend, *sample))


@pytest.mark.parametrize('backend', ['triton'], indirect=True)
@DTYPES
@pytest.mark.parametrize('options', [(2.0, False), (1.5, True), (0.0, False)], ids=str)
def test_focal_loss(backend, options, dtype):
    check(backend, *operators.focal_loss(333, 7, *options), dtype)


@pytest.mark.parametrize('backend', ['native', 'native avx2'], indirect=True)
@pytest.mark.parametrize('has_norm', [False, True])
@pytest.mark.parametrize('shape', [(2, 7, 24, 50), (1, 900, 256, 1024), (3, 1, 5, 3)], ids=str)
def test_a_feed_forward_layer(backend, shape, has_norm):
    *tokens, width, inner = shape
    # Whole numbers and a bias of a half keep every hidden value away from ReLU's corner.
    first = samples.linear(width, inner)
    first = first._replace(weight=(first.weight * 20).round(), bias=first.bias.round() + 0.5)
    step = FeedForward(
        first, samples.linear(inner, width), samples.norm(width) if has_norm else None
    )
    x = torch.randn(*tokens, width).round()
    backend.check(x, step)
    backend.check(x, step, torch.bfloat16)


def _attention(**changes):
    x, step = operators.deformable_attention(2, 3, 2, 8, LEVELS, 4, 2)
    return x, step._replace(
        **{name: change(getattr(step, name)) for name, change in changes.items()}
    )


def _conv(**changes):
    x, step = operators.deformable_conv((2, 6, 9, 11), 4, (3, 3), PLAIN)
    return x, step._replace(
        **{name: change(getattr(step, name)) for name, change in changes.items()}
    )


def _boxes(box):
    x, step = operators.roi_align((2, 5, 8, 8), 0, (2, 2), 0)
    return x, step._replace(boxes=torch.tensor([[0.0, 0, 0, 4, 4], box]))


@pytest.mark.parametrize(
    'make, cause',
    [
        (lambda: _attention(locations=lambda x: x[:1]), r'locations must have the shape \(2, q'),
        (lambda: _attention(weights=lambda x: x[..., :3]), 'the weights must have'),
        (lambda: _attention(anchors=lambda x: x[:, :2]), 'the reference points must'),
        (lambda: _attention(sizes=lambda x: x[:2]), "levels' sizes must have"),
        (lambda: _attention(sizes=lambda x: x + 1), '4x6 from pixel 54 does not fit'),
        (lambda: _attention(starts=lambda x: x - 1), 'from pixel -1 does not fit'),
        (lambda: _attention(sizes=lambda x: x.float()), 'must be integers'),
        (lambda: _attention(starts=lambda x: x.to('meta')), 'another on meta'),
        (lambda: _conv(offsets=lambda x: x[:, :17]), '17 offsets do not fit'),
        (lambda: _conv(offsets=lambda x: x[..., :9]), 'the offsets must have'),
        (lambda: _conv(mask=lambda x: x[:1]), 'the mask must have'),
        (lambda: _conv(weight=lambda x: x[:, :4]), 'does not fit 6 channels'),
        (lambda: _conv(weight=lambda x: x[:, :2]), '4 outputs do not divide into 3 groups'),
        (lambda: _conv(bias=lambda x: x[:3]), 'the bias must have'),
        (lambda: _conv(stride=lambda x: (0, 1)), 'must be at least 1'),
        (lambda: _conv(dilation=lambda x: (9, 1)), 'smaller than the kernel'),
        (lambda: _boxes([2, 0, 0, 4, 4]), 'box 1 is not in one of the 2 images'),
        (lambda: _boxes([-1, 0, 0, 4, 4]), 'box 1 is not in one of the 2 images'),
        (lambda: _boxes([0, torch.nan, 0, 4, 4]), 'box 1 is not finite'),
        (lambda: _boxes([0, 0, 0, 4, 1e9]), 'box 1 has a side of over'),
    ],
)
def test_what_does_not_fit_is_named(make, cause):
    with pytest.raises(ValueError, match=cause):
        backends.run_operator('auto', *make())


@WITHOUT_TRITON
def test_boxes_far_away_or_reversed_read_nothing(backend):
    x, step = operators.roi_align((1, 5, 8, 8), 0, (2, 2), 0)
    boxes = torch.tensor([[0, 1e30, 0, 1e30, 4], [0, 0, -1e30, 4, -1e30], [0, 6, 6, 2, 2]])
    assert not any(y.any() for y in operators.results(backend.name, x, step._replace(boxes=boxes)))

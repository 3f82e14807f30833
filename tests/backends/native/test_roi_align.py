"""Our RoIAlign for the CPU, against torchvision's in float64."""

import pytest
import torch

from swin_backbone.backends.native import library, roi_align

from ...helpers import relative_error
from ..conftest import backend  # noqa: F401
from .test_library import set_threads  # noqa: F401

torchvision = pytest.importorskip('torchvision')
pytestmark = pytest.mark.skipif(bool(library.obstacle()), reason='needs the kernels')


def random_case(seed):
    """A map, boxes of which some leave it or have no area, and how they are cut."""
    torch.manual_seed(seed)
    batch, channels, height, width, down, across, count, samples = (
        int(torch.randint(1, most + 1, ())) for most in (3, 50, 30, 30, 8, 8, 20, 4)
    )
    corners, sides = torch.randint(-40, 120, (count, 2)), torch.randint(0, 12, (count, 2)) ** 2
    boxes = torch.cat([torch.randint(batch, (count, 1)), corners / 4 + 1 / 64, sides / 4], 1)
    channels = channels if seed % 4 else 1 + seed % 3  # as for the targets of masks
    return torch.randn(batch, channels, height, width), boxes, samples - 1, (down, across)


def ours(x, boxes, samples, size):
    out, grad_x = torch.zeros(len(boxes), x.shape[1], *size), torch.zeros_like(x)
    roi_align.forward(x, boxes, samples, out)
    roi_align.backward(out.detach().round().cos(), boxes, samples, grad_x)
    return out, grad_x


def assert_like_torchvision(x, boxes, samples, size):
    out, grad_x = ours(x, boxes, samples, size)
    x, boxes = x.double().requires_grad_(), boxes.double()
    rois = torch.cat([boxes[:, :1], boxes[:, 1:3] + 0.5, boxes[:, 1:3] + boxes[:, 3:] + 0.5], 1)
    right = torchvision.ops.roi_align(x, rois, size, 1, samples, aligned=True)
    right.backward(out.round().cos().double())
    assert relative_error(out, right) < 2e-5 and relative_error(grad_x, x.grad) < 2e-5


@pytest.mark.parametrize('backend', ['native', 'native avx2'], indirect=True)
def test_random_maps_and_boxes(backend):  # noqa: F811
    for seed in range(60):
        assert_like_torchvision(*random_case(seed))


def test_any_number_of_threads_gives_the_same_bits(set_threads):  # noqa: F811
    boxes = torch.cat([torch.randint(2, (60, 1)), torch.rand(60, 4) * 20], 1)
    x, results = torch.randn(2, 70, 30, 30), []
    for threads in (1, 2, 3):
        set_threads(threads)
        results.append(torch.cat([y.flatten() for y in ours(x, boxes, 0, (7, 7))]))
    assert results[0].any() and all(torch.equal(results[0], other) for other in results)


@pytest.mark.parametrize(
    'box, fault',
    [
        ([2, 0, 0, 4, 4], 'is not in one of the 2 images'),
        ([-1, 0, 0, 4, 4], 'is not in one of the 2 images'),
        ([0, torch.nan, 0, 4, 4], 'is not finite'),
        ([0, 0, 0, torch.inf, 4], 'is not finite'),
        ([0, 0, 0, 4, 1e9], 'has a side of over'),
    ],
)
def test_a_box_that_cannot_be_is_named(box, fault):
    with pytest.raises(ValueError, match=f'box 1 {fault}'):
        ours(torch.ones(2, 5, 8, 8), torch.tensor([[0.0, 0, 0, 4, 4], box]), 0, (2, 2))


def test_boxes_far_away_or_reversed_read_nothing():
    boxes = torch.tensor([[0, 1e30, 0, 4, 4], [0, 0, -1e30, 4, 4], [0, 6, 6, -4, -4]])
    assert not any(y.any() for y in ours(torch.ones(1, 5, 8, 8), boxes, 0, (2, 2)))


def test_mmcvs_layer_takes_it_on_a_cpu(monkeypatch):
    ops = pytest.importorskip('swin_backbone.mmcv_ops.roi_align')
    monkeypatch.delattr(torchvision.ops, 'roi_align')
    out, unused = torch.zeros(1, 4, 2, 2), torch.zeros(0)
    box = torch.tensor([[0.0, 1, 1, 5, 5]])
    ops.roi_align_forward(torch.ones(1, 4, 8, 8), box, out, unused, unused, 2, 2, 1.0, 0, 1, True)
    assert torch.equal(out, torch.ones_like(out))

"""What deformable attention asks of a GPU, counted without one, beside mmcv's compiled kernel."""

from types import SimpleNamespace

import pytest
import torch

from swin_backbone.backends import dispatch, selection
from swin_backbone.mmcv_ops import buffers
from swin_backbone.toolkit.benchmark import absent_gpu
from swin_backbone.toolkit.benchmark.counts import Counter

from ..helpers import require_triton

ops = pytest.importorskip('mmcv.ops', reason='run: swin-backbone setup')


def mmcvs_launches(counter):
    """Its CUDA code clears the result and launches one kernel; backward, it launches one more."""

    def forward(value, sizes, starts, locations, weights, im2col_step):
        out = value.new_zeros(*weights.shape[:2], value.shape[2] * value.shape[3])
        counter.launch(value, sizes, starts, locations, weights, out)
        return out

    def backward(*tensors, im2col_step):
        counter.launch(*tensors)

    return SimpleNamespace(ms_deform_attn_forward=forward, ms_deform_attn_backward=backward)


def count(counter, queries, is_training):
    """A layer of DINO at 608x800."""
    with torch.device('meta'):
        value, weights = torch.empty(2, 10105, 8, 32), torch.empty(2, queries, 8, 4, 4)
        locations, sizes = torch.empty(*weights.shape, 2), torch.empty(4, 2, dtype=torch.long)
        starts = torch.empty(4, dtype=torch.long)
    leaves = [x.requires_grad_(is_training) for x in (value, locations, weights)]
    function = ops.multi_scale_deform_attn.MultiScaleDeformableAttnFunction
    with absent_gpu.gpu_paths(counter.launch), absent_gpu.meta_as_cuda(), counter:
        out = function.apply(value, sizes, starts, locations, weights, 64)
        if is_training:
            torch.autograd.grad(out, leaves, torch.empty_like(out))


@pytest.mark.parametrize('is_training', [False, True], ids=['inference', 'training'])
@pytest.mark.parametrize('queries', [10105, 900], ids=['encoder', 'decoder'])
def test_launches_and_bytes_are_near_those_of_mmcvs_kernel(queries, is_training, use, monkeypatch):
    require_triton()
    monkeypatch.setitem(selection.FASTEST, 'meta', 'triton')
    for module in (dispatch, buffers):
        monkeypatch.setattr(module, 'needs_modules', lambda name, x: False)
    ours, theirs = Counter(), Counter()
    count(ours, queries, is_training)
    use(mmcvs_launches(theirs))
    count(theirs, queries, is_training)
    assert 0 < ours.launches <= theirs.launches and ours.bytes <= 1.5 * theirs.bytes

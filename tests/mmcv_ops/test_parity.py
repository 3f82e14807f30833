"""Our ops against mmcv's compiled ones, through mmcv's own autograd functions."""

import itertools

import pytest
import torch
import torchvision

from ..helpers import relative_error

ops = pytest.importorskip('mmcv.ops', reason='run: swin-backbone setup')
slow = pytest.mark.slow


def boxes_and_scores(count):
    """Whole coordinates and few distinct scores, so that overlaps hit thresholds and scores tie."""
    corners = torch.randint(12, (count, 2))
    boxes = torch.cat([corners, corners + torch.randint(7, (count, 2))], 1)
    return boxes.float(), torch.randint(1, 9, (count,)) / 8


def roi_align(mode='avg', ratio=0, aligned=True, count=24):
    """Boxes of many sizes, of which some leave the map."""
    corners = torch.rand(count, 2) * 50 - 8
    boxes = torch.cat([corners, corners + 0.3 + torch.rand(count, 2) ** 2 * 40], 1)
    rois = torch.cat([torch.randint(2, (count, 1)), boxes], 1).bfloat16().float()
    layer = ops.RoIAlign((3, 4), 0.5, ratio, mode, aligned)
    return lambda x: layer(x, rois.to(x)), [torch.randn(2, 3, 19, 23)]


def deform_conv(stride=1, padding=1, dilation=1, groups=(1, 1), bias=True, spread=2, extra=0):
    x, weight = torch.randn(2, 8, 9, 11), torch.randn(6, 8 // groups[0], 3, 2)
    size = torch.conv2d(x, weight, None, stride, padding, dilation, groups[0]).shape[2:]
    both = spread * torch.randn(2, 18 * groups[1], size[0] + extra, size[1] + extra)

    def call(x, both, weight, bias=None):
        offset, mask = both[:, : 12 * groups[1]], both[:, 12 * groups[1] :] + 1  # as DyHead slices
        options = stride, padding, dilation, *groups
        return ops.modulated_deform_conv2d(x, offset, mask, weight, bias, *options)

    return call, [x, both, weight, *[torch.randn(6)] * bias]


def focal_loss(gamma=2.0, alpha=0.25, weighted=False, reduction='none'):
    target = torch.randint(5 if weighted else 6, (40,))  # mmcv has no weight for the background
    weight = torch.rand(5) if weighted else None

    def call(x):
        weights = weight.to(x.device) if weighted else None
        return ops.sigmoid_focal_loss(x, target.to(x.device), gamma, alpha, weights, reduction)

    return call, [2 * torch.randn(40, 5)]


def deform_attention():
    shapes, starts = torch.tensor([[6, 9], [3, 5], [1, 2]]), torch.tensor([0, 54, 69])
    function = ops.multi_scale_deform_attn.MultiScaleDeformableAttnFunction

    def call(value, *rest):
        return function.apply(value, shapes.to(value.device), starts.to(value.device), *rest, 64)

    locations = torch.rand(2, 7, 3, 3, 4, 2) * 1.4 - 0.2
    return call, [torch.randn(2, 71, 3, 5), locations, torch.rand(2, 7, 3, 3, 4)]


def step(call, inputs, device='cpu', dtype=torch.float32):
    """The output, and the gradient of each input."""
    leaves = [x.detach().to(device, dtype).requires_grad_() for x in inputs]
    output = call(*leaves)
    slopes = torch.randn(output.shape, generator=torch.Generator().manual_seed(1))
    return [output, *torch.autograd.grad(output, leaves, slopes.bfloat16().to(output))]


def assert_close(ours, right, tolerance=1e-5):
    for number, (a, b) in enumerate(zip(ours, right)):
        assert b.any() and relative_error(a, b) <= tolerance, f'result {number}'


@pytest.fixture
def compare(use, device):
    def compare(oracle, case):
        ours = step(*case, device)
        use(oracle)
        assert_close(ours, step(*case))

    return compare


@slow
@pytest.mark.parametrize('count', [0, 1, 15, 40, 700])
def test_nms_keeps_the_same_boxes_in_the_same_order(count, compiled, use):
    for threshold, offset in itertools.product([0.0, 0.3, 0.5, 0.6, 0.7], [0, 1]):
        boxes, scores = boxes_and_scores(count)
        use()
        ours = ops.nms(boxes, scores, threshold, offset)
        use(compiled)
        assert all(map(torch.equal, ours, ops.nms(boxes, scores, threshold, offset)))


def test_nms_keeps_what_a_plain_loop_keeps(device):
    boxes, scores = boxes_and_scores(200)[0], torch.randperm(200).float()
    overlaps, kept = torchvision.ops.box_iou(boxes, boxes), []
    for box in scores.argsort(descending=True).tolist():
        if not (overlaps[box, kept] > 0.5).any():
            kept.append(box)
    assert ops.nms(boxes.to(device), scores.to(device), 0.5)[1].tolist() == kept


@slow
@pytest.mark.parametrize('method', ['naive', 'linear', 'gaussian'])
def test_soft_nms_keeps_the_same_boxes_with_the_same_scores(method, compiled, use):
    for count, least, offset in itertools.product([0, 1, 40, 300], [0.0, 1e-3, 0.3], [0, 1]):
        boxes, scores = boxes_and_scores(count)
        boxes[:, 2:] += 1
        if method == 'gaussian':  # the last bit of exp differs, which would decide near ties
            scores = torch.rand(count)
        arguments = boxes, scores, 0.3, 0.5, least, method, offset
        use()
        ours = ops.soft_nms(*arguments)
        use(compiled)
        torch.testing.assert_close(ours, ops.soft_nms(*arguments), rtol=1e-5, atol=1e-7)


@slow
@pytest.mark.parametrize(
    'options', [*itertools.product(['avg', 'max'], [0, 2], [True, False])], ids=str
)
def test_roi_align(options, compiled, compare):
    compare(compiled, roi_align(*options))


@slow
@pytest.mark.parametrize(
    'options',
    [
        {},
        dict(stride=(2, 1), padding=(0, 2), dilation=(1, 2), bias=False),
        dict(groups=(2, 4)),
        dict(extra=5),  # DyHead's offsets, which are larger than the output
        dict(spread=0),  # the first step, with taps at exactly -1
        dict(spread=0, stride=(1, 2), padding=(2, 1), dilation=(1, 2), groups=(1, 2), extra=1),
    ],
    ids=str,
)
def test_deform_conv(options, compiled, compare):
    compare(compiled, deform_conv(**options))


@pytest.mark.parametrize(
    'options',
    [{}, dict(gamma=1.5, alpha=0.6, weighted=True), dict(gamma=0, reduction='mean')],
    ids=str,
)
def test_focal_loss(options, cuda_kernels, compare):
    compare(cuda_kernels, focal_loss(**options))


def test_deform_attention(cuda_kernels, compare):
    compare(cuda_kernels, deform_attention())


def test_focal_loss_of_extreme_logits_is_that_of_mmdet_on_a_cpu():
    from mmdet.models.losses.focal_loss import py_sigmoid_focal_loss

    logits, target = torch.tensor([[-200.0, 30], [200, -30], [20, 90]]), torch.tensor([0, 0, 2])
    ours = step(lambda x: ops.sigmoid_focal_loss(x, target, 2, 0.25, None, 'none'), [logits])
    hot = torch.eye(3)[target, :2]
    assert_close(ours, step(lambda x: py_sigmoid_focal_loss(x, hot, reduction='none'), [logits]))


@pytest.mark.parametrize('dtype', [torch.float16, torch.bfloat16], ids=str)
@pytest.mark.parametrize(
    'make', [roi_align, lambda: roi_align('max'), deform_conv, focal_loss, deform_attention]
)
def test_sixteen_bits_give_the_result_of_fp32_rounded(make, dtype, device):
    call, inputs = make()
    inputs = [x.to(dtype) for x in inputs]
    with torch.autocast(device, dtype):
        ours = step(call, inputs, device, dtype)
    assert {x.dtype for x in ours} == {dtype}
    assert_close(ours, step(call, inputs), 2 * torch.finfo(dtype).eps)


@pytest.mark.parametrize('dtype', [torch.float16, torch.bfloat16], ids=str)
@pytest.mark.parametrize('kind', ['nms', 'soft_nms'])
def test_sixteen_bit_scores_are_taken_and_such_boxes_are_refused(kind, dtype, device):
    corners = torch.arange(20.0).repeat_interleave(2)[:, None] * 40
    boxes = (corners + torch.tensor([0, 0, 24, 24])).to(device)
    scores, classes = torch.rand(40).to(device, dtype), torch.full((40,), 79, device=device)
    settings = dict(type=kind, iou_threshold=0.5)
    assert len(ops.batched_nms(boxes, scores, classes, settings)[1]) == 20
    with pytest.raises(TypeError, match=r'boxes\.float\(\)'):
        ops.batched_nms(boxes.to(dtype), scores, classes, settings)


@pytest.mark.parametrize('dtype', [torch.float32, torch.float64], ids=str)
@pytest.mark.parametrize('box', [[6, 1, 2, 5], [1, 6, 5, 2], [6, 6, 1, 1]], ids=str)
def test_a_reversed_box_gives_zeros(box, dtype, device):
    rois = torch.tensor([[0, *box]]).to(device, dtype)
    found = step(lambda x: ops.roi_align(x, rois, 2), [torch.ones(1, 4, 8, 8)], device, dtype)
    assert not any(x.any() for x in found)


@pytest.mark.parametrize('mode', ['avg', 'max'])
def test_no_boxes_give_no_gradient(mode, device):
    output, gradient = step(*roi_align(mode, count=0), device)
    assert output.shape == (0, 3, 3, 4) and not gradient.any()


def test_too_few_offsets_are_refused():
    with pytest.raises(ValueError, match=r'offsets or masks of \(12, 9, 12\)'):
        step(*deform_conv(extra=-1))

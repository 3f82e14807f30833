"""Random operators, and a back end's results for them beside their peers' in fp64."""

import torch
from hypothesis import strategies as st

from swin_backbone import backends
from swin_backbone.backends import DeformableAttention, DeformableConv, FocalLoss, RoiAlign

from ..helpers import relative_error

DIFFERENTIABLE = {DeformableAttention: 2, DeformableConv: 4, RoiAlign: 0, FocalLoss: 0}
NOT_FINITE = [torch.nan, torch.inf, -torch.inf, 3e38, -1e30, 2.0**31]


def between_pixels(*shape, spread):
    """Exact in bf16, and away from whole numbers, at which the gradient jumps."""
    return (torch.randn(shape) * spread).floor().clamp(-15, 15) + torch.randint(1, 4, shape) / 4


def deformable_attention(batch, queries, heads, width, sizes, points, anchor=0, logits=False):
    sizes = torch.tensor(sizes, dtype=torch.long).view(-1, 2)
    areas, samples = sizes.prod(1), (batch, queries, heads, len(sizes), points)
    locations, anchors = torch.rand(*samples, 2) * 1.4 - 0.2, None
    if anchor:
        locations, anchors = 2 * torch.randn(*samples, 2), torch.rand(*samples[:2], len(sizes), 4)
        anchors = anchors[..., :anchor]
    starts, weights = areas.cumsum(0) - areas, torch.randn(samples)
    step = DeformableAttention(locations, weights, anchors, sizes, starts, logits)
    return torch.randn(batch, int(areas.sum()), heads, width), step


def deformable_conv(shape, outputs, kernel, geometry, groups=(1, 1), has_mask=True, has_bias=True):
    x, weight = torch.randn(shape), torch.randn(outputs, shape[1] // groups[0], *kernel)
    size = torch.conv2d(x, weight, None, *geometry, groups[0]).shape[2:]
    taps = groups[1] * kernel[0] * kernel[1]
    offsets = between_pixels(len(x), 2 * taps, *size, spread=2)
    mask = torch.randn(len(x), taps, *size) if has_mask else None
    bias = torch.randn(outputs) if has_bias else None
    return x, DeformableConv(offsets, mask, weight / weight[0].numel() ** 0.5, bias, *geometry)


def roi_align(shape, count, size, samples):
    """Some boxes leave the map, or have no area."""
    corners, sides = torch.randint(-40, 120, (count, 2)), torch.randint(0, 12, (count, 2)) ** 2
    corners = corners / 4 + 1 / 64
    boxes = torch.cat([torch.randint(shape[0], (count, 1)), corners, corners + sides / 4], 1)
    return torch.randn(shape), RoiAlign(boxes, size, 1.0, samples, True)


def focal_loss(rows, classes, gamma, is_weighted):
    target = torch.randint(classes + 1, (rows,))
    weight = torch.rand(classes) if is_weighted else None
    return 4 * torch.randn(rows, classes), FocalLoss(target, weight, gamma, 0.25)


@st.composite
def any_attention(draw, most_queries=600):
    sizes = draw(st.lists(st.tuples(*[st.integers(0, 9)] * 2), max_size=6))
    shape = [draw(st.integers(*span)) for span in ((0, 2), (0, most_queries), (1, 3), (1, 70))]
    options = draw(st.integers(0, 9)), draw(st.sampled_from([0, 2, 4])), draw(st.booleans())
    return deformable_attention, *shape, sizes, *options


@st.composite
def any_conv(draw):
    def pair(least, most):
        return draw(st.integers(least, most)), draw(st.integers(least, most))

    groups, kernel, geometry = pair(1, 3), pair(1, 4), (pair(1, 3), pair(0, 3), pair(1, 2))
    channels = groups[0] * groups[1] * draw(st.integers(1, 20))
    shape = (draw(st.integers(0, 3)), channels, *pair(7, 24))
    flags = draw(st.booleans()), draw(st.booleans())
    outputs = groups[0] * draw(st.integers(1, 30))
    return deformable_conv, shape, outputs, kernel, geometry, groups, *flags


@st.composite
def any_roi_align(draw):
    shape = [draw(st.integers(1, most)) for most in (3, 50, 30, 30)]
    size = draw(st.integers(1, 8)), draw(st.integers(1, 8))
    return roi_align, shape, draw(st.integers(0, 20)), size, draw(st.integers(0, 3))


def spoiled(step):
    """The step with a fifth of its locations or offsets not finite, or far away."""
    name, values = step._fields[0], step[0].clone()
    chosen = torch.rand(values.shape) < 0.2
    values[chosen] = torch.tensor(NOT_FINITE)[torch.randint(len(NOT_FINITE), (int(chosen.sum()),))]
    return step._replace(**{name: values})


def results(backend, x, step, dtype=torch.float32, device='cpu'):
    """The result and every gradient."""
    count = DIFFERENTIABLE[type(step)]
    exact = torch.promote_types(dtype, torch.float32)
    fields = [
        value.detach().to(device, exact if value.is_floating_point() else value.dtype)
        if torch.is_tensor(value)
        else value
        for value in step
    ]
    fields[:count] = [t if t is None else t.to(dtype).requires_grad_() for t in fields[:count]]
    x = x.detach().to(device, dtype).requires_grad_()
    out = backends.run_operator(backend, x, type(step)(*fields))
    grad = torch.randn(out.shape, generator=torch.Generator().manual_seed(1)).bfloat16().to(out)
    return [
        out,
        *torch.autograd.grad(out, [x, *(t for t in fields[:count] if t is not None)], grad),
    ]


def assert_like_reference(backend, x, step, dtype=torch.float32, device='cpu'):
    count = DIFFERENTIABLE[type(step)]
    step = type(step)(*(t if t is None else t.to(dtype) for t in step[:count]), *step[count:])
    right = results('reference', x.to(dtype), step, torch.float64)
    ours = results(backend, x, step, dtype, device)
    assert {result.dtype for result in ours} == {dtype}
    if isinstance(step, DeformableAttention):  # at a pixel's edge, either side's gradient is right
        is_clear = ~_is_at_an_edge(step)
        ours[2], right[2] = ours[2].cpu() * is_clear, right[2] * is_clear
    errors = [relative_error(a, b) for a, b in zip(ours, right) if b.numel()]
    assert all(error <= max(5e-5, torch.finfo(dtype).eps) for error in errors), errors


def _is_at_an_edge(step):
    from swin_backbone.backends.reference.operators import _locations

    places = _locations(step._replace(locations=step.locations.double()))
    places = places * step.sizes.flip(1)[:, None] - 0.5
    return ((places - places.round()).abs() < 1e-4).any(-1, keepdim=True)

"""Deformable attention: from `grid_sample` or from a compiled op, with what leads up to it."""

from __future__ import annotations

from math import prod

import torch

from ...backends import DeformableAttention
from ..tracing import Guards, Node
from ..tracing.arithmetic import cast
from ..tracing.graph import constant, derived
from ..tracing.movement import cat, expand, reshape
from ..tracing.tensors import integers_of
from .attention import by_number
from .rewriting import Rewriter, expect, shaped, step_node, unexpected
from .views import View, source_of, view_of

_PART = 'its deformable attention'


def find_operator(rewriter: Rewriter, root: Node) -> None:
    """Replace the `grid_sample`s that give `root` by one node for the operator."""
    view = view_of(root)
    total = view.source
    if total.op != 'sum' or len(root.shape) != 3 or len(total.shape) != 3 or total.args[1] != 3:
        return
    batch, queries, _ = root.shape
    heads, width = total.shape[0] // batch, total.shape[1]
    result = View.whole((batch, heads * width, queries)).permute(0, 2, 1)
    if root.shape != result.shape or not view.moves_like(result):
        return
    product = expect(total.args[0], 'mul', _PART)
    if len(product.inputs()) != 2:
        raise unexpected(product, _PART)
    stacked, weights = product.args
    joined = expect(stacked, 'cat', _PART)
    samples = [expect(x, 'grid_sample', _PART) for x in joined.inputs()]
    levels, points = len(samples), samples[0].shape[3]
    each = (batch * heads, width, queries, points)
    is_stacked = joined.args[0] == 3 and joined.shape == (*each[:3], levels, points)
    if not is_stacked or any(x.shape != each for x in samples):
        raise unexpected(joined, _PART)
    if (stacked.shape, weights.shape) != tuple(
        (each[0], side, queries, levels * points) for side in (width, 1)
    ):
        raise unexpected(product, _PART)

    sizes = [x.args[0].shape[2:] for x in samples]
    starts = [sum(map(prod, sizes[:level])) for level in range(levels + 1)]
    shape = (batch, queries, heads, levels, points)
    values, grids = View.whole((batch, starts[-1], heads, width)), View.whole((*shape, 2))
    by_level = [values.slice(1, *ends).permute(0, 2, 3, 1) for ends in zip(starts, starts[1:])]
    value = _source([x.args[0] for x in samples], by_level, values.shape)
    by_level = [grids.select(3, level).permute(0, 2, 1, 3, 4) for level in range(levels)]
    grid = source_of(_source([x.args[1] for x in samples], by_level, grids.shape))
    weights = _source([weights], [View.whole(shape).permute(0, 2, 1, 3, 4)], shape)
    if grid.op != 'sub' or grid.args[1] != 1 or by_number(source_of(grid.args[0]))[1] != 2:
        raise unexpected(grid, _PART)
    locations = shaped(by_number(source_of(grid.args[0]))[0], grids.shape)
    known = [constant(torch.tensor(x, device=root.device)) for x in (sizes, starts[:-1])]
    node = derived('deformable_attention', value, *known, locations, weights, shape=root.shape)
    rewriter.replace(root, node)
    rewriter.nodes.append(node)


def _source(nodes: list[Node], right: list[View], shape: tuple[int, ...]) -> Node:
    """The one tensor of that shape of which `nodes` are those views."""
    views = [view_of(node) for node in nodes]
    source = views[0].source
    for view, standard in zip(views, right):
        if view.source is not source or not view.moves_like(standard):
            raise unexpected(view.source, _PART)
    if prod(source.shape) != prod(shape):
        raise unexpected(source, _PART)
    node = nodes[0]
    while node is not source and not (node.shape == shape and view_of(node).is_whole()):
        node = node.args[0]  # the last such view, since the module may return that one too
    return node if node.shape == shape else shaped(source, shape)


def fuse_operator(rewriter: Rewriter, root: Node) -> None:
    """Make the operator a step, which takes in the softmax and the locations where it can."""
    value, sizes, starts, locations, weights = root.args
    softmax, takes_logits = source_of(weights), False
    if softmax.op == 'softmax' and not _is_used_elsewhere(rewriter, softmax, root):
        is_last = softmax.args[1] == len(softmax.shape) - 1
        takes_logits = is_last and softmax.shape[-1] == prod(weights.shape[3:])
    if takes_logits:
        weights = shaped(softmax.args[0], weights.shape)
    anchors = None
    total = source_of(locations)
    if total.op == 'add' and total.shape == locations.shape and len(total.inputs()) == 2:
        if not _is_used_elsewhere(rewriter, total, root):
            anchors, locations = _anchored(total, sizes, rewriter.guards) or (None, locations)
    step = DeformableAttention(locations, weights, anchors, sizes, starts, takes_logits)  # type: ignore[arg-type]
    rewriter.replace(root, step_node(value, step, value, root.shape))


def _is_used_elsewhere(rewriter: Rewriter, source: Node, root: Node) -> bool:
    """Whether anything but `root` takes `source`, or a view of it."""
    takers = [
        node for node in rewriter.live() if node is not root and view_of(node).source is not source
    ]
    taken = [*rewriter.outputs, *(x for node in takers for x in node.inputs())]
    return any(view_of(node).source is source for node in taken)


def _anchored(total: Node, sizes: Node, guards: Guards) -> tuple[Node, Node] | None:
    """The anchors and the offsets of `anchor + offset / size`, or of the same for a box."""
    centres, moves = total.args[0], source_of(total.args[1])
    batch, queries, _, levels, points, _ = total.shape

    def per_level(node: Node) -> Node | None:
        shape = node.shape
        if len(shape) != 6 or (shape[2], shape[4]) != (1, 1) or node.requires_grad:
            return None
        return expand(reshape(node, *shape[:2], shape[3], shape[5]), batch, queries, levels, 2)

    anchors = per_level(centres)
    if anchors is None or moves.shape != total.shape:
        return None
    if moves.op == 'div' and len(moves.inputs()) == 2:
        offsets, divisor = moves.args
        sides = integers_of(sizes, guards)
        if divisor.op != 'constant' or divisor.shape != (1, 1, 1, levels, 1, 2) or sides is None:
            return None
        flipped = [side for pair in zip(sides[1::2], sides[::2]) for side in pair]
        is_standard = divisor.args[0].flatten().tolist() == flipped and offsets.shape == total.shape
        return (anchors, offsets) if is_standard else None
    product, half = by_number(moves)
    if half != 0.5 or product.op != 'mul' or len(product.inputs()) != 2:
        return None
    (offsets, share), boxes = by_number(product.args[0]), per_level(product.args[1])
    if boxes is None or share != 1 / points or offsets.shape != total.shape:
        return None
    return cat([anchors, cast(boxes, anchors.dtype)], 3), offsets

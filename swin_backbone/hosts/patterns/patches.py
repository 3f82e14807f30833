"""The stem and the merges: patches, a linear layer and a norm."""

from __future__ import annotations

from math import prod

from ...backends import Linear, Patches
from ...backends.geometry import ceil_div
from ...fusion import LeftUnfused
from ..tracing import Node
from ..tracing.movement import permute, reshape, sliced
from .layers import linear_at, norm_at
from .rewriting import Mismatch, Rewriter, shaped, step_node, unexpected
from .views import Irregular, View, keeps_order, source_of, view_of

_MERGE, _STEM = 'its merge', 'its stem'


def fuse_merge(rewriter: Rewriter, root: Node) -> None:
    """`root` is the last of the norm and the linear layer."""
    norm = None
    if root.op == 'layer_norm':
        y, norm = norm_at(root, True, _MERGE)
        rows, linear = linear_at(y, _MERGE)
    else:
        rows, linear = linear_at(root, _MERGE)
        if source_of(rows).op == 'layer_norm':
            rows, norm = norm_at(rows, False, _MERGE)
    outputs, inputs = linear.weight.shape
    if rows.shape[-1] != inputs or root.shape[-1] != outputs:
        raise unexpected(root, _MERGE)
    x, channels_last = _merged_map(rows, inputs // 4)
    shape = (x.shape[0], ceil_div(x.shape[1], 2), ceil_div(x.shape[2], 2), outputs)
    rewriter.replace(root, step_node(x, Patches(norm, linear, (2, 2), channels_last), root, shape))


def _merged_map(rows: Node, width: int) -> tuple[Node, bool]:
    """The (B, H, W, C) map of which `rows` are the 2x2 patches, and whether channels come last."""
    joined = source_of(rows)
    is_cat = joined.op == 'cat' and joined.args[0] == len(joined.shape) - 1
    parts = joined.inputs() if is_cat else [rows]
    if len(parts) == 8:
        raise LeftUnfused('it merges along three axes')
    views = [view_of(part) for part in parts]
    source = views[0].source
    if len(parts) not in (1, 4) or any(view.source is not source for view in views):
        raise unexpected(joined, _MERGE)
    node = parts[0]
    while True:  # one of the nodes on the way has the shape of the map
        for candidate in _as_maps(node, width):
            channels_last = _order_of_patches(views, view_of(candidate))
            if channels_last is not None:
                return _unpadded(candidate), channels_last
        if node is source:
            raise unexpected(joined if is_cat else source, _MERGE)
        node = node.args[0]


def _as_maps(node: Node, width: int) -> list[Node]:
    """The node as (B, H, W, C): it is that, or the frames of a video, or has its channels first."""
    maps = []
    if len(node.shape) in (4, 5) and node.shape[-1] == width:
        maps.append(node if len(node.shape) == 4 else reshape(node, -1, *node.shape[2:]))
    if len(node.shape) == 4 and node.shape[1] == width:
        maps.append(permute(node, 0, 2, 3, 1))
    return [x for x in maps if x.shape[1] % 2 == x.shape[2] % 2 == 0]


def _order_of_patches(views: list[View], whole: View) -> bool | None:
    """Whether `views` read each patch of `whole` as (dx, dy, C), (C, dy, dx) or neither."""
    batch, height, width, channels = whole.shape
    if whole.source is not views[0].source:
        return None
    try:
        patches = whole.reshape(batch, height // 2, 2, width // 2, 2, channels)
        last, first = patches.permute(0, 1, 3, 4, 2, 5), patches.permute(0, 1, 3, 5, 2, 4)
    except Irregular:
        return None
    if len(views) == 4:
        corners = [last.select(3, dx).select(3, dy) for dx in (0, 1) for dy in (0, 1)]
        is_standard = all(
            a.moves_like(b) and a.shape[-1] == channels for a, b in zip(views, corners)
        )
        return True if is_standard else None
    if views[0].moves_like(last):
        return True
    return False if views[0].moves_like(first) else None


def _unpadded(x: Node, patch: tuple[int, int] = (2, 2)) -> Node:
    """The map before the zeros that fill its last patches, since the step adds those itself."""
    view = view_of(x, through_casts=False)
    padded = inner = view.source
    while inner.op == 'pad' or (keeps_order(inner) and inner.shape == inner.args[0].shape):
        inner = inner.args[0]
    if inner.shape != padded.shape:
        if view.is_whole() and padded.shape[-3:] == x.shape[1:]:
            candidate = reshape(inner, -1, *inner.shape[-3:])
        elif len(padded.shape) == 4 and view.moves_like(
            View.whole(padded.shape).permute(0, 2, 3, 1)
        ):
            candidate = permute(inner, 0, 2, 3, 1)
        else:
            return x
        batch, height, width, channels = candidate.shape
        whole = ceil_div(height, patch[0]) * patch[0], ceil_div(width, patch[1]) * patch[1]
        if (batch, *whole, channels) == x.shape:
            x = candidate
    return shaped(x, x.shape) if view_of(x).is_whole() else x


def fuse_stem(rewriter: Rewriter, root: Node) -> None:
    """`root` is the norm."""
    y, norm = norm_at(root, True, _STEM)
    view = view_of(y)
    conv = view.source
    if conv.op != 'conv2d' or not view.moves_like(View.whole(conv.shape).permute(0, 2, 3, 1)):
        raise unexpected(conv, _STEM)
    image, weight, bias, *geometry = conv.args
    patch, (batch, outputs, rows, columns) = weight.shape[2:], conv.shape
    if geometry != [patch, (0, 0), (1, 1), 1] or root.shape[-1] != outputs:
        raise Mismatch(f'its {conv.origin} does more than cut patches')
    for dim, length in ((2, rows * patch[0]), (3, columns * patch[1])):  # a partial patch is unused
        if image.shape[dim] != length:
            image = sliced(image, dim, slice(length))
    x = _unpadded(permute(image, 0, 2, 3, 1), patch)
    linear = Linear(reshape(weight, outputs, prod(weight.shape[1:])), bias)  # type: ignore[arg-type]
    step = Patches(norm, linear, patch)
    rewriter.replace(root, step_node(x, step, root, (batch, rows, columns, outputs)))

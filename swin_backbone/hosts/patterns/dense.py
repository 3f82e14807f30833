"""The linear layers around deformable attention, which take most of what time is left on a CPU."""

from __future__ import annotations

from ...backends import FeedForward, Patches
from ..tracing import Node
from .branches import MLP, is_residual, residual_parts
from .layers import linear_at, norm_at, require_width, tokens_in
from .rewriting import Mismatch, Rewriter, expect, shaped, step_node, unexpected
from .views import source_of

_FEWEST_TOKENS = 256  # for which a call of ours is worth its packing of the weights


def fuse_feed_forward(rewriter: Rewriter, root: Node) -> None:
    """`root` is the addition that ends the layer, or the norm after that."""
    total, norm = root, None
    if root.op == 'layer_norm':
        total, norm = norm_at(root, True, MLP)
        total = source_of(total, through_casts=False)
    if not is_residual(total):
        return
    x, y = residual_parts(total)  # type: ignore[misc]
    active, second = linear_at(y, MLP)
    given, first = linear_at(expect(active, 'relu', MLP).args[0], MLP)
    if source_of(given, through_casts=False) is not source_of(x, through_casts=False):
        raise unexpected(source_of(given), MLP)
    require_width(first.weight.shape[0], second.weight)
    require_width(root.shape[-1], first.weight)
    if second.weight.shape[0] != root.shape[-1]:
        raise Mismatch(f'{MLP} changes the width of a token')
    rewriter.replace(root, step_node(shaped(x, root.shape), FeedForward(first, second, norm), root))


def fuse_linear(rewriter: Rewriter, root: Node) -> None:
    x, linear = linear_at(root, MLP)
    if tokens_in(x) >= _FEWEST_TOKENS:
        row = shaped(x, (1, 1, tokens_in(x), x.shape[-1]))
        shape = (*row.shape[:3], root.shape[-1])
        rewriter.replace(root, step_node(row, Patches(None, linear, (1, 1)), root, shape))

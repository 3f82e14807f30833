"""The halves of a block, each found from the addition that ends it."""

from __future__ import annotations

from math import prod
from typing import Any

from ...backends import Branch, DropPath, Linear
from ..tracing import Node
from ..tracing.graph import ancestors, derived
from ..tracing.movement import cat, reshape
from . import attention
from .layers import linear_at, norm_at, require_width, tokens_in
from .rewriting import Mismatch, Rewriter, expect, shaped, step_node, unexpected
from .views import View, source_of, view_of
from .windows import assembled_from, cut_at

MLP = 'its MLP'


def is_residual(node: Node) -> bool:
    """Whether the node adds something to what that was computed from."""
    return node.op == 'add' and len(node.inputs()) == 2 and residual_parts(node) is not None


def residual_parts(node: Node) -> tuple[Node, Node] | None:
    """The shortcut and the branch of a sum."""
    for shortcut, branch in (node.args, node.args[::-1]):
        if shortcut.shape == branch.shape:
            if source_of(shortcut, through_casts=False) in ancestors(branch.inputs()):
                return shortcut, branch
    return None


def fuse_branch(rewriter: Rewriter, root: Node) -> None:
    if not is_residual(root):
        return
    shortcut, y = residual_parts(root)  # type: ignore[misc]
    x = source_of(shortcut, through_casts=False)
    inside = {node.op for node in ancestors([y], stop=[x])}
    if inside & {'softmax', 'attention'}:
        part, layers = attention.PART, _attention_layers
    elif inside & {'linear', 'call'}:
        part, layers = MLP, _mlp_layers
    else:
        return
    y, drop = _without_drop_path(y, part)
    norm = None
    if source_of(y).op == 'layer_norm':
        y, norm = norm_at(y, True, part)
    given, shape, (first, second, core) = layers(rewriter, x, y)
    if norm is None:
        given, norm = norm_at(given, False, part)
    if source_of(given, through_casts=False) is not x:
        raise unexpected(source_of(given, through_casts=False), part)
    require_width(shape[-1], norm.weight, first.weight)
    if second.weight.shape[0] != shape[-1]:
        raise Mismatch(f'{part} changes the width of a token')

    is_chained = x.op == 'steps' and type(x.args[0][-1]) is Branch and x.shape[-1] == shape[-1]
    if core is None:  # an MLP takes tokens in any arrangement
        shape = (
            x.shape if is_chained else (root.shape[0], 1, tokens_in(y) // root.shape[0], shape[-1])
        )
    if prod(shape) != prod(root.shape) or (drop is not None and drop.kept.shape != shape[:1]):
        raise Mismatch(f'{part} has a drop-path that is not for whole images')
    rewriter.replace(
        root, step_node(shaped(x, shape), Branch(norm, first, second, core, drop), root)
    )


def chain_branches(rewriter: Rewriter) -> None:
    """Make one node of a block's two halves, so that the second may write over the first's map."""
    for node in [node for node in rewriter.live() if node.op == 'steps']:
        steps, x, *tensors = node.args
        if (
            x.op == 'steps'
            and rewriter.uses(x) == 1
            and type(x.args[0][0]) is type(steps[0]) is Branch
        ):
            node.args = (x.args[0] + steps, *x.args[1:], *tensors)
            rewriter.forget_liveness()


def _without_drop_path(y: Node, part: str) -> tuple[Node, Any]:
    """The branch before its factors: plain numbers, and at most one for each image."""
    scale, kept = 1.0, None
    while True:
        node = source_of(y)
        inner, factor = attention.by_number(node)
        if inner is node and node.op == 'mul' and kept is None:
            inner, each = sorted(node.args, key=lambda x: -prod(x.shape))
            if each.shape != (node.shape[0],) + (1,) * (len(node.shape) - 1) or each.requires_grad:
                raise unexpected(node, part)
            kept = reshape(each, -1)
        elif inner is node:
            break
        y, scale = inner, scale * factor
    if kept is None and scale != 1:
        raise Mismatch(f'{part} is multiplied by {scale:g}')
    return y, None if kept is None else DropPath(kept, scale)  # type: ignore[arg-type]


def _mlp_layers(rewriter: Rewriter, x: Node, y: Node) -> Any:
    """Read `y` as an MLP of `x`. Returns its input, the map's shape and a `Branch`'s fields."""
    active, second = linear_at(y, MLP)
    gelu = expect(active, 'gelu', MLP)
    if gelu.args[1] != 'none':
        raise Mismatch(f'{MLP} has an approximate {gelu.origin}')
    given, first = linear_at(gelu.args[0], MLP)
    require_width(first.weight.shape[0], second.weight)
    return given, given.shape, (first, second, None)


def _attention_layers(rewriter: Rewriter, x: Node, y: Node) -> Any:
    part, root = attention.PART, _last_attention(y)
    core, (_, heads, area, width) = attention.core_at(root), root.shape
    qkv = attention.joined_source(core.inputs)
    if qkv is not None:
        tokens, first = linear_at(qkv, part)
    else:
        tokens, first = _joined([linear_at(attention.tokens_of(one), part) for one in core.inputs])
    if first.weight.shape != (3 * heads * width, heads * width):
        raise Mismatch('its heads together are not as wide as a token')
    cut = cut_at(tokens, area)
    if source_of(cut.map) is not x and source_of(cut.map).op != 'layer_norm':
        raise unexpected(source_of(cut.map), part)
    mixed, second = linear_at(assembled_from(y, cut), part)
    view = view_of(mixed)
    if view.source is not root or not view.moves_like(View.whole(root.shape).permute(0, 2, 1, 3)):
        raise unexpected(view.source, part)
    require_width(heads * width, second.weight)
    return cut.map, cut.shape, (first, second, core.step(cut.windows, rewriter.guards))


def _last_attention(y: Node) -> Node:
    """The nearest attention before `y`. The caller then checks all that lies between."""
    node = y
    while node.op not in attention.ROOTS:
        maps = [source for source in node.inputs() if source.inputs()]
        if not maps:
            raise unexpected(source_of(y), attention.PART)
        node = maps[0]
    return node


def _joined(layers: list[tuple[Node, Any]]) -> tuple[Node, Any]:
    """Three linear layers on one input, as one."""
    if len({source_of(x) for x, _ in layers}) > 1 or len({w.shape for _, (w, _) in layers}) > 1:
        raise Mismatch('its queries, keys and values come from different tokens')
    weight, bias = cat([layer.weight for _, layer in layers]), None
    given = [layer.bias for _, layer in layers if layer.bias is not None]
    if given:
        zeros = derived('zero', given[0], shape=given[0].shape)
        bias = cat([layer.bias or zeros for _, layer in layers])
    return layers[0][0], Linear(weight, bias)  # type: ignore[arg-type]

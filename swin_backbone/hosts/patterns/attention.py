"""Attention within windows: the sum that goes into softmax, taken apart term by term."""

from __future__ import annotations

from math import isqrt, prod
from typing import Any, NamedTuple

from ...backends import Attention, Windows, geometry
from ...backends.geometry import Sides
from ..tracing import Guards, Node
from ..tracing.arithmetic import binary, unary
from ..tracing.graph import ancestors
from ..tracing.movement import cat, permute, reshape, transpose
from . import standard_tensors
from .rewriting import Mismatch, Rewriter, expect, step_node, unexpected
from .views import Irregular, View, moved, source_of, view_of
from .windows import cut_at, factorisations

PART = 'its attention'
ROOTS = ('matmul', 'attention')


class Term(NamedTuple):
    """`factor * view`, or with `is_bounded`, `factor * sigmoid(view)`."""

    factor: float
    view: View
    is_bounded: bool = False


class Core(NamedTuple):
    """Attention of queries, keys and values, each (windows, heads, N, D), before its geometry."""

    inputs: tuple[Node, Node, Node]
    scale: float
    temperature: Node | None
    others: list[Term]  # what is added to the products: each (windows, heads, N, N)

    def step(self, windows: Windows, guards: Guards) -> Any:
        """The step, if the other terms are a bias and a mask for these windows."""
        biases = [term for term in self.others if term.view.source.op == 'rows']
        masks = [term for term in self.others if term.view.source.op != 'rows']
        masked = sum(_masked_value(term, windows, guards) for term in masks)
        if len(biases) != 1:
            raise Mismatch(f'{PART} has {len(biases)} tables of biases')
        if not masked <= 0:
            raise Mismatch('its mask favours the pairs that it should keep apart')
        table, table_size = _table(biases[0], windows.size, guards)
        windows = windows._replace(masked=masked, table_size=table_size)
        return Attention(table, self.temperature, None, self.scale, windows)  # type: ignore[arg-type]


def core_at(root: Node) -> Core:
    """Take apart the attention that gives `root`. Raises Mismatch."""
    if root.op not in ROOTS or len(root.shape) != 4:
        raise unexpected(root, PART)
    square = (*root.shape[:3], root.shape[2])
    temperature = None
    if root.op == 'attention':
        q, k, v, added, scale = root.args
        if added is not None and not added.dtype.is_floating_point:
            raise Mismatch(f'{PART} has a mask of flags')
        others = [] if added is None else [_expanded(term, square) for term in _terms(added)]
    else:
        weights, v = root.args
        softmax = expect(weights, 'softmax', PART)
        over_keys = softmax.args[1] == len(softmax.shape) - 1 and softmax.shape[-1] == square[3]
        if weights.shape != square or not over_keys:
            raise unexpected(softmax, PART)
        terms = [term._replace(view=term.view.reshape(*square)) for term in _terms(softmax.args[0])]
        first = next((term for term in terms if _has_product(term.view.source)), terms[0])
        others = [term for term in terms if term is not first]
        scale, (product, temperature) = first.factor, _product(first, square)
        q, k = product.args[0], transpose(product.args[1], -1, -2)
    (q, q_factor), (k, k_factor) = _unscaled(q), _unscaled(k)
    scale *= q_factor * k_factor
    if any(x.shape != root.shape for x in (q, k, v)):
        raise Mismatch('its queries, keys and values differ in shape')
    units = [_normalised_from(x) for x in (q, k)]
    if temperature is None:
        return Core((q, k, v), scale, None, others)
    if units[0] is None or units[1] is None:
        raise Mismatch(f'{PART} has a factor for each head, and no cosines')
    temperature = temperature if scale == 1 else binary('mul', temperature, scale)
    return Core((units[0], units[1], v), 1.0, temperature, others)


def fuse_core(rewriter: Rewriter, root: Node) -> None:
    """Fuse attention alone, between layers that stay as they are."""
    core, (count, heads, area, width) = core_at(root), root.shape
    step = core.step(_windows_before(core.inputs[0], count, area), rewriter.guards)
    qkv = joined_source(core.inputs)
    if qkv is None:
        qkv = cat([reshape(permute(x, 0, 2, 1, 3), count, area, -1) for x in core.inputs], 2)
    qkv = reshape(qkv, count, area, 3 * heads * width)
    out = step_node(qkv, step._replace(is_cut=True), root, (count, area, heads * width))
    rewriter.replace(root, permute(reshape(out, count, area, heads, width), 0, 2, 1, 3))


def joined_source(inputs: tuple[Node, ...]) -> Node | None:
    """The node that has q, k and v side by side for each token, if there is one."""
    count, heads, area, width = inputs[0].shape
    views = [view_of(x) for x in inputs]
    parts = View.whole((count, area, 3, heads, width)).permute(2, 0, 3, 1, 4)
    source = views[0].source
    for index, view in enumerate(views):
        if view.source is not source or not view.moves_like(parts.select(0, index)):
            return None
    return source if prod(source.shape) == prod(parts.shape) else None


def tokens_of(heads_first: Node) -> Node:
    """The source of (windows, heads, N, D), if that has each token's heads side by side."""
    view, (count, heads, area, width) = view_of(heads_first), heads_first.shape
    is_standard = view.moves_like(View.whole((count, area, heads, width)).permute(0, 2, 1, 3))
    if not is_standard or prod(view.source.shape) != prod(heads_first.shape):
        raise unexpected(view.source, PART)
    return view.source


def _windows_before(q: Node, count: int, area: int) -> Windows:
    """The windows that were cut on the way to `q`. Only the mask depends on them."""
    cause = Mismatch('it cuts no windows')
    for node in ancestors([q]):
        if node.op in ('linear', 'call') and node.shape[:-1] == (count, area):
            try:
                return cut_at(node.args[0 if node.op == 'linear' else 1], area).windows
            except Mismatch as mismatch:
                cause = mismatch
    raise cause


def _terms(node: Node) -> list[Term]:
    """The node as a sum of scaled views, each in the node's shape."""
    try:
        if node.op in ('add', 'sub') and len(node.inputs()) == 2:
            first, second = ([_expanded(t, node.shape) for t in _terms(x)] for x in node.args)
            sign = 1 if node.op == 'add' else -1
            return first + [term._replace(factor=sign * term.factor) for term in second]
        inner, factor = by_number(node)
        if inner is not node:
            return [term._replace(factor=term.factor * factor) for term in _terms(inner)]
        if node.op == 'sigmoid':
            view = view_of(node.args[0])
            if view.source.op == 'rows':
                return [Term(1.0, view, is_bounded=True)]
        elif node.inputs():
            moved(View.whole(node.inputs()[0].shape), node)  # raises unless it is a view
            return [term._replace(view=moved(term.view, node)) for term in _terms(node.args[0])]
    except Irregular:
        pass
    return [Term(1.0, View.whole(node.shape, node))]


def _expanded(term: Term, shape: Sides) -> Term:
    return term._replace(view=term.view.expand(*shape))


def by_number(node: Node) -> tuple[Node, float]:
    """What the node multiplies by a plain number, and that number; or the node itself, and 1."""
    if node.op in ('mul', 'div') and len(node.inputs()) == 1:
        first, second = node.args
        if node.op == 'mul':
            return (first, second) if isinstance(first, Node) else (second, first)
        if isinstance(first, Node) and second != 0:
            return first, 1 / second
    return node, 1.0


def _unscaled(node: Node) -> tuple[Node, float]:
    """The node without the plain factors that lie among its views, and their product."""
    view = view_of(node)
    inner, factor = by_number(view.source)
    if inner is view.source:
        return node, 1.0
    inner, further = _unscaled(inner)
    return _with_source(node, view.source, inner), factor * further


def _with_source(node: Node, old: Node, new: Node) -> Node:
    """The same chain of views, of another source."""
    if node is old:
        return new
    fields: Any = vars(node) | {'args': (_with_source(node.args[0], old, new), *node.args[1:])}
    return Node(**fields)


def _normalised_from(node: Node) -> Node | None:
    source = source_of(node)
    if source.op == 'normalize' and source.shape == node.shape and source.args[1:] == (2, 3, 1e-12):
        return source.args[0]
    return None


def _has_product(node: Node) -> bool:
    return any(source_of(x).op == 'matmul' for x in (node, *node.inputs()))


def _product(term: Term, square: Sides) -> tuple[Node, Node | None]:
    """The product of queries and keys in a term, and V2's factor on it for each head."""
    node, temperature = term.view.source, None
    if node.op == 'mul' and len(node.inputs()) == 2 and node.shape == square:
        product, factor = sorted(node.args, key=lambda x: -prod(x.shape))
        if (1,) * (4 - len(factor.shape)) + factor.shape == (1, square[1], 1, 1):
            node, temperature = source_of(product), reshape(factor, -1)
    if node.op != 'matmul' or node.shape != square or not term.view.is_whole():
        raise unexpected(node, PART)
    return node, temperature


def _table(term: Term, size: Sides, guards: Guards) -> tuple[Node, Sides | None]:
    """The bias for each offset and head, and the larger window that it is for, if any."""
    (table, index), (_, heads, area, _) = term.view.source.args, term.view.shape
    right = View.whole((area, area, heads)).permute(2, 0, 1).expand(*term.view.shape)
    if not term.view.moves_like(right) or table.shape[1:] != (heads,):
        raise unexpected(term.view.source, PART)
    rows = view_of(index)
    side = isqrt(prod(rows.source.shape))
    is_corner = side >= area and side * side == prod(rows.source.shape)
    if is_corner and rows.moves_like(View.whole((side, side)).slice(0, 0, area).slice(1, 0, area)):
        wholes = [size] if side == area else factorisations(side, [side] * len(size))
        for whole in wholes:
            fits = geometry.table_rows(whole) == table.shape[0] and all(
                map(int.__le__, size, whole)
            )
            if fits and _ask(rows.source, standard_tensors.is_standard_index, whole, guards):
                table = unary('sigmoid', table) if term.is_bounded else table
                table = table if term.factor == 1 else binary('mul', table, term.factor)
                return table, None if whole == size else whole
    raise Mismatch(f'{_name_of(rows.source, "its index of biases")} is not the standard one')


def _masked_value(term: Term, windows: Windows, guards: Guards) -> float:
    """What a term adds across the seams, if it is the shift's mask."""
    mask, (count, heads, area, _) = term.view.source, term.view.shape
    if mask.op not in ('input', 'constant'):
        raise unexpected(mask, PART)
    in_image = geometry.volume(geometry.grid(windows))
    right = View.whole((1, in_image, 1, area, area))
    right = right.expand(count // in_image, in_image, heads, area, area)
    is_shaped = term.view.moves_like(right) and prod(mask.shape) == in_image * area * area
    if is_shaped and mask.dtype.is_floating_point and not mask.requires_grad and term.factor > 0:
        # Without the extent's padding, so that many sizes share one standard mask.
        padded = Windows(geometry.padded_extent(windows), windows.size, windows.shift)
        tensor = mask.args[0] if mask.op == 'constant' else guards.values[mask.args[0]]
        value = min(standard_tensors.least(tensor), 0.0)
        found = _ask(mask, standard_tensors.masked_value, padded._replace(masked=value), guards)
        if found is not None:
            return term.factor * found
    raise Mismatch(f'{_name_of(mask, "its mask")} is not the standard one')


def _ask(node: Node, question: Any, key: Any, guards: Guards) -> Any:
    """Ask about a tensor's values: now for a constant, and at every call for an input."""
    if node.op == 'constant':
        return question(node.args[0], key)
    if node.op != 'input':
        raise unexpected(node, PART)
    return guards.value(node.args[0], question, key)


def _name_of(node: Node, otherwise: str) -> str:
    return node.origin if node.op == 'input' else otherwise

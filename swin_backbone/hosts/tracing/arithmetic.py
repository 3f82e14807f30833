"""The operations that compute, each as a function from nodes to a node. See `movement.py`.

A node's dtype is what torch would give it now, under autocast too: code may ask for it.
"""

from __future__ import annotations

from collections.abc import Sequence
from numbers import Real
from typing import Any

import torch

from ...torch_internals import autocast_dtype
from .graph import Node, derived
from .movement import axis, broadcast, clone, numbers, pair


def product_dtype(*operands: Node | None) -> torch.dtype:
    """The dtype in which a matrix product runs."""
    given = [x for x in operands if x is not None]
    low = autocast_dtype(given[0].device.type)
    dtypes = {x.dtype if low is None or x.dtype is torch.float64 else low for x in given}
    if len(dtypes) > 1 or len({x.device for x in given}) > 1:
        raise RuntimeError('its operands differ in dtype or device')
    return dtypes.pop()


def _careful_dtype(x: Node) -> torch.dtype:
    """The dtype of an operation that autocast runs in fp32, which it does not on a CPU."""
    if x.device.type == 'cpu' or autocast_dtype(x.device.type) is None:
        return x.dtype
    return torch.promote_types(x.dtype, torch.float32)


def binary(op: str, a: Any, b: Any) -> Node:
    """'add', 'sub', 'mul' or 'div', of two nodes or of a node and a number."""
    nodes = [x for x in (a, b) if isinstance(x, Node)]
    floats = [x for x in nodes if x.dtype.is_floating_point]
    if not floats or not all(isinstance(x, (Node, Real)) for x in (a, b)):
        raise ValueError('its operands are not floating-point numbers')
    deciding = [x for x in floats if x.shape] or floats
    dtype = torch.promote_types(deciding[0].dtype, deciding[-1].dtype)
    a, b = (x if isinstance(x, Node) else float(x) for x in (a, b))
    return derived(op, a, b, shape=broadcast(*(x.shape for x in nodes)), dtype=dtype)


def unary(op: str, x: Node) -> Node:
    """'sigmoid', 'tanh', 'relu', 'floor', 'neg' or 'exp'."""
    if not x.dtype.is_floating_point:
        raise ValueError('its operand is not a floating-point number')
    return derived(op, x, shape=x.shape, dtype=_careful_dtype(x) if op == 'exp' else x.dtype)


def invert(x: Node) -> Node:
    return derived('invert', x, shape=x.shape)


def clamp(input: Node, min: Any = None, max: Any = None) -> Node:
    for bound in (min, max):
        if isinstance(bound, Node) and bound.shape:
            raise ValueError('its bounds are not single numbers')
    return derived('clamp', input, min, max, shape=input.shape)


def masked_fill(x: Node, mask: Node, value: float) -> Node:
    return derived('masked_fill', x, mask, value, shape=broadcast(x.shape, mask.shape))


def cast(x: Node, dtype: torch.dtype, device: torch.device | None = None) -> Node:
    device = x.device if device is None else torch.empty(0, device=device).device
    if (dtype, device) == (x.dtype, x.device):
        return x
    requires_grad = x.requires_grad and dtype.is_floating_point
    return Node('cast', (x, device, dtype), x.shape, dtype, device, requires_grad)


def to(x: Node, *targets: Any, dtype: Any = None, device: Any = None, **options: bool) -> Node:
    for target in targets:
        if isinstance(target, Node):
            dtype, device = target.dtype, target.device
        elif isinstance(target, torch.dtype):
            dtype = target
        else:
            device = torch.device(target)
    is_copy = options.pop('copy', False)
    if options.keys() - {'non_blocking'}:
        raise ValueError(f'it is given {", ".join(options)}')
    result = cast(x, dtype or x.dtype, device)
    return clone(x) if is_copy and result is x else result


def linear(input: Node, weight: Node, bias: Node | None = None) -> Node:
    outputs, inputs = weight.shape
    if input.shape[-1] != inputs or (bias is not None and bias.shape != (outputs,)):
        raise RuntimeError(f'a weight of {weight.shape} does not fit {input.shape}')
    dtype = product_dtype(input, weight, bias)
    return derived('linear', input, weight, bias, shape=(*input.shape[:-1], outputs), dtype=dtype)


def matmul(input: Node, other: Node) -> Node:
    (*first, rows, depth), (*second, other_depth, columns) = input.shape, other.shape
    if depth != other_depth:
        raise RuntimeError(f'{input.shape} and {other.shape} cannot be multiplied')
    shape = (*broadcast(first, second), rows, columns)
    # A mask in fp32 makes mmdet's own attention fail with 16-bit weights. Ours takes it.
    return derived('matmul', input, other, shape=shape, dtype=product_dtype(other))


def conv2d(
    input: Node,
    weight: Node,
    bias: Node | None = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
) -> Node:
    (batch, channels, *sides), (outputs, in_group, *kernel) = input.shape, weight.shape
    geometry = pair(stride), pair(padding), pair(dilation)
    axes = zip(sides, kernel, *geometry)
    size = [(n + 2 * pad - spread * (k - 1) - 1) // by + 1 for n, k, by, pad, spread in axes]
    if len(sides) != 2 or min(size) < 1 or channels != in_group * groups:
        raise RuntimeError(f'a weight of {weight.shape} does not fit {input.shape}')
    shape, dtype = (batch, outputs, *size), product_dtype(input, weight, bias)
    return derived('conv2d', input, weight, bias, *geometry, groups, shape=shape, dtype=dtype)


def adaptive_avg_pool2d(input: Node, output_size: Any) -> Node:
    size = pair(output_size)
    return derived('pool', input, size, shape=(*input.shape[:-2], *size))


def layer_norm(
    input: Node,
    normalized_shape: Sequence[int],
    weight: Node | None = None,
    bias: Node | None = None,
    eps: float = 1e-5,
) -> Node:
    shape = numbers([normalized_shape])
    if shape != input.shape[-1:] or any(x is not None and x.shape != shape for x in (weight, bias)):
        raise ValueError('it is not over the last axis')
    dtype = _careful_dtype(input)
    return derived('layer_norm', input, shape, weight, bias, eps, shape=input.shape, dtype=dtype)


def softmax(input: Node, dim: int, _stacklevel: int = 3, dtype: Any = None) -> Node:
    x = input if dtype is None else cast(input, dtype)
    return derived('softmax', x, axis(x, dim), shape=x.shape, dtype=dtype or _careful_dtype(x))


def normalize(input: Node, p: float = 2.0, dim: int = 1, eps: float = 1e-12) -> Node:
    dtype = _careful_dtype(input)
    return derived('normalize', input, p, axis(input, dim), eps, shape=input.shape, dtype=dtype)


def gelu(input: Node, approximate: str = 'none') -> Node:
    return derived('gelu', input, approximate, shape=input.shape)


def sum_over(input: Node, dim: int) -> Node:
    dim = axis(input, dim)
    shape = input.shape[:dim] + input.shape[dim + 1 :]
    return derived('sum', input, dim, shape=shape, dtype=_careful_dtype(input))


def scaled_dot_product_attention(
    query: Node,
    key: Node,
    value: Node,
    attn_mask: Node | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
) -> Node:
    if dropout_p or is_causal:
        raise ValueError('it is causal' if is_causal else 'it has dropout')
    if not query.shape == key.shape == value.shape:
        raise ValueError('its queries, keys and values differ in shape')
    scale = query.shape[-1] ** -0.5 if scale is None else float(scale)
    dtype = product_dtype(query, key, value)
    return derived('attention', query, key, value, attn_mask, scale, shape=query.shape, dtype=dtype)


def grid_sample(
    input: Node,
    grid: Node,
    mode: str = 'bilinear',
    padding_mode: str = 'zeros',
    align_corners: bool | None = None,
) -> Node:
    if (mode, padding_mode, align_corners) != ('bilinear', 'zeros', False):
        raise ValueError('it samples in another way than deformable attention does')
    dtype = torch.promote_types(input.dtype, grid.dtype)
    if autocast_dtype(input.device.type) is not None:
        dtype = torch.promote_types(dtype, torch.float32)
    shape = (*input.shape[:2], *grid.shape[1:3])
    return derived('grid_sample', input, grid, shape=shape, dtype=dtype)


def dropout(input: Node, p: float = 0.5, training: bool = True, inplace: bool = False) -> Node:
    if not (training and p):
        return input
    if inplace:
        raise ValueError('it works in place')
    return derived('dropout', input, p, shape=input.shape)


def bernoulli(x: Node, p: float = 0.5) -> Node:
    """Of `bernoulli_`, on a new tensor."""
    if x.op != 'empty' or not isinstance(p, Real):
        raise ValueError('it draws for more than a drop-path')
    return derived('bernoulli', x, p, shape=x.shape)


def new(op: str, *sides: Any, size: Any = None, dtype: Any = None, device: Any = None) -> Node:
    """'empty' or 'rand'. The caller has filled in the dtype and the device."""
    shape, device = numbers(sides or [size]), torch.empty(0, device=device).device
    return Node(op, (shape, dtype, device), shape, dtype, device)

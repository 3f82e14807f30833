"""Every tensor operation that traced code may use, by torch's name; and how a node is computed."""

from __future__ import annotations

import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from . import arithmetic, movement
from .arithmetic import binary, cast, unary

# torch's functions and methods, as functions from nodes to nodes.
RULES: dict[str, Callable[..., Any]] = {
    **{
        name: getattr(movement, name)
        for name in """reshape flatten unflatten unsqueeze squeeze permute transpose expand repeat
        contiguous clone select index_select unbind split chunk cat stack roll pad unfold""".split()
    },
    **{
        name: getattr(arithmetic, name)
        for name in """clamp masked_fill to linear matmul conv2d adaptive_avg_pool2d layer_norm
        softmax normalize gelu scaled_dot_product_attention grid_sample dropout""".split()
    },
    **{name: partial(unary, name) for name in 'sigmoid tanh relu floor neg exp'.split()},
    **{name: partial(binary, name) for name in 'add sub mul div'.split()},
    'rearrange': movement.rearrange,
    'view': movement.reshape,
    'view_as': lambda x, other: movement.reshape(x, other.shape),
    'expand_as': lambda x, other: movement.expand(x, other.shape),
    't': lambda x: movement.permute(x, 1, 0),
    'concat': movement.cat,
    'bmm': arithmetic.matmul,
    'sum': arithmetic.sum_over,
    'clip': arithmetic.clamp,
    'type': cast,
    'type_as': lambda x, other: cast(x, other.dtype, other.device),
    'float': lambda x: cast(x, torch.float32),
    'half': lambda x: cast(x, torch.float16),
    'bfloat16': lambda x: cast(x, torch.bfloat16),
    'long': lambda x: cast(x, torch.int64),
    '__getitem__': movement.getitem,
    '__matmul__': arithmetic.matmul,
    '__neg__': partial(unary, 'neg'),
    '__invert__': arithmetic.invert,
}
# Those that write their result into their first argument.
IN_PLACE: dict[str, Callable[..., Any]] = {
    **{f'{name}_': RULES[name] for name in 'add sub mul div floor relu clamp masked_fill'.split()},
    'bernoulli_': arithmetic.bernoulli,
    'zero_': lambda x: movement.derived('zero', x, shape=x.shape),
}
for _name, _op in dict(add='add', sub='sub', mul='mul', truediv='div').items():
    RULES[f'__{_name}__'] = IN_PLACE[f'__i{_name}__'] = partial(binary, _op)
    RULES[f'__r{_name}__'] = lambda a, b, op=_op: binary(op, b, a)

# Tensors that depend on no input, such as masks, are really computed. These may be used too.
FOR_CONSTANTS = set(
    """abs all any bool ceil cumsum eq fill_ flip ge gt int item le log log2 logical_not lt max
    meshgrid min ne prod repeat_interleave sign sqrt tolist where __abs__ __and__ __bool__ __eq__
    __float__ __floordiv__ __ge__ __gt__ __index__ __int__ __le__ __lt__ __mod__ __ne__ __or__
    __pow__ __setitem__""".split()
)
FACTORIES = {'arange', 'as_tensor', 'full', 'linspace', 'ones', 'tensor', 'zeros'}


def _roll(x: Tensor, shifts: tuple[int, ...]) -> Tensor:
    dims = [dim for dim, shift in enumerate(shifts) if shift]
    return x.roll([shifts[dim] for dim in dims], dims)


def _slice(x: Tensor, dim: int, start: int, stop: int, step: int) -> Tensor:
    return x[(slice(None),) * dim + (slice(start, stop, step),)]


# How to compute a node from its arguments.
FUNCTIONS: dict[str, Callable[..., Any]] = dict(
    reshape=torch.reshape,
    permute=torch.permute,
    expand=lambda x, shape: x.expand(shape),
    contiguous=lambda x: x.contiguous(),
    clone=torch.clone,
    select=torch.select,
    slice=_slice,
    scatter=torch.slice_scatter,
    rows=operator.getitem,
    cat=lambda dim, *tensors: torch.cat(tensors, dim),
    roll=_roll,
    pad=F.pad,
    cast=lambda x, device, dtype: x.to(device, dtype),
    add=operator.add,
    sub=operator.sub,
    mul=operator.mul,
    div=operator.truediv,
    neg=operator.neg,
    invert=operator.invert,
    sigmoid=torch.sigmoid,
    tanh=torch.tanh,
    relu=torch.relu,
    floor=torch.floor,
    exp=torch.exp,
    clamp=torch.clamp,
    masked_fill=torch.masked_fill,
    zero=lambda x: x.clone().zero_(),
    linear=F.linear,
    matmul=torch.matmul,
    conv2d=torch.conv2d,
    pool=F.adaptive_avg_pool2d,
    layer_norm=F.layer_norm,
    softmax=torch.softmax,
    normalize=F.normalize,
    gelu=lambda x, approximate: F.gelu(x, approximate=approximate),
    sum=torch.sum,
    attention=lambda q, k, v, mask, scale: F.scaled_dot_product_attention(
        q, k, v, mask, scale=scale
    ),
    grid_sample=partial(F.grid_sample, align_corners=False),
    dropout=F.dropout,
    empty=lambda shape, dtype, device: torch.empty(shape, dtype=dtype, device=device),
    rand=lambda shape, dtype, device: torch.rand(shape, dtype=dtype, device=device),
    bernoulli=lambda x, p: x.bernoulli_(p),
    call=lambda module, x: module(x),
    in_place=lambda x, name, *others: getattr(x, name)(*others),
)

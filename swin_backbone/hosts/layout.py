"""Where a copy keeps its parts. The names are the authors', and those that others gave them."""

from __future__ import annotations

from typing import Any, NamedTuple

from torch import nn

from ..fusion import NotFusable
from ..torch_internals import members

# The module that takes tokens, and within it the two linear layers.
_MLPS = (
    ('mlp', 'fc1', 'fc2'),
    ('mlp', 'linear1', 'linear2'),
    ('mlp', '0', '3'),
    ('ffn.layers', '0.0', '1'),
)
CONVOLUTIONS = ('proj', 'projection')  # of a stem


class Layout(NamedTuple):
    """The paths of a block's parts, such as 'mlp.fc1'. None for a part that it lacks."""

    attention: str  # the module that takes windows
    mlp: str
    expand: str
    contract: str
    drop_paths: tuple[str | None, str | None]
    beside: str | None  # HAT's convolutions, beside attention
    after: str | None  # a norm of the block's result, which V2 has in every few blocks


def at(module: Any, path: str) -> Any:
    """The submodule at `path`, or None."""
    for name in path.split('.'):
        if module is not None:
            module = members(module).get(name)
    return module


def holder(module: Any, path: str) -> tuple[Any, str]:
    """The parent of the submodule at `path`, and the name that it has there."""
    parents, _, name = path.rpartition('.')
    return at(module, parents) if parents else module, name


def first(module: nn.Module, *paths: str) -> str | None:
    return next((path for path in paths if at(module, path) is not None), None)


def is_block(module: nn.Module) -> bool:
    """Whether the module has two norms, a shift, and attention with a bias for each offset."""
    path = first(module, 'attn.w_msa', 'attn')
    if path is None or not _has(module, 'norm1', 'norm2'):
        return False
    attn = at(module, path)
    has_bias = hasattr(attn, 'relative_position_bias_table') or _has(attn, 'cpb_mlp')
    has_shift = hasattr(holder(module, path)[0], 'shift_size')
    return has_bias and has_shift and _has(attn, 'qkv', 'proj')


def is_merge(module: nn.Module) -> bool:
    return _has(module, 'reduction') and isinstance(at(module, 'norm'), nn.LayerNorm)


def is_stem(module: nn.Module) -> bool:
    """Whether the module has a convolution that cuts patches, and a norm."""
    conv = at(module, first(module, *CONVOLUTIONS) or '')
    cuts_patches = isinstance(conv, nn.Conv2d) and conv.kernel_size == conv.stride
    return cuts_patches and isinstance(at(module, 'norm'), nn.LayerNorm)


def of_block(block: nn.Module) -> Layout:
    """Raises NotFusable if the block's parts have other names."""
    attention = first(block, 'attn.w_msa', 'attn')
    for mlp, *names in _MLPS:
        expand, contract = (f'{mlp}.{name}' for name in names)
        if attention and _has(block, expand, contract):
            drop_paths = (
                first(block, 'drop_path1', 'drop_path', 'attn.drop'),
                first(block, 'drop_path2', 'drop_path', 'ffn.dropout_layer'),
            )
            others = first(block, 'conv_block'), first(block, 'norm3')
            return Layout(attention, mlp, expand, contract, drop_paths, *others)
    raise NotFusable('its attention or its MLP has other layers than usual')


def _has(module: nn.Module, *paths: str) -> bool:
    return all(at(module, path) is not None for path in paths)

"""Seeing through wrappers. LoRA, `nn.Sequential` and torch.compile each add to a tensor's key."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping
from typing import Any

from torch import Tensor

# A Swin's keys as a tree, with '#' for any number. A tensor is None.
_LAYER = dict.fromkeys(['weight', 'bias'])
_ATTENTION = {
    'qkv': _LAYER,
    'proj': _LAYER,
    'cpb_mlp': {'0': _LAYER, '2': _LAYER},
    **dict.fromkeys(['relative_position_bias_table', 'logit_scale', 'q_bias', 'v_bias']),
    **dict.fromkeys(['relative_position_index', 'relative_coords_table']),
}
_BLOCK = {
    'norm1': _LAYER,
    'attn': {'w_msa': _ATTENTION},
    'norm2': _LAYER,
    'ffn': {'layers': {'0': {'0': _LAYER}, '1': _LAYER}},
}
_SWIN = {
    'patch_embed': {'projection': _LAYER, 'norm': _LAYER},
    'absolute_pos_embed': None,
    'stages': {'#': {'blocks': {'#': _BLOCK}, 'downsample': {'norm': _LAYER, 'reduction': _LAYER}}},
    'norm#': _LAYER,
}


def standard_names(tensors: Mapping[str, Any], originals: Collection[str] = ()) -> dict[str, str]:
    """Standard name -> key, for the tensors that every Swin has. An adapter's are left out.

    Of several layers within one wrapper, the Swin's own is the one in `originals`, or else the
    largest.
    """
    layers: dict[str, dict[str, list[str]]] = {}  # standard layer -> actual layer -> tensors
    for key in tensors:
        layer, _, leaf = key.rpartition('.')
        standard, node = _follow(layer)
        if isinstance(tensors[key], Tensor) and node.get(leaf, {}) is None:
            layers.setdefault(standard, {}).setdefault(layer, []).append(leaf)

    names = {}
    for standard, found in layers.items():
        layer = max(
            found,
            key=lambda name: (
                name == standard,  # noqa: B023
                name in originals,
                sum(tensors[_join(name, leaf)].numel() for leaf in found[name]),  # noqa: B023
            ),
        )
        names.update({_join(standard, leaf): _join(layer, leaf) for leaf in found[layer]})
    return names


def _follow(layer: str) -> tuple[str, Mapping[str, Any]]:
    """A layer's standard name, and its place in the tree. Names that a Swin lacks are skipped."""
    node: Any = _SWIN
    standard: list[str] = []
    for name in layer.split('.'):
        child = node.get(name) or node.get(re.sub(r'\d+$', '#', name))
        if child:
            node = child
            standard.append(name)
        elif not standard and name:  # beside the Swin's parts, and not within one
            return layer, {}
    return '.'.join(standard), node


def _join(layer: str, leaf: str) -> str:
    return f'{layer}.{leaf}' if layer else leaf

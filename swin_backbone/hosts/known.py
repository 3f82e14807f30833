"""Which modules may be a Swin's blocks, merges and stems, or hold a deformable operator.

They go by the names of their parts. That only says where to look: tracing tells what each computes.
"""

from __future__ import annotations

import inspect
from collections.abc import Iterator
from typing import Any, NamedTuple

from torch import nn

from ..fusion import Fusable
from ..torch_internals import members
from .patterns import roles

# The authors' and transformers' names for a block's norms.
_NORMS = ({'norm1', 'norm2'}, {'layernorm_before', 'layernorm_after'})
_BIASES = {'relative_position_bias_table', 'relative_coords_table'}
_DEFORMABLE = {'sampling_offsets', 'attention_weights', 'value_proj', 'output_proj'}


class Part(NamedTuple):
    """A module that our steps may stand in for."""

    module: nn.Module
    role: str  # one of those in `patterns/roles.py`


def parts_of(model: nn.Module) -> list[Part]:
    """Every such module of a model, once."""
    found: dict[nn.Module, str] = {}
    for module in model.modules():
        if is_block(module):
            found[module] = roles.BLOCK
        elif _is_deformable_attention(module):
            found[module] = roles.DEFORMABLE_ATTENTION
        elif _calls_deformable_conv(module):
            found[module] = roles.DEFORMABLE_CONV
        elif type(module).__name__ == 'MaskFormerFusionHead':
            found[module] = roles.MASK_HEAD
        else:
            found.update((part, role) for part, role in _beside(module) if part not in found)
    return [Part(*item) for item in found.items()]


def is_block(module: nn.Module) -> bool:
    """Whether the module has two norms, a shift, and a bias for each offset; and is not ours."""
    if isinstance(module, Fusable) or not any(names <= members(module).keys() for names in _NORMS):
        return False
    parts = [set(_own_names(part)) for part in module.modules()]
    biases = sum(bool(names & _BIASES) for names in parts)  # a whole backbone has many
    return biases == 1 and any('shift_size' in names for names in parts)


def _own_names(module: nn.Module) -> Iterator[str]:
    yield from vars(module)
    yield from (name for name, _ in module.named_parameters(recurse=False))
    yield from (name for name, _ in module.named_buffers(recurse=False))


def _is_deformable_attention(module: nn.Module) -> bool:
    return _DEFORMABLE <= members(module).keys()


def _calls_deformable_conv(module: nn.Module) -> bool:
    """Whether its `forward` names torchvision's function. mmcv's layers reach us by its ops."""
    for kind in type(module).__mro__:
        forward: Any = vars(kind).get('forward')
        if inspect.isfunction(forward) and 'deform_conv2d' in forward.__code__.co_names:
            return not kind.__module__.startswith('mmcv.')
    return False


def _beside(parent: nn.Module) -> Iterator[Part]:
    """The parts that count only beside a block or deformable attention: others have their like."""
    children = [child for child in parent.children() if not isinstance(child, Fusable)]
    if any(map(_is_deformable_attention, children)):
        yield Part(parent, roles.LAYER)
        yield from (Part(child, roles.LAYER) for child in children if type(child).__name__ == 'FFN')
    found = [Part(child, roles.MERGE) for child in children if _is_merge(child)]
    found += [Part(child, roles.STEM) for child in children if _is_stem(child)]
    if found and any(map(is_block, parent.modules())):
        yield from found


def _is_merge(module: nn.Module) -> bool:
    parts = members(module)
    return parts.get('reduction') is not None and ('norm' in parts or 'sampler' in parts)


def _is_stem(module: nn.Module) -> bool:
    """Whether its only weights are those of a convolution that cuts patches, and of a norm."""
    layers = [child for child in module.children() if next(child.parameters(), None) is not None]
    if len(layers) != 2 or not isinstance(layers[0], nn.Conv2d):
        return False
    return layers[0].kernel_size == layers[0].stride and isinstance(layers[1], nn.LayerNorm)

"""What was saved in a file -> the one Swin backbone in it."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..errors import CheckpointError
from .rename import STEMS, rename

_CONTAINERS = ('state_dict.', 'model.', 'model_state_dict.', 'module.')
_NEVER_WEIGHTS = ('optimizer', 'message_hub', 'meta')
_MAX_NESTING = 3

# Models whose names are nearly Swin's, but which compute something else.
_LOOK_ALIKES = {
    r'\.spatial_mlp\.': 'a Swin-MLP, which has no attention',
    r'\.meta_mlp\.': "one of timm's swinv2_cr models, whose position bias is not SwinV2's",
    r'\._moe_layer\.': 'a Swin-MoE',
    r'\.blocks\.\d+\.norm3\.': 'a SwinV2 huge or giant, with extra norms inside its stages',
}


@dataclass
class Backbone:
    """The Swin that was found in a file."""

    source: str  # what the user called the file
    family: str  # the library whose layout it has
    prefix: str  # what its keys begin with
    tensors: dict[str, Tensor]  # under our names
    dropped: list[str]  # the file's names of all else
    pos_grid: tuple[int, int] | None  # of the position embedding, where the file shows it
    other_copies: list[str]  # prefixes of backbones outside the main weights, such as an average
    stated_windows: tuple[int, ...] = ()  # those that V2 was trained with, by its config.json


def find_backbone(content: Any, source: str, prefix: str | None = None) -> Backbone:
    """The one Swin in what a file held, or the one under `prefix`. Raises CheckpointError."""
    if not isinstance(content, Mapping):
        raise CheckpointError(f'{source} holds a {type(content).__name__}, not named weights')
    tensors = _flatten(content, '', set())
    stems = {
        key[: -len(stem)]: stem
        for key in tensors
        for stem in STEMS
        if key.endswith(stem) and _is_swin(tensors, key[: -len(stem)], stem)
    }
    container = next(
        (
            name
            for name in _CONTAINERS
            if isinstance(content.get(name[:-1]), Mapping)
            and any(p.startswith(name) for p in stems)
        ),
        '',
    )
    if not stems:
        raise CheckpointError(f'{source} holds no Swin Transformer: {_guess(tensors)}')
    chosen = _choose(list(stems), container, prefix, source)
    scope = container if chosen.startswith(container) else chosen.partition('.')[0] + '.'

    own = {key[len(chosen) :]: value for key, value in tensors.items() if key.startswith(chosen)}
    # transformers keeps a backbone's output norms beside its body.
    beside = re.sub(r'[^.]+\.$', '', chosen)
    norms = [key for key in tensors if key.startswith(f'{beside}hidden_states_norms.')]
    own.update({key[len(beside) :]: tensors[key] for key in norms})
    outside = [
        key[len(scope) :]
        for key in tensors
        if key.startswith(scope) and not key.startswith(chosen) and key not in norms
    ]
    _refuse_look_alikes(own, stems[chosen], source)
    try:
        family, renamed, dropped, grid = rename(own, stems[chosen])
    except (KeyError, IndexError, RuntimeError) as error:
        raise CheckpointError(f'{source} has an incomplete or misshapen Swin: {error!r}') from error
    copies = [found for found in stems if not found.startswith(scope)]
    return Backbone(source, family, chosen[len(scope) :], renamed, dropped + outside, grid, copies)


def _flatten(
    content: Mapping[Any, Any], prefix: str, seen: set[int], depth: int = 0
) -> dict[str, Tensor]:
    """Every tensor in nested mappings, by its dotted key."""
    seen.add(id(content))
    tensors = {}
    for key, value in content.items():
        if isinstance(value, Tensor):
            tensors[f'{prefix}{key}'] = value
        elif isinstance(value, np.ndarray) and value.dtype.kind in 'fi':
            tensors[f'{prefix}{key}'] = torch.from_numpy(np.require(value, requirements=['C', 'W']))
        elif (
            isinstance(value, Mapping)
            and depth < _MAX_NESTING
            and key not in _NEVER_WEIGHTS
            and id(value) not in seen
        ):
            tensors.update(_flatten(value, f'{prefix}{key}.', seen, depth + 1))
    return tensors


def _is_swin(tensors: dict[str, Tensor], prefix: str, stem: str) -> bool:
    """Whether Swin's blocks follow a stem. ViT, ConvNeXt and others name their stems alike."""
    first_block = re.compile(re.escape(prefix) + STEMS[stem])
    return (not prefix or prefix.endswith('.')) and any(map(first_block.match, tensors))


def _choose(found: list[str], container: str, prefix: str | None, source: str) -> str:
    """The one of the `found` prefixes that the user means."""
    main = [full for full in found if full.startswith(container)]
    matches = main
    if prefix is not None:
        wanted = prefix.strip('.') + '.' if prefix.strip('.') else ''
        spellings = (container + wanted, f'{container}module.{wanted}', wanted)
        exact = [full for full in spellings if full in found]
        matches = exact[:1] or [full for full in found if full.startswith(spellings)]
    if len(matches) == 1:
        return matches[0]
    listed = ', '.join(repr(full[len(container) :] if full in main else full) for full in found)
    if not matches:
        raise CheckpointError(f'{source} has no backbone under prefix={prefix!r}, only: {listed}')
    raise CheckpointError(f'{source} holds several backbones. Choose with prefix=, from: {listed}')


def _refuse_look_alikes(tensors: dict[str, Tensor], stem: str, source: str) -> None:
    def has(pattern: str) -> bool:
        return any(re.search(pattern, key) for key in tensors)

    kinds = [kind for pattern, kind in _LOOK_ALIKES.items() if has(pattern)]
    if tensors[stem].dim() == 5:
        kinds.append('a video Swin, whose windows also span time')
    if has(r'\.cpb_mlp\.') and not has(r'\.logit_scale$'):
        kinds.append('a Swin-MoE, which has a bias MLP without cosine attention')
    if not has(r'relative_position_bias_table$|\.logit_scale$'):
        kinds.append('a model with neither the bias tables of V1 nor the logit scales of V2')
    if kinds:
        raise CheckpointError(f'{source} is no Swin V1 or V2 for images, but {kinds[0]}')


def _guess(tensors: dict[str, Tensor]) -> str:
    """What a file without a Swin seems to hold, for the error."""
    if not tensors:
        return 'it has no tensors'
    if any(key.endswith('layer1.0.conv1.weight') for key in tensors):
        return 'it looks like a ResNet'
    return f'its tensors begin with {", ".join(list(tensors)[:3])}'

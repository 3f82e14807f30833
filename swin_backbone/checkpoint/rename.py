"""Every family's names and layouts -> OpenMMLab's, which are ours."""

from __future__ import annotations

import math
import re

import torch
from torch import Tensor

from .architecture import STEM, count_stages

Rules = tuple[tuple[str, str], ...]

_AUTHORS_STEM = 'patch_embed.proj.weight'
_TORCHVISION_STEM = 'features.0.0.weight'
_TRANSFORMERS_STEM = 'embeddings.patch_embeddings.projection.weight'

# A stem's name -> how a block's name begins in that family.
STEMS = {
    STEM: r'stages\.\d+\.blocks\.\d+\.attn\.w_msa\.',
    _AUTHORS_STEM: r'layers[._]\d+\.blocks\.\d+\.',
    _TORCHVISION_STEM: r'features\.1\.0\.attn\.qkv\.',
    _TRANSFORMERS_STEM: r'encoder\.layers\.\d+\.blocks\.\d+\.',
}

# torchvision's and transformers' rules lead to the authors' names, and the authors' to ours.
_AUTHORS: Rules = (
    (r'^patch_embed\.proj\.', 'patch_embed.projection.'),
    (r'^layers[._](?=\d+\.(blocks|downsample)\.)', 'stages.'),
    (r'\.attn\.', '.attn.w_msa.'),
    (r'\.rpe_mlp\.', '.cpb_mlp.'),
    (r'\.mlp\.fc1\.', '.ffn.layers.0.0.'),
    (r'\.mlp\.fc2\.', '.ffn.layers.1.'),
)
_TORCHVISION: Rules = (
    (r'^features\.0\.0\.', 'patch_embed.proj.'),
    (r'^features\.0\.2\.', 'patch_embed.norm.'),
    *((rf'^features\.{2 * s + 1}\.', f'layers.{s}.blocks.') for s in range(8)),
    *((rf'^features\.{2 * s + 2}\.', f'layers.{s}.downsample.') for s in range(8)),
    (r'\.mlp\.0\.', '.mlp.fc1.'),
    (r'\.mlp\.3\.', '.mlp.fc2.'),
)
_TRANSFORMERS: Rules = (
    (r'^embeddings\.patch_embeddings\.projection\.', 'patch_embed.proj.'),
    (r'^embeddings\.norm\.', 'patch_embed.norm.'),
    (r'^embeddings\.position_embeddings$', 'absolute_pos_embed'),
    (r'^encoder\.layers\.', 'layers.'),
    (r'\.layernorm_before\.', '.norm1.'),
    (r'\.layernorm_after\.', '.norm2.'),
    (r'\.attention\.(output\.dense|o_proj)\.', '.attn.proj.'),
    (r'\.attention\.(self\.|relative_position_bias\.)?', '.attn.'),
    (r'\.attn\.(q|k|v)(uery|ey|alue|_proj)\.', r'.attn.\1.'),
    (r'\.continuous_position_bias_mlp\.', '.cpb_mlp.'),
    (r'\.intermediate\.dense\.', '.mlp.fc1.'),
    (r'\.output\.dense\.', '.mlp.fc2.'),
    (r'^layernorm\.', 'norm.'),
    *((rf'^hidden_states_norms\.(stage{s + 1}|{s})\.', f'norm{s}.') for s in range(8)),
)

_OURS = re.compile(r'patch_embed\.|stages\.\d{1,3}\.|norm\d*\.(weight|bias)$|absolute_pos_embed$')
_MERGE = re.compile(r'stages\.(\d+)(\.downsample\..*)')


def rename(
    tensors: dict[str, Tensor], stem: str
) -> tuple[str, dict[str, Tensor], list[str], tuple[int, int] | None]:
    """Give a backbone our names and layouts. `stem` is the key of its first convolution.

    Returns its family, its tensors, the names of all others, and its position grid if it shows one.
    """
    family, rules = {
        STEM: ('OpenMMLab', ()),
        _AUTHORS_STEM: ("the authors'", _AUTHORS),
        _TORCHVISION_STEM: ('torchvision', _TORCHVISION + _AUTHORS),
        _TRANSFORMERS_STEM: ('transformers', _TRANSFORMERS + _AUTHORS),
    }[stem]
    ours, dropped = {}, []
    for key, value in tensors.items():
        name = key
        for pattern, replacement in rules:
            name = re.sub(pattern, replacement, name)
        if not _OURS.match(name):
            dropped.append(key)
        elif not name.endswith('.attn_mask'):  # valid for one image size only
            ours[name] = value

    merges = {int(match[1]) for match in map(_MERGE.match, ours) if match}
    if merges and 0 not in merges:  # these put a merge at the start of the next stage
        family = 'mmpretrain' if stem == STEM else 'timm'
        ours = {_MERGE.sub(_one_stage_earlier, key): value for key, value in ours.items()}
    if stem != STEM:
        _interleave_merges(ours)
        _join_qkv(ours)
    dropped += _place_final_norm(ours)
    return family, ours, dropped, _flatten_position_embedding(ours, family)


def _one_stage_earlier(match: re.Match[str]) -> str:
    return f'stages.{int(match[1]) - 1}{match[2]}'


def _interleave_merges(tensors: dict[str, Tensor]) -> None:
    """Reorder each merge's inputs: the authors' column (2 dx + dy) C + c is our 4 c + 2 dy + dx."""
    for key in [key for key in tensors if key.endswith('.downsample.reduction.weight')]:
        merge, columns = key.removesuffix('reduction.weight'), tensors[key].shape[1]
        for name in (key, f'{merge}norm.weight', f'{merge}norm.bias'):
            if name in tensors and tensors[name].shape[-1] == columns:  # not V2's, which is after
                by_offset = tensors[name].unflatten(-1, (2, 2, -1))
                tensors[name] = by_offset.transpose(-1, -3).flatten(-3)


def _join_qkv(tensors: dict[str, Tensor]) -> None:
    """Join the weights of q, k and v. V1 gets one bias too, and V2 one for q and one for v."""
    for block in [
        key.removesuffix('proj.weight') for key in tensors if key.endswith('msa.proj.weight')
    ]:
        is_v2 = f'{block}logit_scale' in tensors
        for leaf in ('weight',) if is_v2 else ('weight', 'bias'):
            if f'{block}q.{leaf}' in tensors:
                parts = [tensors.pop(f'{block}{part}.{leaf}') for part in 'qkv']
                tensors[f'{block}qkv.{leaf}'] = torch.cat(parts)
        if is_v2 and f'{block}q.bias' in tensors:
            for part in 'qv':
                tensors[f'{block}{part}_bias'] = tensors.pop(f'{block}{part}.bias')
        if is_v2 and f'{block}qkv.bias' in tensors:  # torchvision zeroes the middle as it runs
            q_bias, _, v_bias = tensors.pop(f'{block}qkv.bias').chunk(3)
            tensors[f'{block}q_bias'], tensors[f'{block}v_bias'] = q_bias, v_bias


def _place_final_norm(tensors: dict[str, Tensor]) -> list[str]:
    """Make a classifier's norm that of the last map. Returns its names if that has one already."""
    final = {
        leaf: tensors.pop(f'norm.{leaf}')
        for leaf in ('weight', 'bias')
        if f'norm.{leaf}' in tensors
    }
    if any(re.match(r'norm\d', key) for key in tensors):
        return [f'norm.{leaf}' for leaf in final]
    last = count_stages(tensors) - 1
    tensors.update({f'norm{last}.{leaf}': value for leaf, value in final.items()})
    return []


def _flatten_position_embedding(tensors: dict[str, Tensor], family: str) -> tuple[int, int] | None:
    """Make the position embedding (1, tokens, C). Returns its grid, if it had that shape."""
    embedding = tensors.get('absolute_pos_embed')
    if embedding is None:
        return None
    if embedding.dim() == 4:  # (1, C, H, W)
        tensors['absolute_pos_embed'] = embedding.flatten(2).transpose(1, 2)
        return embedding.shape[2], embedding.shape[3]
    rows = embedding.shape[1]
    if family == 'transformers' and rows > 1 and math.isqrt(rows - 1) ** 2 == rows - 1:
        tensors['absolute_pos_embed'] = embedding[:, 1:]  # the slot of a class token
    return None

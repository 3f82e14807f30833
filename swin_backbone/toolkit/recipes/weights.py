"""`--weights`: starting any config from a backbone, or from a whole model."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mmengine.config import Config

from ... import checkpoint
from ...errors import UsageError
from ...openmmlab import loaders
from ..config_tree import dicts_in
from ..runs.directory import RunDirectory
from ..runs.trained import open_trained

_FIRST_HEAD_WEIGHTS = ('neck.lateral_convs.0.conv.weight', 'decode_head.bottleneck.conv.weight')


@dataclass(frozen=True)
class Weights:
    location: str
    content: Any

    @classmethod
    def read(cls, given: str) -> Weights:
        """`given` is whatever `init_cfg` takes, or a run's directory."""
        path = Path(given).expanduser()
        if path.is_dir() and RunDirectory(path).config:
            path = Path(open_trained(str(path))[1])
        location = str(path.absolute()) if path.exists() else given
        return cls(location, loaders.load(location))

    @property
    def tensors(self) -> Mapping[str, Any]:
        content = self.content if isinstance(self.content, Mapping) else {}
        saved = content.get('state_dict', content)
        return {str(key).removeprefix('module.'): value for key, value in saved.items()}

    def heads_for(self, cfg: Config) -> list[str]:
        """The parts of the config's model, other than the backbone, that the file has too."""
        parts = {key.partition('.')[0] for key in self.tensors}
        return sorted(parts & cfg.model.keys() - {'backbone'}) if 'backbone' in parts else []

    def head_width(self, cfg: Config) -> int | None:
        heads, tensors = tuple(self.heads_for(cfg)), self.tensors
        found = (key for key in _FIRST_HEAD_WEIGHTS if key in tensors and key.startswith(heads))
        return next((len(tensors[key]) for key in found), None)


def set_weights(cfg: Config, weights: Weights) -> str:
    """Replaces every start that the config names. Returns a line that says what is loaded."""
    owner = next((part for part in dicts_in(cfg.model) if part.get('backbone')), None)
    if owner is None:
        raise UsageError(f'--weights needs a model with a backbone, and {cfg.filename} has none')
    for part in (owner, owner['backbone']):
        part.pop('pretrained', None)
    if heads := weights.heads_for(cfg):
        owner['backbone']['init_cfg'], cfg.load_from = None, weights.location
        return f'{weights.location} (the backbone, and what fits of {", ".join(heads)})'
    owner['backbone']['init_cfg'] = dict(type='Pretrained', checkpoint=weights.location)
    if cfg.get('load_from'):
        cfg.load_from = None
    return f'{weights.location} (the backbone)'


def match_backbone(cfg: Config, weights: Weights, options: Collection[str]) -> None:
    """Give a recipe's backbone the architecture of the file's."""
    found = checkpoint.find_backbone(weights.content, weights.location)
    arguments, unknown = checkpoint.arguments_of(found, checkpoint.load_config(weights.location))
    if missing := [name for name in unknown if f'model.backbone.{name}' not in options]:
        raise UsageError(
            f'{weights.location} does not reveal its {missing[0]}. '
            f'Add --cfg-options model.backbone.{missing[0]}=VALUE'
        )
    if tuple(arguments['strides']) != (4, 2, 2, 2):
        raise UsageError(
            f'the recipes need a Swin with the strides (4, 2, 2, 2), and {weights.location} has '
            f'{arguments["strides"]}. Give a config that fits it'
        )
    del arguments['in_channels']  # the images decide that, and the stem is fitted to them
    cfg.model.backbone.update(arguments)

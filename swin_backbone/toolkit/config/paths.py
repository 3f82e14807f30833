"""The paths in a config, which must follow when data or a run is moved."""

from __future__ import annotations

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from mmengine.config import Config

from .lookup import dicts_in


def paths_in(cfg: Config) -> list[str]:
    """Return every text in the config that could be a path."""
    values = (value for part in dicts_in(cfg.to_dict()) for value in part.values())
    return [value for value in values if isinstance(value, str) and '\0' not in value]


def move_paths(cfg: Config, old: str | Path, new: str | Path, keys: Iterable[str] = ()) -> None:
    """Make every path at or below `old` lead to `new`: in the settings `keys`, or else in all."""
    prefix = os.path.join(old, '')

    def moved(value: Any) -> Any:
        if isinstance(value, dict):
            for key, child in list(dict.items(value)):
                value[key] = moved(child)
        elif isinstance(value, (list, tuple)):
            return type(value)(map(moved, value))
        elif isinstance(value, str) and value.startswith(prefix):
            return os.path.join(new, value[len(prefix) :])
        elif isinstance(value, str) and os.path.join(value, '') == prefix:
            return str(new)
        return value

    for key in keys or list(cfg.to_dict()):
        cfg[key] = moved(cfg[key])

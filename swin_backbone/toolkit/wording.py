"""Phrases that many messages share."""

from __future__ import annotations

import shlex
from collections.abc import Sequence
from pathlib import Path


def short_list(items: Sequence[object], most: int = 5, separator: str = ', ') -> str:
    """Join the first `most` items, and count the rest: 'a, b and 3 more'."""
    shown = separator.join(map(str, items[:most]))
    if len(items) <= most:
        return shown
    return f'{shown} and {len(items) - most} more'


def count_of(count: int, noun: str) -> str:
    """Return '1 image' or '2 images'."""
    return f'{count} {noun}' if count == 1 else f'{count} {noun}s'


def shell_path(path: str | Path) -> str:
    """Return a path as a user would type it in a shell."""
    path, here = Path(path).absolute(), Path.cwd()
    text = str(path.relative_to(here) if path.is_relative_to(here) else path)
    return shlex.quote(f'./{text}' if text.startswith('-') else text)

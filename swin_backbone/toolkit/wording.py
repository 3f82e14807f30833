"""Phrases that many messages share."""

from __future__ import annotations

import re
import shlex
import sys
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
    """Return a path as a user would type it in this system's shell."""
    path, here = Path(path).absolute(), Path.cwd()
    text = str(path.relative_to(here) if path.is_relative_to(here) else path)
    if text.startswith('-'):
        text = f'./{text}'
    return _quoted_for_windows(text) if sys.platform == 'win32' else shlex.quote(text)


def _quoted_for_windows(path: str) -> str:
    """Quote for cmd.exe, and for PowerShell too unless the path has a $, a ` or two %."""
    if re.fullmatch(r'[\w.:+\\/-]+', path):
        return path
    if path.count('%') < 2:
        return f'"{path}"'
    # cmd.exe fills in %NAME% within quotes too. A backslash must not escape the closing quote.
    pieces = (re.sub(r'\\$', r'\\\\', piece) for piece in path.split('%'))
    return '^%'.join(f'"{piece}"' if piece else '' for piece in pieces)

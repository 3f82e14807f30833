"""What the package tells its user: through `logging`, or mmengine's logger once that is in use."""

from __future__ import annotations

import logging
from collections.abc import Callable

from .torch_internals import constant_when_compiled

_write: Callable[[int, str], None] = logging.getLogger('swin_backbone').log
_said: dict[str, None] = {}


def redirect(write: Callable[[int, str], None]) -> None:
    """From now on, messages go to `write(level, message)`."""
    global _write
    _write = write


def info(message: str) -> None:
    _write(logging.INFO, message)


def warning(message: str) -> None:
    _write(logging.WARNING, message)


def said() -> list[str]:
    """All that went to `once`, in order: which paths ran, and why."""
    return list(_said)


@constant_when_compiled
def once(level: int, message: str) -> None:
    if message not in _said:
        _said[message] = None
        _write(level, message)

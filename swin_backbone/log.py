"""What the package tells its user, through the `logging` logger called 'swin_backbone'."""

from __future__ import annotations

import logging
import sys

from .torch_internals import constant_when_compiled

logger = logging.getLogger('swin_backbone')
info, warning = logger.info, logger.warning
_said: dict[str, None] = {}


@constant_when_compiled
def once(level: int, message: str) -> None:
    """Log `message`, unless this process has done so before."""
    if message not in _said:
        _said[message] = None
        logger.log(level, message)


def announce(message: str) -> None:
    """Log `message` as information. Where nobody has set up logging, it goes to stderr."""
    if logger.hasHandlers() or logger.level:
        logger.info(message)
    else:
        print(message, file=sys.stderr)


def said() -> list[str]:
    """Return all that went to `once`, in order: which paths ran, and why."""
    return list(_said)

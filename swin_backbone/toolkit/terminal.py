"""What reaches the terminal during a command. The log file gets everything."""

from __future__ import annotations

import io
import logging
import os
import sys
import warnings
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, redirect_stdout
from pathlib import Path
from typing import Any, cast

from mmengine.dist import get_rank
from mmengine.logging import MMLogger, print_log
from tqdm import tqdm

from .. import log
from ..openmmlab.logs import log_through_mmengine

_LIBRARIES = {'mmengine', 'mmcv', 'mmdet', 'mmseg', 'torch'}
_NONDETERMINISTIC = ' does not have a deterministic implementation'  # in torch's warning


class _Terminal(logging.Handler):
    """Shows our own messages and the warnings of others, each warning once."""

    def __init__(self, verbose: bool = False) -> None:
        super().__init__()
        self.verbose = verbose
        self.stream = sys.stdout  # which `log_only` redirects
        self.hides_others = False
        self.backlog: list[logging.LogRecord] | None = []  # until there is a log file
        self.warned: set[str] = set()
        self.displaced: list[tuple[MMLogger, logging.Handler]] = []

    def emit(self, record: logging.LogRecord) -> None:
        if self.backlog is not None:
            self.backlog.append(record)
        text, is_warning = record.getMessage(), record.levelno >= logging.WARNING
        is_wanted = record.name == log.logger.name or (is_warning and not self.hides_others)
        is_first_rank = not (get_rank() or int(os.environ.get('RANK', 0)))
        if self.verbose or not is_wanted or text in self.warned:
            return
        if is_warning:
            self.warned.add(text)
            text = f'{record.levelname.capitalize()}: {text}'
        if is_first_rank or record.levelno >= logging.ERROR:
            encoding = self.stream.encoding or 'utf-8'
            tqdm.write(text.encode(encoding, 'backslashreplace').decode(encoding), self.stream)
            self.stream.flush()


_terminal = _Terminal(verbose=True)  # outside a command, mmengine's own handler shows all


@contextmanager
def quiet_terminal(verbose: bool = False) -> Iterator[None]:
    """Show only our messages, and warnings. With `verbose`, show mmengine's whole log."""
    global _terminal
    outer = _terminal
    _terminal = _Terminal(verbose)
    log_through_mmengine()
    logger = MMLogger.get_current_instance()
    take_over_logger(logger)
    logger.addHandler(_terminal)  # under `verbose` too, to keep records for the log file
    showwarning = warnings.showwarning
    warnings.showwarning = cast(Any, _log_warning)
    try:
        yield
    finally:
        warnings.showwarning = showwarning
        for displaced_from, handler in _terminal.displaced:
            displaced_from.handlers[displaced_from.handlers.index(_terminal)] = handler
        logger.removeHandler(_terminal)
        _terminal = outer


def take_over_logger(logger: MMLogger) -> None:
    """Take over the logger that a Runner has made. Its file also gets what was logged before."""
    for index, handler in enumerate(logger.handlers):
        if type(handler) is logging.StreamHandler and not _terminal.verbose:
            _terminal.displaced.append((logger, handler))
            logger.handlers[index] = _terminal
        elif isinstance(handler, logging.FileHandler):
            if handler.stream:  # mmengine opens it in the locale's encoding
                handler.stream.reconfigure(encoding='utf-8', errors='surrogateescape')
            records, _terminal.backlog = _terminal.backlog or [], None
            for record in records:
                if record.levelno >= handler.level:
                    handler.handle(record)


def close_log_file() -> None:
    """Close the current logger's file. Later messages reach only the terminal."""
    logger = MMLogger.get_current_instance()
    for handler in list(logger.handlers):
        if isinstance(handler, logging.FileHandler):
            logger.removeHandler(handler)
            handler.close()


@contextmanager
def log_only(prints: bool = True, warnings: bool = True) -> Iterator[None]:
    """Send what libraries print or warn of to the log alone, where that is normal for them."""
    printed, hid_others = io.StringIO(), _terminal.hides_others
    _terminal.hides_others = hid_others or warnings
    try:
        with redirect_stdout(printed if prints else sys.stdout):
            yield
    finally:
        text = printed.getvalue().strip()
        if text:
            print_log(text, 'current')
        _terminal.hides_others = hid_others


def silenced() -> AbstractContextManager:
    """Return a context that discards what is printed, such as pycocotools' progress."""
    return redirect_stdout(io.StringIO())


def _log_warning(message: Any, kind: Any, filename: str, line: int, *rest: Any) -> None:
    operator, is_nondeterministic, _ = str(message).partition(_NONDETERMINISTIC)
    if is_nondeterministic:
        log.once(logging.WARNING, f'{operator} is not deterministic: torch has no such version')
        return
    is_from_library = _LIBRARIES.intersection(Path(filename).parts)
    text = f'{message} ({kind.__name__} at {filename}:{line})'
    print_log(text, 'current', logging.INFO if is_from_library else logging.WARNING)

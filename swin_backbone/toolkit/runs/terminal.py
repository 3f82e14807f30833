"""What reaches the terminal during a job. The log file gets everything."""

from __future__ import annotations

import io
import logging
import os
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from typing import Any

from mmengine.dist import get_rank
from mmengine.logging import MMLogger, print_log
from tqdm import tqdm

from ...openmmlab.logs import log_through_mmengine

# What OpenMMLab warns of in a sound run.
_ROUTINE = (
    'will be deprecated in future',
    'is skipped since its requires_grad',
    'The prefix is not set in metric class',
    'Advance dataloader',
    'Reach the end of the dataloader',
    'The dataset metainfo from the resumed checkpoint',  # `differences.py` compares the classes
    'Since `metrics` is an empty dict',
)
_LIBRARIES = {'mmengine', 'mmcv', 'mmdet', 'mmseg', 'torch'}
_MOST_LETTERS = 3000
_NOTHING_FOUND = 'The testing results of the whole dataset is empty.'


class _Terminal(logging.Handler):
    """Our own messages, and the warnings of others."""

    def __init__(self) -> None:
        super().__init__()
        self.unfiled: list[logging.LogRecord] | None = []  # until there is a log file
        self.warned: set[str] = set()
        self.displaced: list[tuple[MMLogger, logging.Handler]] = []

    def emit(self, record: logging.LogRecord) -> None:
        if self.unfiled is not None:
            self.unfiled.append(record)
        text = record.getMessage()
        if (get_rank() or int(os.environ.get('RANK', 0))) and record.levelno < logging.ERROR:
            return
        if text == _NOTHING_FOUND:
            text = 'The model finds no objects yet'
        elif record.levelno >= logging.WARNING:
            if text in self.warned or any(phrase in text for phrase in _ROUTINE):
                return
            self.warned.add(text)
            text = f'{record.levelname.capitalize()}: {_shortened(text)}'
        elif record.name != 'swin_backbone':
            return
        encoding = sys.stdout.encoding or 'utf-8'
        tqdm.write(text.encode(encoding, 'backslashreplace').decode(encoding), sys.stdout)
        sys.stdout.flush()

    def take_over(self, logger: MMLogger) -> None:
        for index, handler in enumerate(logger.handlers):
            if type(handler) is logging.StreamHandler:
                self.displaced.append((logger, handler))
                logger.handlers[index] = self
            elif isinstance(handler, logging.FileHandler) and self.unfiled is not None:
                records, self.unfiled = self.unfiled, None
                for record in (record for record in records if record.levelno >= handler.level):
                    handler.handle(record)

    def hand_back(self) -> None:
        for logger, handler in self.displaced:
            logger.handlers[logger.handlers.index(self)] = handler


_terminal: _Terminal | None = None


@contextmanager
def quiet_terminal() -> Iterator[None]:
    """May be nested."""
    global _terminal
    if _terminal:
        yield
        return
    _terminal = _Terminal()
    log_through_mmengine()
    quieten(MMLogger.get_current_instance())
    show, warnings.showwarning = warnings.showwarning, _log_warning
    try:
        yield
    finally:
        warnings.showwarning = show
        _terminal.hand_back()
        _terminal = None


def quieten(logger: MMLogger) -> None:
    """Each Runner makes a logger of its own. Its file also gets what was logged before."""
    if _terminal:
        _terminal.take_over(logger)


@contextmanager
def prints_to_log(level: int = logging.INFO) -> Iterator[None]:
    """For libraries that print. Not used around the model, where a user's `print` must show."""
    printed = io.StringIO()
    try:
        with redirect_stdout(printed):
            yield
    finally:
        lines = printed.getvalue().splitlines()
        if text := '\n'.join(x for x in lines if x and not x.startswith('Loads checkpoint by')):
            print_log(text, 'current', level)


@contextmanager
def only_warnings() -> Iterator[None]:
    terminal = _terminal or _Terminal()
    terminal.setLevel(logging.WARNING)
    try:
        yield
    finally:
        terminal.setLevel(logging.NOTSET)


def _shortened(text: str) -> str:
    """mmengine lists every key that a checkpoint lacks."""
    return text if len(text) <= _MOST_LETTERS else f'{text[:_MOST_LETTERS]}... (more in the log)'


def _log_warning(
    message: Any, category: type, filename: str, lineno: int, file: Any = None, line: Any = None
) -> None:
    is_routine = _LIBRARIES.intersection(Path(filename).parts)
    text = f'{message} ({category.__name__} at {filename}:{lineno})'
    print_log(text, 'current', logging.INFO if is_routine else logging.WARNING)

"""Sends our messages to mmengine's logger, so that they reach the log file of a run."""

from __future__ import annotations

import logging

from mmengine.logging import MMLogger

from .. import log


class _Forwarder(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        MMLogger.get_current_instance().handle(record)  # each Runner makes a new one


_FORWARDER = _Forwarder()


def log_through_mmengine() -> None:
    """From now on, our messages go to mmengine's current logger alone."""
    log.logger.addHandler(_FORWARDER)
    log.logger.propagate = False
    if log.logger.level == logging.NOTSET:
        log.logger.setLevel(logging.INFO)

import logging

import pytest

from swin_backbone import backends
from swin_backbone import log as messages

from ..backends.conftest import backend  # noqa: F401


@pytest.fixture
def warnings():
    """The lines that tell the user of a slower path."""
    lines = []
    handler = logging.Handler(logging.WARNING)
    handler.emit = lambda record: lines.append(record.getMessage())
    messages.logger.addHandler(handler)  # which `fresh_state` removes
    return lines


@pytest.fixture
def steps(monkeypatch):
    """The kinds of the steps that reach a back end. Parity alone would hold with none."""
    seen, run, run_operator = [], backends.run, backends.run_operator

    def spy(name, x, *steps, **options):
        seen.extend(type(step).__name__ for step in steps)
        return run(name, x, *steps, **options)

    def operator_spy(name, x, step):
        seen.append(type(step).__name__)
        return run_operator(name, x, step)

    monkeypatch.setattr(backends, 'run', spy)
    monkeypatch.setattr(backends, 'run_operator', operator_spy)
    return seen

"""Turning what torch and the toolboxes raise during a job into errors that name the remedy."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from ...errors import UsageError
from ..devices import is_out_of_memory

# In the error of a loader's worker that the system has killed, or that has run out of memory.
_WORKER_FAILURES = ('is killed by signal: Killed', 'MemoryError')


@contextmanager
def naming_missing_packages() -> Iterator[None]:
    """Raise a toolbox's own request for a package as a UsageError. It has the command to run."""
    try:
        yield
    except UsageError:
        raise
    except (ImportError, RuntimeError) as error:
        if 'pip install' not in str(error):
            raise
        raise UsageError(f'this config needs another package: {error}') from error


@contextmanager
def naming_memory_flags() -> Iterator[None]:
    """Raise a lack of memory as a UsageError that names the flags of `train` which save some."""
    try:
        yield
    except (RuntimeError, MemoryError) as error:
        if not (is_out_of_memory(error) or any(x in str(error) for x in _WORKER_FAILURES)):
            raise
        cause = str(error).partition('\n')[0][:200] or type(error).__name__
        raise UsageError(
            f'training has run out of memory ({cause}). Give a smaller --batch or --size. '
            'With --resume too, the run goes on from its last checkpoint'
        ) from error

"""Writing a file so that a kill or a full disk leaves the old one whole."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def replacing(path: str | Path) -> Iterator[Path]:
    """Yield a path to write to, which takes the place of `path` once the block has ended well."""
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    # A fixed name, so that the next attempt reuses what a killed one left. Writers that
    # choose their format by the suffix still see it.
    partial = path.with_name(f'.partial.{path.name}')
    try:
        yield partial
        with partial.open('rb+') as written:
            os.fsync(written.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)

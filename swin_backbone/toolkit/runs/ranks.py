"""Work that the first rank does for all."""

from __future__ import annotations

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from mmengine import dist

from ...errors import UsageError
from ...files import replacing

Result = TypeVar('Result')


def on_first_rank(work: Callable[[], Result]) -> Result:
    """Every rank gets its result, or its refusal, so that none is left waiting."""
    outcome: list[Any] = [None, None]
    if dist.is_main_process():
        try:
            outcome[0] = work()
        except (UsageError, OSError) as error:
            outcome[1] = error
    dist.broadcast_object_list(outcome)
    if outcome[1]:
        raise outcome[1]
    return outcome[0]


def copy_to_other_machines(folder: Path | None) -> None:
    """They may or may not share a file system with the first."""
    is_first_here = os.environ.get('LOCAL_RANK', '0') == '0'
    if folder is None or sum(dist.all_gather_object(is_first_here)) < 2:
        return
    files = on_first_rank(lambda: {f: f.read_bytes() for f in folder.rglob('*') if f.is_file()})
    for file, content in files.items() if is_first_here else ():
        if not (file.is_file() and file.read_bytes() == content):
            with replacing(file) as partial:
                partial.write_bytes(content)
    dist.barrier()

"""Reading a label file within the limits, and naming it in whatever goes wrong."""

from __future__ import annotations

import gc
import json
import math
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from ....errors import UsageError
from .. import limits

_NOT_STRUCTURE = bytes(set(range(256)) - set(b'"[]{}'))
_FAULTS = (ValueError, TypeError, LookupError, AttributeError, OverflowError, SyntaxError)


@contextmanager
def reading(file: Path, kind: str) -> Iterator[None]:
    try:
        if file.stat().st_size > limits.LABEL_FILE_BYTES:
            raise UsageError(f'{file} is above the limit of {limits.LABEL_FILE_BYTES >> 30} GiB')
        yield
    except OSError as error:
        raise UsageError(f'{file} cannot be read: {error.strerror}') from error
    except UnicodeDecodeError as error:
        raise UsageError(f'{file} is not UTF-8 text (byte {error.start}). Save it so') from error
    except (*_FAULTS, RecursionError) as error:
        cause = f'it needs {error} and does not define it' if type(error) is KeyError else error
        raise UsageError(f'{file} is not in {kind} format: {cause}') from error


def lines_of(file: Path) -> list[str]:
    """Stripped, and without the empty ones."""
    with reading(file, 'text'):
        return [line for line in map(str.strip, file.read_text('utf-8-sig').splitlines()) if line]


def has_keys(file: Path, *keys: str) -> bool:
    """A quick look into a JSON file, which does not parse it."""
    with reading(file, 'JSON'):
        content = file.read_bytes().replace(b'\0', b'')
    return all(f'"{key}"'.encode() in content for key in keys)


def json_of(file: Path, object_hook: Any = None) -> Any:
    content = file.read_bytes()
    check_count(content.count(b'"image_id"'), file)
    if _depth(content) > limits.NESTING:
        raise ValueError(f'it is nested more than {limits.NESTING} levels deep, the limit')
    text = content.decode(json.detect_encoding(content))
    del content
    was_collecting = gc.isenabled()
    gc.disable()  # it would search millions of new objects again and again, and find no garbage
    try:
        return json.loads(text, object_hook=object_hook)
    finally:
        if was_collecting:
            gc.enable()


def check_count(annotations: int, source: Path) -> None:
    if annotations > limits.ANNOTATIONS:
        raise UsageError(f'{source} has more than {limits.ANNOTATIONS:,} annotations, the limit')


def numbers(values: Iterable[Any], count: int, meaning: str) -> tuple[float, ...]:
    found = tuple(map(float, values))
    if len(found) != count or not math.isfinite(sum(found)):
        raise ValueError(f'{values} is no {meaning}')
    return found


def stated_size(width: Any, height: Any) -> tuple[int, int]:
    width, height = numbers([width or 0, height or 0], 2, "image's size")
    return int(width), int(height)


def flag(value: Any) -> bool:
    """mmdet would take the text '0' for true, and ignore the object."""
    return bool(value) and str(value).strip().lower() in ('1', '1.0', 'true')


def _depth(content: bytes) -> int:
    """Of brackets outside strings. It is exact up to 127."""
    marks = np.frombuffer(re.sub(rb'\\.', b'', content).translate(None, _NOT_STRUCTURE), np.uint8)
    steps = np.zeros(256, np.int8)
    steps[list(b'[{')], steps[list(b']}')] = 1, -1
    is_quoted = np.logical_xor.accumulate(marks == ord('"'))
    return int(np.cumsum(steps[marks[~is_quoted]], dtype=np.int8).max(initial=0))

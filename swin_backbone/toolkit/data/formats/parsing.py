"""Reading a label file within the limits, and naming it in whatever goes wrong."""

from __future__ import annotations

import json
import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from ....errors import UsageError
from .. import limits

_FAULTS = (ValueError, TypeError, LookupError, AttributeError, OverflowError, SyntaxError)


@contextmanager
def reading(file: Path, kind: str) -> Iterator[None]:
    """Turn whatever the block's parsing of `file` raises into an error that names the file."""
    try:
        if file.stat().st_size > limits.LABEL_FILE_BYTES:
            raise UsageError(f'{file} is above the limit of {limits.LABEL_FILE_BYTES >> 30} GiB')
        yield
    except OSError as error:
        raise UsageError(f'{file} cannot be read: {error.strerror}') from error
    except UnicodeDecodeError as error:
        raise UsageError(f'{file} is not UTF-8 text (byte {error.start}). Save it so') from error
    except RecursionError as error:
        raise UsageError(f'{file} is nested too deeply to be {kind}') from error
    except _FAULTS as error:
        cause = f'it needs {error} and does not define it' if type(error) is KeyError else error
        raise UsageError(f'{file} is not in {kind} format: {cause}') from error


def lines_of(file: Path) -> list[str]:
    """Return the lines, stripped and without the empty ones."""
    with reading(file, 'text'):
        return [line for line in map(str.strip, file.read_text('utf-8-sig').splitlines()) if line]


def json_of(file: Path, object_hook: Callable[[dict], object] | None = None) -> dict:
    if not isinstance(content := json.loads(file.read_bytes(), object_hook=object_hook), dict):
        raise ValueError('it holds a list or a single value, and no named parts')
    return content


def has_keys(file: Path, *keys: str) -> bool:
    """Whether the JSON has these keys. So does a damaged file that mentions them, to be named."""
    with reading(file, 'JSON'):
        try:
            found = json.loads(file.read_bytes(), object_hook=set)
        except json.JSONDecodeError as error:
            return all(f'"{key}"' in error.doc for key in keys)
    return isinstance(found, set) and found.issuperset(keys)


def numbers(values: Iterable[str | float], count: int, meaning: str) -> tuple[float, ...]:
    found = tuple(map(float, values))
    if len(found) != count or not math.isfinite(sum(found)):
        raise ValueError(f'{values} is no {meaning}')
    return found


def stated_size(width: str | float | None, height: str | float | None) -> tuple[int, int]:
    width, height = numbers([width or 0, height or 0], 2, "image's size")
    return int(width), int(height)


def flag(value: object) -> bool:
    """Read a yes or no. mmdet would take the text '0' for yes, and ignore the object."""
    return bool(value) and str(value).strip().lower() in ('1', '1.0', 'true')

"""Parsing a label file within the limits, and naming the file in any error."""

from __future__ import annotations

import json
import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from ....errors import UsageError
from .. import limits

CROWD_KEYS = ('iscrowd', 'ignore', 'difficult')
_PARSE_ERRORS = (ValueError, TypeError, LookupError, AttributeError, OverflowError, SyntaxError)


@contextmanager
def reading(file: Path, format: str) -> Iterator[None]:
    """Turn whatever the block's parsing of `file` raises into a UsageError that names the file."""
    try:
        if file.stat().st_size > limits.LABEL_FILE_BYTES:
            raise UsageError(f'{file} is above the limit of {limits.LABEL_FILE_BYTES >> 30} GiB')
        yield
    except OSError as error:
        raise UsageError(f'{file} cannot be read: {error.strerror}') from error
    except UnicodeDecodeError as error:
        raise UsageError(
            f'{file} is not UTF-8 text (byte {error.start}). Save it as UTF-8'
        ) from error
    except RecursionError as error:
        raise UsageError(f'{file} is nested too deeply to be {format}') from error
    except KeyError as error:
        raise UsageError(f'{file} is not in {format} format: {error} is missing') from error
    except _PARSE_ERRORS as error:
        raise UsageError(f'{file} is not in {format} format: {error}') from error


def read_lines(file: Path) -> list[str]:
    """Return the lines, stripped and without the empty ones."""
    with reading(file, 'text'):
        return [line for line in map(str.strip, file.read_text('utf-8-sig').splitlines()) if line]


def read_json(file: Path, object_hook: Callable[[dict], object] | None = None) -> dict:
    """Return a JSON file's top object. Call this within `reading`."""
    content = json.loads(file.read_bytes(), object_hook=object_hook)
    if not isinstance(content, dict):
        raise ValueError('it holds a list or a single value, and not a JSON object')
    return content


def has_keys(file: Path, *keys: str) -> bool:
    """Whether a JSON file has these keys at its top.

    A damaged file that mentions them counts too, so that its reader names the damage.
    """
    with reading(file, 'JSON'):
        try:
            top_keys = json.loads(file.read_bytes(), object_hook=set)
        except json.JSONDecodeError as error:
            return all(f'"{key}"' in error.doc for key in keys)
    return isinstance(top_keys, set) and top_keys.issuperset(keys)


def parse_numbers(values: Iterable[str | float], count: int, meaning: str) -> tuple[float, ...]:
    """Return `count` finite numbers, or raise a ValueError that says they are no `meaning`."""
    numbers = tuple(map(float, values))
    if len(numbers) != count or not math.isfinite(sum(numbers)):
        raise ValueError(f'{values} is no {meaning}')
    return numbers


def parse_size(width: str | float | None, height: str | float | None) -> tuple[int, int]:
    """Return an image's declared width and height. One that is missing is 0."""
    width, height = parse_numbers([width or 0, height or 0], 2, "image's size")
    return int(width), int(height)


def parse_bool(value: object) -> bool:
    """Read a yes or no. mmdet would take the text '0' for yes, and ignore the object."""
    return bool(value) and str(value).strip().lower() in ('1', '1.0', 'true')


def is_marked_as_crowd(entry: dict) -> bool:
    """Whether a JSON object is marked as not to be learned: itself, or in its flags."""
    places = (entry, entry.get('flags'), entry.get('attributes'))
    marks = (place.get(key) for place in places if isinstance(place, dict) for key in CROWD_KEYS)
    return any(map(parse_bool, marks))


def parse_name(value: object) -> str:
    """Return the name of a class, which may be a number."""
    if type(value) not in (str, int, float):
        raise ValueError(f'a class has the name {json.dumps(value):.80}. Give it a name')
    return str(value).strip()

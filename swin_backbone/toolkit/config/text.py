"""A config as Python text that reads back exactly, and reading such text without running it.

mmengine's own text does not read back: it fills in `{{...}}` before Python sees the file, even
within a class name, and it leaves keys unescaped.
"""

from __future__ import annotations

import ast
import keyword
import math
import os
from typing import Any

import numpy as np
from mmengine.config import Config

from ...errors import UsageError

_WIDTH = 100
_INDENT = '    '
_BRACKETS = {list: ('[', ']'), tuple: ('(', ')'), set: ('set([', '])')}
_CONSTRUCTORS = {'dict': dict, 'float': float, 'range': range, 'set': set}


class ExactConfig(Config):
    """A Config that gives mmengine our text, for the log, the visualiser and each checkpoint."""

    @property
    def pretty_text(self) -> str:
        return to_text(self.to_dict())


def to_text(settings: dict[str, Any]) -> str:
    """Return the settings as Python assignments."""
    # A setting called `dict` or `float` must not be assigned while the others still need the name.
    names = sorted(filter(_is_name, settings), key=lambda name: (name in _CONSTRUCTORS, name))
    sources = (_source(settings[name], name, depth=0, column=len(f'{name} = ')) for name in names)
    return ''.join(f'{name} = {source}\n' for name, source in zip(names, sources))


def from_text(text: str) -> dict[str, Any] | None:
    """Return the settings in our text or mmengine's. None unless it only assigns plain data."""
    settings = {}
    try:
        for statement in ast.parse(text).body:
            if not isinstance(statement, ast.Assign):
                return None
            (target,) = statement.targets
            if not isinstance(target, ast.Name) or target.id == '_base_':
                return None
            settings[target.id] = _value(statement.value)
    except (SyntaxError, ValueError, TypeError, RecursionError):
        return None
    return settings


def _value(node: Any) -> Any:
    if isinstance(node, ast.Call) and getattr(node.func, 'id', None) in _CONSTRUCTORS:
        named = {word.arg: _value(word.value) for word in node.keywords}
        return _CONSTRUCTORS[node.func.id](*map(_value, node.args), **named)  # type: ignore
    if isinstance(node, ast.Dict):
        return dict(zip(map(_value, node.keys), map(_value, node.values)))
    if isinstance(node, (ast.List, ast.Tuple)):
        return (list if isinstance(node, ast.List) else tuple)(map(_value, node.elts))
    return ast.literal_eval(node)


def _is_name(key: Any) -> bool:
    """Whether the key can stand as a name. Python would normalise one that is not ASCII."""
    plain = isinstance(key, str) and key.isascii() and key.isidentifier()
    return plain and not keyword.iskeyword(key) and not key.startswith('__')


def _source(value: Any, dotted_key: str, depth: int, column: int) -> str:
    """Return a value as Python that starts at `column`. `dotted_key` is for messages."""
    if isinstance(value, (np.ndarray, np.generic)):
        value = value.tolist()
    # Each child has a key, for messages, and a label that is written before it.
    children: list[tuple[Any, str, Any]]
    if isinstance(value, dict) and all(map(_is_name, value)):
        opening, closing = 'dict(', ')'
        children = [(key, f'{key}=', child) for key, child in value.items()]
    elif isinstance(value, dict):
        opening, closing = '{', '}'
        children = [(key, f'{_source(key, dotted_key, 0, 0)}: ', value[key]) for key in value]
    elif isinstance(value, (list, tuple, set)):
        opening, closing = next(pair for kind, pair in _BRACKETS.items() if isinstance(value, kind))
        ordered = sorted(value, key=repr) if isinstance(value, set) else value
        children = [(index, '', child) for index, child in enumerate(ordered)]
    else:
        return _scalar(value, dotted_key)

    outer, inner = _INDENT * depth, _INDENT * (depth + 1)
    items = [
        label + _source(child, f'{dotted_key}.{key}', depth + 1, len(inner + label))
        for key, label, child in children
    ]
    comma = ',' if isinstance(value, tuple) and len(items) == 1 else ''
    line = opening + ', '.join(items) + comma + closing
    if column + len(line) < _WIDTH and '\n' not in line:
        return line
    return f'{opening}\n' + ''.join(f'{inner}{item},\n' for item in items) + outer + closing


def _scalar(value: Any, dotted_key: str) -> str:
    if isinstance(value, type):  # mmengine imports a type that is given by its dotted name
        value = f'{value.__module__}.{value.__qualname__}'
    if isinstance(value, os.PathLike):
        value = os.fspath(value)
    if isinstance(value, float) and not math.isfinite(value):
        return f"float('{value}')"
    if value is None or type(value) in (bool, int, float, str, bytes, range):
        return repr(value).replace('{{', r'\x7b\x7b')
    raise UsageError(
        f'the config cannot be saved: {dotted_key} is a {type(value).__name__}, and not plain data'
    )

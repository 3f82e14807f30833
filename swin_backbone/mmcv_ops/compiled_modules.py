"""Finding a compiled module that one of ours hides, so that it is used wherever it works."""

from __future__ import annotations

import importlib.machinery
import importlib.util
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import cache
from pathlib import Path
from types import ModuleType


def working(
    name: str, folders: Iterable[str], works: Callable[[ModuleType], bool]
) -> ModuleType | None:
    """Return the first compiled module of that name in `folders` that loads and `works`."""
    for folder in folders:
        with suppress(ImportError, RuntimeError):  # built for another torch, or another device
            module = load(name, folder)
            if works(module):
                return module
    return None


@cache
def load(name: str, folder: str) -> ModuleType:
    """Return the compiled module in a folder, under a name that leaves `sys.modules` alone.

    Raises:
        ImportError: if there is none, or it does not load.
    """
    for suffix in importlib.machinery.EXTENSION_SUFFIXES:
        file = Path(folder, name + suffix)
        if file.exists():
            loader = importlib.machinery.ExtensionFileLoader(f'compiled.{name}', str(file))
            spec = importlib.machinery.ModuleSpec(loader.name, loader, origin=str(file))
            module = importlib.util.module_from_spec(spec)
            loader.exec_module(module)
            return module
    raise ImportError('it is not compiled')

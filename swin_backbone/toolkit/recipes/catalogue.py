"""Finding the recipe for a task, among the files of this folder."""

from __future__ import annotations

import importlib
import inspect
import pkgutil

from .. import recipes
from .recipe import Recipe


def all_recipes() -> list[type[Recipe]]:
    """Return each subclass of `Recipe` that a file in this folder defines."""
    found = []
    for file in pkgutil.iter_modules(recipes.__path__):
        module = importlib.import_module(f'{recipes.__name__}.{file.name}')
        for _, kind in inspect.getmembers(module, inspect.isclass):
            is_defined_here = kind.__module__ == module.__name__
            if is_defined_here and issubclass(kind, Recipe) and not inspect.isabstract(kind):
                found.append(kind)
    return found


def recipe_for(task: str) -> type[Recipe]:
    """Return the recipe of the highest priority among those for a task."""
    return max((one for one in all_recipes() if one.task == task), key=lambda one: one.priority)

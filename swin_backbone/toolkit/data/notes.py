"""Notes on what is left out of the data, or doubtful in it."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import NamedTuple


class Note(NamedTuple):
    """One line below the data's table: how often something happened, and where first."""

    reason: str
    first: object  # the file, class or split where it was first seen
    total: int = 1


class Notes:
    """Collects notes, and adds up those that have the same reason."""

    def __init__(self, notes: Iterable[Note] = ()) -> None:
        self._by_reason: dict[str, Note] = {}
        self.extend(notes)

    def add(self, reason: str, where: object, count: int = 1) -> None:
        """Count `count` more cases of `reason`. A count of 0 adds no note."""
        if count > 0:
            _, first, total = self._by_reason.get(reason, Note(reason, where, 0))
            self._by_reason[reason] = Note(reason, first, total + count)

    def extend(self, notes: Iterable[Note]) -> None:
        for note in notes:
            self.add(*note)

    def total(self, reason: str) -> int:
        return self._by_reason[reason].total if reason in self._by_reason else 0

    def most_common(self) -> list[Note]:
        return sorted(self, key=lambda note: -note.total)

    def __iter__(self) -> Iterator[Note]:
        return iter(self._by_reason.values())

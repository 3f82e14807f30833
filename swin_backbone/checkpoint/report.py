"""What happened to a checkpoint's tensors, in a few lines."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field


@dataclass
class Report:
    heading: str
    resized: list[str] = field(default_factory=list)
    dropped: list[str] = field(default_factory=list)
    fresh: list[str] = field(default_factory=list)
    cautions: list[str] = field(default_factory=list)

    def __str__(self) -> str:
        lines = [self.heading]
        if self.resized:
            counts = Counter(self.resized)
            lines.append('resized: ' + ', '.join(f'{what} ({n})' for what, n in counts.items()))
        if self.dropped:
            lines.append(f'dropped: {summarise(self.dropped)}')
        if self.fresh:
            lines.append(f'left fresh: {summarise(self.fresh)}')
        return '\n  '.join(lines + [f'caution: {caution}' for caution in self.cautions])


def summarise(names: Sequence[str], most: int = 8) -> str:
    """'head (2), stages.4 (27)': tensors counted by the part that they belong to."""
    counts = Counter(re.sub(r'^(stages\.\d+(\.downsample)?|[^.]*).*', r'\1', n) for n in names)
    listed = ', '.join(f'{part} ({n})' for part, n in list(counts.items())[:most])
    return listed if len(counts) <= most else f'{listed} and {len(counts) - most} more parts'

"""Which processor this is."""

from __future__ import annotations

import platform
from functools import cache
from pathlib import Path


def name() -> str:
    """The processor's model and family, for a report."""
    facts = _facts()
    family = f', family {facts["cpu family"]}' if 'cpu family' in facts else ''
    return facts.get('model name', platform.processor() or platform.machine()) + family


def is_amd() -> bool:
    return 'AuthenticAMD' in _facts().get('vendor_id', platform.processor())


def features() -> set[str]:
    """Return Linux's names of the optional instructions, such as 'avx2'. Empty on other systems."""
    facts = _facts()
    return set(facts.get('flags', facts.get('Features', '')).split())


@cache
def _facts() -> dict[str, str]:
    """What Linux says of the first core. Empty on other systems."""
    info = Path('/proc/cpuinfo')
    first = info.read_text().partition('\n\n')[0] if info.exists() else ''
    pairs = (line.partition(':') for line in first.splitlines())
    return {key.strip(): value.strip() for key, _, value in pairs}

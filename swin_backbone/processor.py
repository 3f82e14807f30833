"""Which processor this is."""

from __future__ import annotations

import platform
from functools import cache
from pathlib import Path


def name() -> str:
    facts = _facts()
    family = f', family {facts["cpu family"]}' if 'cpu family' in facts else ''
    return facts.get('model name', platform.processor() or platform.machine()) + family


def is_amd() -> bool:
    return 'AuthenticAMD' in _facts().get('vendor_id', platform.processor())


def has(flag: str) -> bool:
    """`flag` is Linux's name for a set of instructions, such as 'amx_bf16'."""
    return flag in _facts().get('flags', '').split()


@cache
def _facts() -> dict[str, str]:
    info = Path('/proc/cpuinfo')
    first = info.read_text().partition('\n\n')[0] if info.exists() else ''
    pairs = (line.partition(':') for line in first.splitlines())
    return {key.strip(): value.strip() for key, _, value in pairs}

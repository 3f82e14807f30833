"""Compiles the CPU kernels, once for each set of vector instructions. `setup.py` calls this.

The libraries use neither Python's headers nor torch's, so one build serves every version of both.
Where the system has no C++ compiler, or the build is for another system, it takes zig's from PyPI.
"""

from __future__ import annotations

import os
import platform
import shlex
import subprocess
import sys
import tempfile
from functools import cache
from pathlib import Path
from typing import NamedTuple

SOURCE = Path('swin_backbone/backends/native/csrc')
ZIG = 'ziglang>=0.17,<0.18'
FLAGS = '-std=c++17 -O3 -g0 -ffp-contract=fast -fno-math-errno -fvisibility=hidden -Wall -Wextra'
X86 = dict(avx2='-mavx2 -mfma', avx512='-mavx512f -mavx512dq -mavx512bw -mavx512vl -mfma')
ARM = dict(neon='')


class System(NamedTuple):
    wheel_tag: str
    zig_target: str
    instruction_sets: dict[str, str]  # with the compiler's flags for each

    @property
    def suffix(self) -> str:
        return '.dll' if 'windows' in self.zig_target else '.so'


SYSTEMS = {
    'linux-x86_64': System('manylinux_2_17_x86_64', 'x86_64-linux-gnu.2.17', X86),
    'linux-aarch64': System('manylinux_2_17_aarch64', 'aarch64-linux-gnu.2.17', ARM),
    'win32-amd64': System('win_amd64', 'x86_64-windows-gnu', X86),
    'darwin-arm64': System('macosx_11_0_arm64', 'aarch64-macos.11.0', ARM),
}
# `make wheels` names one of those here. Such a build always takes zig, and must succeed.
RELEASE_FOR = os.environ.get('SWIN_BACKBONE_WHEEL')


def system() -> System | None:
    """The system to build for. None for one that has no kernels."""
    if RELEASE_FOR:
        return SYSTEMS[RELEASE_FOR]
    if (sys.platform, platform.machine()) == ('darwin', 'x86_64'):
        return System('', 'x86_64-macos', X86)
    return SYSTEMS.get(f'{sys.platform}-{platform.machine().lower()}')


@cache
def own_compiler() -> list[str] | None:
    """The system's C++ compiler, if it works. Windows's own lacks GCC's vector types."""
    if RELEASE_FOR or sys.platform == 'win32':
        return None
    command = shlex.split(os.environ.get('CXX') or 'c++')
    trial = [*command, '-std=c++17', '-fsyntax-only', '-x', 'c++', '-']
    try:
        subprocess.run(trial, input=b'#include <optional>', capture_output=True, check=True)
    except (OSError, subprocess.CalledProcessError):
        return None
    return command


def build_requirements() -> list[str]:
    return [ZIG] if system() and not own_compiler() else []


def compile_library(target: System, instruction_set: str, library: Path) -> None:
    """Write the library. Raises CalledProcessError if the compiler fails."""
    compiler = own_compiler() or [
        sys.executable,
        '-m',
        'ziglang',
        'c++',
        '-target',
        target.zig_target,
    ]
    flags = [*FLAGS.split(), *target.instruction_sets[instruction_set].split()]
    flags += shlex.split(os.environ.get('CXXFLAGS', ''))
    link = ['-shared', *shlex.split(os.environ.get('LDFLAGS', ''))]
    if not own_compiler():
        link.append('-s')
    if 'linux' in target.zig_target:  # or zig's own `operator new` could stand in for torch's
        link.append(f'-Wl,--version-script={SOURCE / "exports.map"}')
    with tempfile.TemporaryDirectory() as scratch:
        objects, linked = Path(scratch, 'kernels.o'), Path(scratch, library.name)
        # In two steps, since zig would build its C++ runtime again for each set of flags.
        source = SOURCE / 'kernels.cpp'
        subprocess.run([*compiler, *flags, '-fPIC', '-c', source, '-o', objects], check=True)
        subprocess.run([*compiler, objects, *link, '-o', linked], check=True)
        library.parent.mkdir(parents=True, exist_ok=True)
        library.unlink(missing_ok=True)  # a running process may have it mapped
        library.write_bytes(linked.read_bytes())

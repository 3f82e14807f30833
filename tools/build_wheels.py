"""Builds the source package and, from it, a wheel for each system; then checks them.

python tools/build_wheels.py [--out dist] [SYSTEM ...]
"""

from __future__ import annotations

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from build_kernels import SYSTEMS

ROOT = Path(__file__).resolve().parent.parent


def run(module: str, *arguments: str | Path, **env: str) -> str:
    """Run a module and return its output. If it fails, show that and exit."""
    command = [sys.executable, '-m', module, *arguments]
    streams = dict(stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
    done = subprocess.run(command, env=os.environ | env, text=True, **streams)  # type: ignore[call-overload]
    if done.returncode:
        sys.exit(f'{done.stdout}\n{module} failed')
    return done.stdout


def build_wheel(source_package: Path, name: str, out: Path) -> None:
    """Build in a new folder, so that nothing of another system's build gets in."""
    tag = SYSTEMS[name].wheel_tag
    print(f'Building for {tag}. The first time, that takes minutes', flush=True)
    with tempfile.TemporaryDirectory() as scratch:
        shutil.unpack_archive(source_package, scratch)
        [source] = Path(scratch).iterdir()
        run('build', '--wheel', '--no-isolation', '-o', out, source, SWIN_BACKBONE_WHEEL=name)
    [wheel] = out.glob(f'*{tag}.whl')
    if 'linux' in name:
        verdict = ' '.join(run('auditwheel', 'show', wheel).split())
        if f'consistent with the following platform tag: "{tag}"' not in verdict:
            sys.exit(f'auditwheel does not confirm {tag}: {verdict}')


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument('systems', nargs='*', metavar='SYSTEM', help=f'of {", ".join(SYSTEMS)}')
    parser.add_argument('--out', type=Path, default=ROOT / 'dist')
    args = parser.parse_args()
    if not SYSTEMS.keys() >= set(args.systems):
        parser.error(f'the systems are {", ".join(SYSTEMS)}')
    with tempfile.TemporaryDirectory() as scratch:
        built = Path(scratch)
        run('build', '--sdist', '--no-isolation', '--skip-dependency-check', '-o', built, ROOT)
        [source_package] = built.iterdir()
        for name in args.systems or SYSTEMS:
            build_wheel(source_package, name, built)
        run('twine', 'check', '--strict', *built.iterdir())
        args.out.mkdir(parents=True, exist_ok=True)
        for file in sorted(built.iterdir()):
            print(shutil.copy(file, args.out))


if __name__ == '__main__':
    main()

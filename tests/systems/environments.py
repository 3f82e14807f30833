"""Python and torch for other systems, on this one: Windows under Wine, and ARM under qemu.

The interpreters come from conda-forge, through micromamba.
"""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from swin_backbone import __version__

from ..helpers import ROOT

UV = Path(sys.executable).with_name('uv')
WINE = '/usr/lib/wine/wine64'
USE_THE_KERNELS = """
import logging, torch, swin_backbone
logging.basicConfig(level=logging.INFO)
swin_backbone.Swin(depths=[2], out_indices=[0])(torch.ones(1, 3, 64, 64))[0].sum().backward()
print(swin_backbone.__file__.encode('ascii', 'replace'))
"""


def call(*command, timeout=3600, succeeds=True, **options):
    """Run a command, and return its output."""
    streams = dict(stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
    done = subprocess.run(list(map(str, command)), timeout=timeout, **streams, **options)
    output = done.stdout.decode('utf-8', 'replace').replace('\r\n', '\n')
    assert (done.returncode == 0) == succeeds, output[-6000:]
    return output


def wheel_for(tag):
    """The wheel that `make wheels` has built."""
    wheel = ROOT / f'dist/swin_backbone-{__version__}-py3-none-{tag}.whl'
    if not wheel.exists():
        pytest.skip('run: make wheels')
    return wheel


def copy_tests(folder, chosen='native'):
    """Put the tests where they find no package but the installed one. Returns how to run some."""
    shutil.copytree(ROOT / 'tests', folder / 'tests', ignore=shutil.ignore_patterns('__pycache__'))
    shutil.copy(ROOT / 'pyproject.toml', folder)
    files = ['tests/backends/test_parity.py', 'tests/backends/test_operators.py']
    return ['-m', 'pytest', '-q', '-m', 'not slow', '-k', chosen, *files]


def create_python(folder, platform, *packages):
    options = ['--yes', '--quiet', '--prefix', folder, '--platform', platform]
    call('micromamba', 'create', *options, '--channel', 'conda-forge', 'python=3.11', *packages)


def install(site_packages, platform, *requirements):
    options = ['--python-platform', platform, '--python-version', '3.11', '--only-binary', ':all:']
    call(UV, 'pip', 'install', '--quiet', *options, '--target', site_packages, *requirements)


def outer_variables():
    """This process's, without those that would lead another Python to this one's packages."""
    own = ('PYTHON', 'VIRTUAL_ENV', 'TRITON_', 'PYTEST_', 'PIP_FIND_LINKS')
    return {name: value for name, value in os.environ.items() if not name.startswith(own)}


def windows_path(path):
    return 'Z:' + str(path).replace('/', '\\')


class Windows:
    """A new Windows with Python, pip and torch, and no compiler."""

    def __init__(self, root):
        self.root, home = root, root / 'python'
        self.executable = home / 'python.exe'
        create_python(home, 'win-64')
        install(
            home / 'Lib/site-packages', 'windows', 'torch==2.14.1', 'pip', 'pytest', 'hypothesis'
        )
        self.variables = outer_variables() | dict(
            LC_ALL='C.UTF-8',  # for Wine's view of our files. Windows's own code page stays 1252
            WINEPREFIX=str(root / 'wine'),
            WINEDEBUG='-all',
            WINEDLLOVERRIDES='mscoree,mshtml=;winedbg.exe=d;ucrtbase=n,b',
            WINEPATH=';'.join(windows_path(home / x) for x in ('', 'Scripts', 'Library/bin')),
            KMP_AFFINITY='disabled',  # which Wine lacks
            OMP_NUM_THREADS='2',
            PIP_COMPILE='no',
        )

    def run(self, *command, cwd=None, env=(), **options):
        return call(WINE, *command, cwd=cwd or self.root, env=self.variables | dict(env), **options)

    def python(self, *arguments, **options):
        return self.run(self.executable, *arguments, **options)

    def paste(self, line, **options):
        """Run a line in cmd.exe."""
        script = (
            f'import subprocess, sys; sys.exit(subprocess.run({line!a}, shell=True).returncode)'
        )
        (self.root / 'paste.py').write_text(script)
        return self.python(self.root / 'paste.py', **options)


class Arm:
    """Python and torch for ARM, on Debian's C library for it."""

    def __init__(self, root):
        self.root, home = root, root / 'python'
        create_python(home, 'linux-aarch64')
        self.executable, self.site_packages = (
            home / 'bin/python',
            home / 'lib/python3.11/site-packages',
        )
        # A later torch needs CUDA's libraries.
        self.install('torch==2.9.1', 'torchvision==0.24.1', 'pytest', 'hypothesis')

    def install(self, *requirements):
        install(self.site_packages, 'aarch64-manylinux_2_28', *requirements)

    def python(self, *arguments, **options):
        emulator = ['qemu-aarch64', '-cpu', 'neoverse-n1', '-L', '/usr/aarch64-linux-gnu']
        variables = outer_variables() | dict(OMP_NUM_THREADS='2')
        return call(*emulator, self.executable, *arguments, cwd=self.root, env=variables, **options)

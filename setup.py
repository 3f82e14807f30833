"""Builds the CPU kernels, once for each set of vector instructions. The rest is in setup.cfg.

They use neither Python's headers nor torch's, so one wheel serves every version of both. They are
optional: without a compiler the package installs, and the portable path runs.
"""

import copy
import platform
import sys
from pathlib import Path

from setuptools import Extension, find_packages, setup
from setuptools.command.build_ext import build_ext

SOURCE = Path('swin_backbone/backends/native/csrc')
FLAGS = '-std=c++17 -O3 -g0 -ffp-contract=fast -fno-math-errno -fvisibility=hidden -Wall -Wextra'
X86 = dict(avx2='-mavx2 -mfma', avx512='-mavx512f -mavx512dq -mavx512bw -mavx512vl -mfma')
TARGETS = {'x86_64': X86, 'aarch64': dict(neon=''), 'arm64': dict(neon='')}


class BuildLibraries(build_ext):
    def get_ext_filename(self, name):
        return f'{Path(*name.split("."))}.so'

    def build_extensions(self):
        self.parallel = True
        super().build_extensions()

    def build_extension(self, extension):
        # All come from one source file, so each needs a folder of its own for the object.
        own = copy.copy(self)
        own.build_temp = f'{self.build_temp}/{extension.name}'
        build_ext.build_extension(own, extension)


libraries = [
    Extension(
        f'swin_backbone.backends.native._{name}',
        [str(SOURCE / 'kernels.cpp')],
        depends=sorted(map(str, SOURCE.glob('*.h'))),
        extra_compile_args=f'{FLAGS} {flags}'.split(),
        optional=True,
        py_limited_api=True,
    )
    for name, flags in TARGETS.get(platform.machine(), {}).items()
    if sys.platform != 'win32'
]

if __name__ == '__main__':
    setup(
        packages=[*find_packages(include=['swin_backbone*']), 'swin_backbone.configs'],
        ext_modules=libraries,
        cmdclass=dict(build_ext=BuildLibraries),
        options=dict(bdist_wheel=dict(py_limited_api='cp39')),
    )

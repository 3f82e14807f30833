"""Adds the CPU kernels to the package. The rest is in setup.cfg.

If they cannot be built, the package still installs. It then warns at its first use, and runs its
portable path.
"""

import subprocess
import sys
from pathlib import Path

from setuptools import Extension, find_packages, setup
from setuptools.command.bdist_wheel import bdist_wheel
from setuptools.command.build_ext import build_ext
from setuptools.errors import CompileError

sys.path.insert(0, str(Path(__file__).parent / 'tools'))
import build_kernels

SYSTEM = build_kernels.system()


class BuildLibraries(build_ext):
    def get_ext_filename(self, name):
        return f'{Path(*name.split("."))}{SYSTEM.suffix}'

    def build_extensions(self):
        self.parallel = True
        super().build_extensions()

    def build_extension(self, extension):
        library = Path(self.get_ext_fullpath(extension.name))
        try:
            build_kernels.compile_library(SYSTEM, library.stem.removeprefix('_'), library)
        except subprocess.CalledProcessError as error:
            raise CompileError(error) from error


class WheelForAnyPython(bdist_wheel):
    def get_tag(self):
        return (
            'py3',
            'none',
            SYSTEM.wheel_tag if build_kernels.RELEASE_FOR else super().get_tag()[2],
        )


setup(
    packages=[*find_packages(include=['swin_backbone*']), 'swin_backbone.configs'],
    ext_modules=[
        Extension(
            f'swin_backbone.backends.native._{name}', [], optional=not build_kernels.RELEASE_FOR
        )
        for name in (SYSTEM.instruction_sets if SYSTEM else ())
    ],
    setup_requires=build_kernels.build_requirements(),
    cmdclass=dict(build_ext=BuildLibraries, bdist_wheel=WheelForAnyPython),
)

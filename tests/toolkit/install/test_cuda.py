"""Which build of mmcv `setup` chooses, and what it does when one fails."""

import pytest

from swin_backbone.errors import UsageError
from swin_backbone.toolkit.install import cuda, mmcv_wheel, packages
from swin_backbone.toolkit.install.cuda import NVIDIA_WHEELS, Build, Machine

from ...helpers import command

CPU, HOME, H100 = Build(), '/opt/cuda', [(9, 0)]


def machine(torch='13.0', gpus=(), nvcc=None, **variables):
    return Machine(torch, gpus, HOME if nvcc else None, nvcc, variables)


def wheels(architectures='9.0+PTX'):
    return Build(architectures, NVIDIA_WHEELS)


@pytest.mark.parametrize(
    'here, flag, builds, warning',
    [
        (machine(), None, [CPU], ''),
        (machine(nvcc='13.0', TORCH_CUDA_ARCH_LIST='8.0'), None, [CPU], ''),
        (machine(gpus=H100), None, [wheels(), CPU], ''),
        (machine(gpus=H100, nvcc='13.2'), None, [Build('9.0+PTX', HOME), wheels(), CPU], ''),
        (machine(gpus=H100, nvcc='12.4'), None, [wheels(), CPU], ''),
        (machine(gpus=[(12, 0), (8, 6), (8, 6)]), None, [wheels('8.6;12.0+PTX'), CPU], ''),
        (machine(gpus=H100, TORCH_CUDA_ARCH_LIST='8.0 9.0'), None, [wheels('8.0 9.0'), CPU], ''),
        (machine(FORCE_CUDA='1', TORCH_CUDA_ARCH_LIST='8.0+PTX'), None, [wheels('8.0+PTX')], ''),
        (machine(TORCH_CUDA_ARCH_LIST='8.0'), '9.0', [wheels('9.0')], ''),
        (machine(gpus=H100), '', [CPU], ''),
        (machine('12.8', H100, '12.4'), None, [Build('9.0+PTX', HOME), CPU], ''),
        (machine('12.8', H100), None, [CPU], 'there is no nvcc. Install the CUDA 12 toolkit'),
        (machine('12.8', H100, '13.0'), None, [CPU], 'nvcc is version 13.0'),
        (machine(None, H100, '13.0'), None, [CPU], 'built without CUDA'),
    ],
)
def test_the_builds_that_are_tried(here, flag, builds, warning):
    plan = cuda.plan(here, flag)
    assert plan.builds == builds
    assert warning in plan.why_not_cuda and bool(warning) == bool(plan.why_not_cuda)


@pytest.mark.parametrize(
    'here, flag, cause',
    [
        (machine(FORCE_CUDA='1'), None, 'TORCH_CUDA_ARCH_LIST'),
        (machine('12.8'), '9.0', 'there is no nvcc'),
        (machine(None, FORCE_CUDA='1', TORCH_CUDA_ARCH_LIST='9.0'), None, 'built without CUDA'),
    ],
)
def test_a_build_that_was_asked_for_is_not_swapped_for_another(here, flag, cause):
    with pytest.raises(UsageError, match=cause):
        cuda.plan(here, flag)


def test_the_users_nvcc_is_asked_for_its_version(tmp_path, monkeypatch):
    (tmp_path / 'bin').mkdir()
    (tmp_path / 'bin/nvcc').write_text('#!/bin/sh\necho "tools, release 12.4, V12.4.131"')
    (tmp_path / 'bin/nvcc').chmod(0o755)
    monkeypatch.setenv('CUDA_HOME', str(tmp_path))
    assert cuda.this_machine()[2:4] == (str(tmp_path), '12.4')


def test_setup_does_not_say_ready_if_the_cuda_build_fails(monkeypatch, capsys):
    installed = []

    def cached_wheel(build):
        if build.architectures:
            raise UsageError('mmcv did not compile')
        return 'for the CPU'

    monkeypatch.setattr(cuda, 'this_machine', lambda: machine(gpus=H100))
    monkeypatch.setattr(mmcv_wheel, 'cached_wheel', cached_wheel)
    monkeypatch.setattr(packages, '_pip', lambda *arguments: installed.append(arguments[-1]))
    monkeypatch.setattr(packages, 'probe', lambda code: (True, ''))
    monkeypatch.setattr(packages, 'mmcv_ops', lambda with_cuda: ('for the CPU' in installed, ''))
    command('setup')
    output = capsys.readouterr().out
    assert installed[-1] == 'for the CPU'
    assert 'mmcv has no CUDA ops: mmcv did not compile' in output and 'ready' not in output

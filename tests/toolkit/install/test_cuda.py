"""Which build of mmcv `setup --compile` chooses, on machines that are made up."""

import pytest
import torch

from swin_backbone.errors import UsageError
from swin_backbone.toolkit.install import cuda, mmcv_wheel, packages

from ...helpers import refusal

H100 = [(9, 0)]


@pytest.fixture
def machine(tmp_path, monkeypatch):
    def become(torch_cuda='13.0', gpus=(), starts=True, nvcc=None, **variables):
        monkeypatch.setattr(torch.version, 'cuda', torch_cuda)
        monkeypatch.setattr(torch.cuda, 'is_available', lambda: starts and bool(gpus))
        monkeypatch.setattr(torch.cuda, 'device_count', lambda: len(gpus))
        monkeypatch.setattr(torch.cuda, 'get_device_capability', gpus.__getitem__)
        monkeypatch.setattr(cuda, 'CUDA_HOME', str(tmp_path))
        for name in ('FORCE_CUDA', 'TORCH_CUDA_ARCH_LIST'):
            monkeypatch.setenv(name, variables.get(name, ''))
        if nvcc:
            (tmp_path / 'bin').mkdir()
            (tmp_path / 'bin/nvcc').write_text(
                f'#!/bin/sh\necho "tools, release {nvcc}, V{nvcc}.1"'
            )
            (tmp_path / 'bin/nvcc').chmod(0o755)

    return become


@pytest.mark.parametrize(
    'here, flag, architectures, uses_own_nvcc',
    [
        ({}, None, '', False),
        (dict(nvcc='13.0', TORCH_CUDA_ARCH_LIST='8.0'), None, '', False),
        (dict(gpus=H100, starts=False), None, '', False),
        (dict(gpus=H100), '', '', False),
        (dict(gpus=H100), None, '9.0+PTX', False),
        (dict(gpus=H100, nvcc='13.2'), None, '9.0+PTX', True),
        (dict(gpus=H100, nvcc='12.4'), None, '9.0+PTX', False),
        (dict(gpus=H100, nvcc='12.4', torch_cuda='12.8'), None, '9.0+PTX', True),
        (dict(gpus=[(12, 0), (8, 6), (8, 6)]), None, '8.6;12.0+PTX', False),
        (dict(gpus=H100, TORCH_CUDA_ARCH_LIST='8.0 9.0'), None, '8.0 9.0', False),
        (dict(FORCE_CUDA='1', TORCH_CUDA_ARCH_LIST='8.0+PTX'), None, '8.0+PTX', False),
        (dict(TORCH_CUDA_ARCH_LIST='8.0'), '9.0', '9.0', False),
    ],
)
def test_the_build_that_is_chosen(here, flag, architectures, uses_own_nvcc, machine, tmp_path):
    machine(**here)
    assert cuda.choose_build(flag) == (architectures, str(tmp_path) if uses_own_nvcc else None)


@pytest.mark.parametrize(
    'here, flag, cause',
    [
        (dict(FORCE_CUDA='1'), None, '--cuda-arch'),
        (dict(torch_cuda='12.8'), '9.0', 'need nvcc 12'),
        (dict(torch_cuda='12.8', gpus=H100, nvcc='13.0'), None, 'need nvcc 12'),
        (dict(torch_cuda=None), '9.0', 'built without CUDA'),
    ],
)
def test_a_build_that_cannot_be_made_is_not_swapped_for_another(here, flag, cause, machine):
    machine(**here)
    with pytest.raises(UsageError, match=cause):
        cuda.choose_build(flag)


def test_cuda_arch_compiles_and_a_failure_removes_nothing(machine, monkeypatch):
    def cached_wheel(build):
        raise UsageError(f'no build for {build.architectures}')

    commands = []
    machine()
    monkeypatch.setattr(mmcv_wheel, 'cached_wheel', cached_wheel)
    monkeypatch.setattr(packages, '_pip', lambda command, *_: commands.append(command))
    assert 'no build for 9.0' in refusal('setup', '--cuda-arch', '9.0')
    assert 'uninstall' not in commands

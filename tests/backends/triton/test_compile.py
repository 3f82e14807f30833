"""The kernels compile for each supported GPU, which needs none."""

import json

import pytest

from ..helpers import ROOT, python

SHARED_MEMORY = {80: 163 * 1024, 86: 99 * 1024, 89: 99 * 1024, 90: 227 * 1024}  # for one block
RELEASED = ['bfloat16:7:32:v1', 'float16:12:32:v1', 'bfloat16:8:32:v2']
EXTREME = [
    'float32:7:32:v1',
    'float32:24:64:v2',
    'float16:24:64:v2',
    'bfloat16:8:64:v2',
    'float16:2:20:v1',
]


def compile_and_check(capability, cases):
    pytest.importorskip('triton', minversion='3.4')
    output = python('-m', 'tests.kernels.offline', capability, *cases, cwd=ROOT)
    results = json.loads(output.splitlines()[-1])
    assert list(results) == cases
    for case, result in results.items():
        assert result['for_other_sizes'] == 0, case
        assert len(result['kernels']) >= 6
        for kernel in result['kernels']:
            assert kernel['shared'] <= SHARED_MEMORY[capability] and not kernel['atomics'], (
                case,
                kernel,
            )
    return [kernel for result in results.values() for kernel in result['kernels']]


@pytest.mark.parametrize('capability', SHARED_MEMORY)
def test_the_released_shapes_compile_once_and_stay_in_registers(capability):
    for kernel in compile_and_check(capability, RELEASED):
        holds_whole_window = kernel['kernel'] == 'backward' and kernel['warps'] == 4
        assert kernel['spilled'] <= (192 if holds_whole_window else 0), kernel


@pytest.mark.slow
@pytest.mark.parametrize('capability', SHARED_MEMORY)
def test_the_extreme_shapes_compile_once(capability):
    compile_and_check(capability, EXTREME)

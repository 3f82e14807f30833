"""The kernels compile for each supported GPU, which needs none."""

import json

import pytest

from ...helpers import ROOT, python

SHARED_KIB = {75: 64, 80: 163, 86: 99, 89: 99, 90: 227, 100: 227, 120: 99}  # for one block
RELEASED = ['bfloat16:7:32:v1', 'float16:12:32:v1', 'bfloat16:8:32:v2']
FP32 = ['float32:7:32:v1', 'tf32:7:32:v1', 'float32:12:32:v1']
CAPABILITIES = [90, *(pytest.param(c, marks=pytest.mark.slow) for c in (80, 86, 89, 100, 120))]
EXTREME = [
    'float32:24:64:v2',
    'float16:24:64:v2',
    'bfloat16:8:64:v2',
    'float16:2:20:v1',
    'float32:8x7x7:128:v2',
    'tf32:8:122:v1',
    'float16:8:128:v2',
    'bfloat16:6x6x6/7x7x7:8:v1',
    'float16:8:10:v1',
]


def compile_and_check(capability, cases):
    pytest.importorskip('triton', minversion='3.4')
    output = python('-m', 'tests.backends.triton.offline', capability, *cases, cwd=ROOT)
    results = json.loads(output.splitlines()[-1])
    assert list(results) == cases
    for case, result in results.items():
        assert result['for_other_sizes'] == 0, case
        assert len(result['kernels']) >= 6
        for kernel in result['kernels']:
            assert kernel['shared'] <= SHARED_KIB[capability] * 1024, (case, kernel)
            may_add_atomically = case.endswith('operators') and kernel['kernel'] == 'backward'
            assert kernel['atomics'] == may_add_atomically, (case, kernel)
    return [kernel for result in results.values() for kernel in result['kernels']]


@pytest.mark.parametrize('capability', CAPABILITIES)
def test_the_released_shapes_compile_once_and_stay_in_registers(capability):
    for kernel in compile_and_check(capability, RELEASED):
        holds_whole_window = kernel['kernel'] == 'backward' and kernel['warps'] == 4
        assert kernel['spilled'] <= (128 if capability < 100 else 192) * holds_whole_window, kernel


@pytest.mark.slow
@pytest.mark.parametrize('capability', [86, 90])  # the least shared memory, and the newest
def test_the_extreme_shapes_compile_once(capability):
    compile_and_check(capability, EXTREME)


@pytest.mark.parametrize('capability', [80, 90])
@pytest.mark.slow
def test_fp32_hardly_spills_and_takes_one_product_where_tf32_is_allowed(capability):
    kernels = compile_and_check(capability, FP32)
    assert all(kernel['spilled'] <= 64 * (kernel['kernel'] == 'backward') for kernel in kernels)
    strips = next(kernel for kernel in kernels if kernel['kernel'] == 'backward')
    if capability == 90:  # four strips of queries, on each warp
        assert 4 * strips['warps'] * strips['loops'][0][0] <= 15_400
    exact, rounded = [kernel for kernel in kernels if kernel['kernel'] == 'forward'][:2]
    # Tensor-core instructions for each logit: a warp has 16 rows of a tile of 16 x warps columns.
    assert exact['loops'][0][1] / exact['warps'] == 3 * rounded['loops'][0][1] / rounded['warps']


@pytest.mark.parametrize('capability', [*CAPABILITIES, pytest.param(75, marks=pytest.mark.slow)])
def test_the_operators_compile_once_and_stay_in_registers(capability):
    kernels = compile_and_check(capability, ['float32:operators', 'float16:operators'])
    assert len(kernels) == 16
    for kernel in kernels:  # ptxas may spill two words to stay at a round count, such as 64 or 96
        is_by_choice = capability in (86, 89, 100) and kernel['registers'] <= 96
        assert kernel['spilled'] <= (8 if is_by_choice else 0), kernel

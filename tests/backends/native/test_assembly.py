import re
import shutil
import subprocess
import sys
from importlib.util import find_spec

import pytest

from ...helpers import ROOT

CSRC = ROOT / 'swin_backbone/backends/native/csrc'
ZIG = f'{sys.executable} -m ziglang c++ -target'
AVX2, AVX512 = '-mavx2 -mfma', '-mavx512f -mavx512dq -mavx512bw -mavx512vl -mfma'
COMPILERS = {
    'gcc-avx2': f'x86_64-linux-gnu-g++ {AVX2}',
    'gcc-avx512': f'x86_64-linux-gnu-g++ {AVX512}',
    'gcc-neon': 'aarch64-linux-gnu-g++',
    'clang-avx2': f'{ZIG} x86_64-linux-gnu {AVX2}',
    'clang-avx512': f'{ZIG} x86_64-linux-gnu {AVX512}',
    'clang-neon': f'{ZIG} aarch64-linux-gnu',
}
MULTIPLY_ADD = re.compile(r'vfmadd|fmla|vdpbf16ps')
VECTOR_TO_STACK = re.compile(r'mm\d+, \S*\(%r[sb]p\)|st[rp]\s+q.*\[(sp|x29)')


def test_no_optional_instruction_can_be_moved_ahead_of_its_guard():
    """GCC did so with a conversion to bf16, which killed the process on AVX-512 without bf16."""
    source = ''.join(file.read_text() for file in CSRC.iterdir())
    qualifiers = re.findall(r'\b(?:__)?asm(?:__)?\s*(\w*)\s*\(', source)
    assert set(qualifiers) == {'volatile'}


@pytest.mark.slow
@pytest.mark.parametrize('name', COMPILERS)
def test_no_tile_spills_a_register_in_its_loop(name, tmp_path):
    command = COMPILERS[name].split()
    if not (find_spec('ziglang') if 'clang' in name else shutil.which(command[0])):
        pytest.skip('that compiler is not installed')
    flags = ['-std=c++17', '-O3', '-g0', '-ffp-contract=fast', '-S', '-o', tmp_path / 'kernels.s']
    subprocess.run([*command, *flags, CSRC / 'kernels.cpp'], check=True)
    assembly = (tmp_path / 'kernels.s').read_text()

    tiles = re.findall(r'^_Z13multiply_tile\w+:.*?\.cfi_endproc', assembly, re.M | re.S)
    assert len(tiles) >= 12
    for tile in tiles:
        # From a label to a jump back to it, with no label between them.
        loops = re.finditer(r'^(\.L\w+):(?:(?!^\.L).)*?\s\1$', tile, re.M | re.S)
        loops = [loop[0] for loop in loops if MULTIPLY_ADD.search(loop[0])]
        assert loops, tile
        assert not any(map(VECTOR_TO_STACK.search, loops)), tile

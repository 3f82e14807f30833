"""What `make wheels` has built: the contents of each wheel, and the two for Linux at work."""

import re
import shutil
import sys
import zipfile

import pytest

from .environments import USE_THE_KERNELS, Arm, call, copy_tests, outer_variables, wheel_for

pytestmark = pytest.mark.slow
ELF = b'\x7fELF'


@pytest.mark.parametrize(
    'tag, libraries, start',
    [
        ('manylinux_2_17_x86_64', ['_avx2.so', '_avx512.so'], ELF),
        ('manylinux_2_17_aarch64', ['_neon.so'], ELF),
        ('win_amd64', ['_avx2.dll', '_avx512.dll'], b'MZ'),
        ('macosx_11_0_arm64', ['_neon.so'], bytes.fromhex('cffaedfe0c000001')),
    ],
)
def test_a_wheel_has_every_instruction_set_of_its_system(tag, libraries, start):
    with zipfile.ZipFile(wheel_for(tag)) as wheel:
        names = sorted(name for name in wheel.namelist() if name.endswith(('.so', '.dll')))
        assert names == [f'swin_backbone/backends/native/{name}' for name in libraries]
        for content in map(wheel.read, names):
            assert content.startswith(start) and b'swin_deformable_attention' in content


def test_the_wheel_for_x86_exports_only_its_own_names_and_agrees_with_the_reference(tmp_path):
    shutil.unpack_archive(wheel_for('manylinux_2_17_x86_64'), tmp_path, 'zip')
    for library in tmp_path.glob('swin_backbone/backends/native/*.so'):
        names = call('nm', '-D', '--defined-only', '--format=just-symbols', library).split()
        assert names and all(name.startswith('swin_') for name in names)
    options = dict(cwd=tmp_path, env=outer_variables())
    assert str(tmp_path) in call(sys.executable, '-c', USE_THE_KERNELS, **options)
    output = call(sys.executable, *copy_tests(tmp_path), **options)
    assert int(re.search(r'(\d+) passed', output)[1]) > 100


@pytest.mark.skipif(not shutil.which('qemu-aarch64'), reason='run: make test-full')
def test_the_wheel_for_arm_agrees_with_the_reference(tmp_path):
    arm = Arm(tmp_path)
    arm.install(wheel_for('manylinux_2_17_aarch64'))
    assert 'native path' in arm.python('-c', USE_THE_KERNELS)
    arm.install('mmengine-lite', 'opencv-python-headless', 'matplotlib')  # for the tests' helpers
    output = arm.python(*copy_tests(tmp_path, 'native and not (random or whole_backbone)'))
    assert int(re.search(r'(\d+) passed', output)[1]) > 40
    shutil.rmtree(tmp_path / 'python')

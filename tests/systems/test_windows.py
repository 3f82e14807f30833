"""The wheel for Windows under Wine, from `pip install` to `infer`. Run by `make test-windows`.

Every path has a space and Chinese characters, which Windows's code page here cannot hold.
"""

import json
import re
import shutil
import signal
import subprocess
from pathlib import Path

import pytest

from ..folders import write_coco_and_masks
from ..helpers import ROOT
from .environments import USE_THE_KERNELS, WINE, Windows, copy_tests, wheel_for

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not Path(WINE).exists(), reason='run: make test-windows'),
]


@pytest.fixture(scope='module')
def plain(tmp_path_factory):
    """Windows after `pip install` of the wheel."""
    (root := tmp_path_factory.mktemp('windows') / 'my 数据').mkdir()
    windows = Windows(root)
    windows.python('-m', 'pip', 'install', wheel_for('win_amd64'))
    yield windows
    shutil.rmtree(root)


@pytest.fixture(scope='module')
def set_up(plain):
    assert 'are ready' in plain.paste('swin-backbone setup')
    return plain


def test_a_plain_install_has_the_kernels_and_no_openmmlab(plain):
    assert 'native path' in plain.python('-c', USE_THE_KERNELS)
    output = plain.paste('swin-backbone doctor')
    assert 'native on cpu' in output and 'FAULT' not in output
    assert 'Run: swin-backbone setup' in plain.paste('swin-backbone train --data .', succeeds=False)


def test_doctor_after_setup(set_up):
    output = set_up.paste('swin-backbone doctor')
    assert 'ops from swin-backbone' in output and 'ok    mmseg' in output and 'FAULT' not in output


def test_the_kernels_agree_with_the_reference(set_up):
    output = set_up.python(*copy_tests(set_up.root))
    assert int(re.search(r'(\d+) passed', output)[1]) > 100


def test_accelerate_keeps_torchvisions_result(set_up):
    code = """
import torch, torchvision, swin_backbone
model, image = torchvision.models.swin_t().eval(), torch.randn(1, 3, 96, 96)
right = model(image)
torch.testing.assert_close(swin_backbone.accelerate(model)(image), right, atol=1e-4, rtol=0)
"""
    assert '12 of 12 blocks, native path' in set_up.python('-c', code)


def test_train_stops_and_resumes_and_its_suggested_commands_can_be_pasted(set_up):
    data = write_coco_and_masks(set_up.root / '我的 images')
    shutil.copytree(ROOT / 'configs', set_up.root / 'configs')
    options = ['--data', data.name, '--work-dir', 'run 结果 & more', '--cfg-options']
    options += ['train_cfg.max_iters=30', 'train_dataloader.batch_size=2']
    options += ['train_dataloader.num_workers=1']
    train = ['-m', 'swin_backbone', 'train', 'configs/demo/mask-rcnn_nuclei.py', *options]
    streams = dict(stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
    command, output = [WINE, set_up.executable, *train], ''
    with subprocess.Popen(command, cwd=set_up.root, env=set_up.variables, **streams) as process:
        for line in process.stdout:
            if line.startswith(b'Step') and '\nStep' not in output:
                process.send_signal(signal.SIGINT)  # which Wine turns into Ctrl-C
            output += line.decode().replace('\r', '')
    assert 'Traceback' not in output and 'Trained for' not in output, output

    output = set_up.paste(re.search(r'swin-backbone train .*--resume', output)[0])
    assert 'Resuming after step' in output and 'Trained for 30 steps' in output
    assert 'Traceback' not in output

    infer = re.search(r'(swin-backbone infer .*) IMAGE_OR_FOLDER', output)[1]
    set_up.paste(f'{infer} "我的 images\\images\\val" --out-dir "预测 out" --score-thr 0')
    assert json.loads((set_up.root / '预测 out/0.json').read_text('utf-8'))['objects']
    assert 'mAP' in set_up.paste(re.search(r'swin-backbone test .*', output)[0])


def test_an_install_from_source_compiles_without_a_compiler(plain):
    [source] = (ROOT / 'dist').glob(f'{wheel_for("win_amd64").name.partition("-py3")[0]}.tar.gz')
    options = ['--verbose', '--no-deps', '--target', 'from source']
    built = plain.python('-m', 'pip', 'install', *options, source, env=dict(PYTHONUTF8='1'))
    output = plain.python('-c', USE_THE_KERNELS, cwd=plain.root / 'from source')
    assert 'installed ziglang' in built and 'from source' in output
    if 'manifest_create Unexpected' in built:
        assert output.count('this installation has no CPU kernels') == 1
        pytest.xfail("zig starts, but cannot write its cache under Debian's Wine 8")
    assert 'native path' in output

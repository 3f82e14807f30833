"""`setup` and pip, in real environments outside ours."""

import os
import shutil

import pytest
import torch

from ...folders import CLASSES
from ...helpers import ROOT, python, run
from .environments import Environment, all_but, only

pytestmark = pytest.mark.slow

INFERENCER = """
import sys, numpy
from mmengine.hub import get_config
assert 'swin_backbone' not in sys.modules
from mmdet.apis import DetInferencer
cfg = get_config('mmdet::mask_rcnn/mask-rcnn_r50_fpn_1x_coco.py')
cfg.model.backbone.init_cfg = None
cfg.model.test_cfg.rpn.max_per_img, cfg.model.test_cfg.rcnn.score_thr = 5, 0
cfg.model.test_cfg.rcnn.max_per_img = 3
cfg.test_dataloader.dataset.pipeline[1].scale = (64, 64)
(found,) = DetInferencer(cfg, device='cpu')(numpy.zeros((64, 64, 3), 'uint8'))['predictions']
print(len(found['masks']), 'masks')
"""
OTHER_OP = """
import mmcv.ops, torch
print('ops from', mmcv.ops.get_compiler_version())
box = torch.tensor([[0., 0, 2, 2, 0]])
print('overlap', mmcv.ops.box_iou_rotated(box, box).item())
"""
# All that a CPU can show of a GPU: the check of mmcv's ops fails, as it would there.
SETUP_WHERE_THE_OPS_FAIL = """
from swin_backbone.toolkit.install import diagnosis, packages
packages.examine = lambda subject: [diagnosis.Finding(subject, False, 'not compiled for CUDA')]
packages.install()
"""
OLD_DRIVER = """
int cuDriverGetVersion(int* version) { *version = 12040; return 0; }
int cuInit(unsigned flags) { return 0; }
int nvmlInit() { return 0; }
int nvmlDeviceGetCount_v2(unsigned* count) { *count = 1; return 0; }
"""


def test_mmdet_works_without_a_compiler_and_pip_can_undo_it(tmp_path):
    env = Environment(tmp_path, all_but('mmcv'))
    assert 'are ready' in env.command('setup', env=dict(CC='absent', CXX='absent'))
    assert env.installed() == {'mmcv_lite', 'swin_backbone_ops'}
    output = env.python('-c', INFERENCER + OTHER_OP, succeeds=False)
    assert '3 masks' in output and 'ops from swin-backbone' in output
    error = output.splitlines()[-1]
    assert 'box_iou_rotated' in error and 'swin-backbone setup --compile' in error

    env.python('-c', 'from MultiScaleDeformableAttention import ms_deform_attn_forward')

    env.pip('uninstall', '-y', 'swin-backbone-ops')
    assert not [*env.packages.glob('mmcv/_ext*')] and (env.packages / 'mmcv/ops/nms.py').exists()


def test_a_compiled_mmcv_is_left_alone_or_helped(tmp_path):
    env, no_gpu = Environment(tmp_path, all_but('mmcv')), dict(CUDA_VISIBLE_DEVICES='')
    env.command('setup', '--no-check')
    env.command('setup', '--no-check', '--compile', env=no_gpu)
    assert env.installed() == {'mmcv', 'swin_backbone_ops'}
    assert not (env.packages / 'mmcv/_ext').exists()
    env.command('setup', '--no-check', env=no_gpu)
    assert not (env.packages / 'mmcv/_ext').exists()

    output = env.python('-c', SETUP_WHERE_THE_OPS_FAIL + OTHER_OP)
    # Our module now lies over a compiled one that works, as when mmcv is installed after `setup`.
    assert (env.packages / 'mmcv/_ext').exists()
    assert 'ops from GCC' in output and 'overlap 1.0' in output

    env.pip('uninstall', '-y', 'swin-backbone-ops')
    next(env.packages.glob('mmcv/_ext.*')).write_text('as if built for another torch')
    assert 'are ready' in env.command('setup')
    assert 'ops from swin-backbone' in env.python('-c', OTHER_OP, succeeds=False)


def test_onedls_packages_are_left_alone_and_used(tmp_path, folder):
    env = Environment(tmp_path / 'env', all_but('mm'))
    env.pip('install', '--no-deps', 'onedl-mmengine==0.10.12', 'onedl-mmcv==2.3.6')
    before = {file: file.stat().st_mtime for file in env.packages.glob('mm*/**/*.py')}
    assert 'are ready' in env.command('setup')
    assert all(file.stat().st_mtime == time for file, time in before.items())
    assert {name for name in env.installed() if 'mm' in name} == {
        f'onedl_mm{name}' for name in ('engine', 'cv', 'detection', 'segmentation')
    }
    assert 'onedl-mmcv' in env.command('setup', '--compile', succeeds=False)

    for name, classes in {'mask-rcnn': CLASSES, 'upernet': ['back', *CLASSES]}.items():
        options = ['--data', folder, '--classes', *classes, '--work-dir', name, '--cfg-options']
        options += ['train_cfg.max_iters=2', 'train_dataloader.batch_size=2']
        env.command('train', ROOT / f'configs/demo/{name}_nuclei.py', *options)
        assert (env.root / name / 'iter_2.pth').exists()


@pytest.mark.skipif(int((torch.version.cuda or '0')[:2].strip('.')) < 13, reason='needs CUDA 13')
def test_a_driver_that_is_too_old_leaves_the_cpu_and_names_a_torch(tmp_path):
    env = Environment(tmp_path / 'env', all_but('mmcv'))
    (tmp_path / 'driver.c').write_text(OLD_DRIVER)
    for name in ('libcuda.so.1', 'libnvidia-ml.so.1'):
        run(os.environ.get('CC', 'cc'), '-shared', '-fPIC', 'driver.c', '-o', name, cwd=tmp_path)
    driver = dict(LD_LIBRARY_PATH=tmp_path)
    code = 'import torch; print(torch.cuda.device_count(), torch.cuda.is_available())'
    assert '1 False' in python('-c', code, env=driver)
    output = env.command('setup', env=driver)
    assert 'the driver is for CUDA 12' in output and 'pip install torch==2.10.0' in output
    assert 'are ready' in output and 'Traceback' not in output


def test_a_plain_install_without_a_compiler_has_the_kernels_and_no_openmmlab(tmp_path):
    env = Environment(tmp_path / 'env', only('torch', 'torchvision', 'pip', 'rich'))
    for name in ('swin_backbone', 'configs', 'tools'):
        shutil.copytree(
            ROOT / name, tmp_path / 'source' / name, ignore=shutil.ignore_patterns('*.so')
        )
    for name in ('setup.py', 'setup.cfg', 'pyproject.toml', 'README.md'):
        shutil.copy(ROOT / name, tmp_path / 'source')
    outside = dict(PYTHONPATH='', CC='absent', CXX='absent')
    env.pip('install', tmp_path / 'source', env=outside, timeout=1800)
    assert env.installed() == {'swin_backbone'}
    output = env.command('doctor', env=outside)
    assert 'native on cpu' in output and 'FAULT' not in output
    for command in (['train', '--data', '.'], ['infer', 'run', 'a.png'], ['demo']):
        assert 'Run: swin-backbone setup' in env.command(*command, env=outside, succeeds=False)
    code = """
import importlib.util, os, torch, torchvision
assert not importlib.util.find_spec('mmengine') and not importlib.util.find_spec('cv2')
model, image = torchvision.models.swin_t().eval(), torch.randn(1, 3, 64, 64)
right, before = model(image), dict(os.environ)
import swin_backbone
assert 'site-packages' in swin_backbone.__file__ and os.environ == before
torch.testing.assert_close(swin_backbone.accelerate(model)(image), right, atol=1e-4, rtol=0)
print(tuple(swin_backbone.Swin(depths=[2], out_indices=[0])(image)[0].shape))
"""
    assert '(1, 96, 16, 16)' in env.python('-c', code, env=outside)

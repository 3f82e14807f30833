"""Environments that lack something, or are broken. Each is a real process."""

import pytest
import torch

from ...helpers import ROOT, python, small

OPTIONAL = (
    'mmcv mmdet mmseg timm torchvision transformers triton safetensors huggingface_hub'.split()
)


@pytest.fixture
def without(tmp_path):
    """An environment in which these packages are absent."""

    def environment(*names):
        (tmp_path / 'sitecustomize.py').write_text(
            f'import sys; sys.modules.update(dict.fromkeys({names}))'
        )
        return dict(PYTHONPATH=f'{tmp_path}:{ROOT}')

    return environment


def test_torch_and_mmengine_are_enough(without, tmp_path):
    torch.save(small().state_dict(), tmp_path / 'a.pth')
    code = """
import sys, torch
from swin_backbone import SwinBackbone
shape = dict(embed_dims=32, depths=(2, 2, 2, 2), num_heads=(1, 2, 4, 8))
model = SwinBackbone(**shape, pretrained=sys.argv[1])
model.init_weights()
print(float(model.eval()(torch.ones(1, 3, 40, 40))[3][0, 0, 0, 0]))
"""
    value = float(python('-c', code, tmp_path / 'a.pth', env=without(*OPTIONAL)).split()[-1])
    assert value == pytest.approx(
        small().eval()(torch.ones(1, 3, 40, 40))[3][0, 0, 0, 0].item(), abs=1e-4
    )


@pytest.mark.parametrize(
    'arguments, remedy',
    [
        (['train', ROOT / 'configs/demo/upernet_nuclei.py'], 'swin-backbone setup'),
        (['inspect', 'hf-hub:a/b'], 'pip install huggingface_hub'),
    ],
)
def test_a_command_that_needs_more_says_what(arguments, remedy, without):
    output = python('-m', 'swin_backbone', *arguments, env=without(*OPTIONAL), succeeds=False)
    assert remedy in output and 'Traceback' not in output


def test_importing_changes_no_global_state():
    code = """
import logging, os, random, sys, warnings
import mmengine.model, mmengine.optim, mmengine.runner, numpy, torch
def state():
    return repr([
        torch.get_rng_state().tolist(), random.getstate(), numpy.random.get_state()[1].tolist(),
        torch.get_num_threads(), torch.get_default_dtype(), torch.is_grad_enabled(),
        torch.get_float32_matmul_precision(), torch.backends.mkldnn.enabled, torch.load,
        torch.cuda.is_initialized(), sorted(torch._C._dispatch_get_all_op_names()),
        dict(os.environ), sys.path, warnings.filters, logging.root.handlers,
        mmengine.DefaultScope._instance_dict, mmengine.MMLogger._instance_dict,
        {name for name in ('mmcv', 'mmdet', 'mmseg', 'triton') if name in sys.modules},
    ])
before = state()
import swin_backbone
print(state() == before)
"""
    assert python('-c', code).split()[-1] == 'True'


@pytest.mark.parametrize(
    'name, source, fault',
    [
        ('torch', "raise OSError('libcudnn.so.9: cannot open shared object file')", 'libcudnn'),
        pytest.param(
            'cv2', "raise ImportError('libGL.so.1: cannot open')", 'libGL', marks=pytest.mark.slow
        ),
        pytest.param('mmcv', 'import os; os.abort()', 'crashed', marks=pytest.mark.slow),
    ],
)
def test_doctor_gives_a_remedy_and_no_traceback(name, source, fault, tmp_path):
    (tmp_path / f'{name}.py').write_text(source)
    output = python(
        '-m', 'swin_backbone', 'doctor', env=dict(PYTHONPATH=f'{tmp_path}:{ROOT}'), succeeds=False
    )
    *_, finding, remedy = output.splitlines()
    assert finding.startswith('FAULT') and fault in finding and 'remedy: ' in remedy
    assert 'Traceback' not in output


@pytest.mark.slow
def test_doctor_finds_this_environment_sound():
    pytest.importorskip('mmcv.ops')
    output = python('-m', 'swin_backbone', 'doctor')
    assert 'FAULT' not in output and 'ops from' in output and 'ok    mmseg' in output
    assert ('triton on cuda' if torch.cuda.is_available() else 'native on cpu') in output

"""The examples on the pages about Swin outside OpenMMLab: they run, and do what the text says."""

import shutil
from types import SimpleNamespace

import pytest
import torch
from matplotlib.cbook import get_sample_data

from swin_backbone import Swin
from swin_backbone.backends import geometry

from ..helpers import assert_maps_close, messages, small
from ..hosts.conftest import steps, warnings  # noqa: F401
from .pages import blocks, run_python


@pytest.fixture(autouse=True)
def in_a_new_folder(imagenet, imagenet_folder, tmp_path, monkeypatch):
    pytest.importorskip('transformers')
    monkeypatch.chdir(tmp_path)
    name = tmp_path / imagenet.removeprefix('hf-hub:')  # transformers takes a folder by this name
    name.parent.mkdir()
    name.symlink_to(imagenet_folder)


def test_accelerate(steps, warnings):  # noqa: F811
    page = run_python('accelerate.md')
    branches = steps.count('Branch')
    assert branches >= 48 and not warnings and len(page['maps']) == 4
    assert 'Fused: 12 of 12 blocks' in str(page['comparison'])
    assert_maps_close([page['logits']], [page['model'](page['images']).logits])
    assert steps.count('Branch') == branches  # it has been restored


def test_outside_openmmlab(capsys):
    quick = 'min_size=96, box_batch_size_per_image=8, rpn_post_nms_top_n_test=8'
    page = run_python('outside-openmmlab.md', {'num_classes=3': f'num_classes=3, {quick}'})
    printed = [line for line in blocks('outside-openmmlab.md')[0].splitlines() if 'print(' in line]
    assert capsys.readouterr().out.splitlines()[-3:] == [x.partition('# ')[2] for x in printed]
    assert page['wider_windows'].channels == (384, 768)
    assert all(loss.isfinite() for loss in page['losses'].values())
    assert page['swin'].patch_embed.projection.weight.grad.abs().max() > 0
    assert len(page['found']['boxes']) and page['found']['masks'].shape[1:] == (1, 240, 320)


def test_lora(steps, log):  # noqa: F811
    pytest.importorskip('peft')
    detector = SimpleNamespace(backbone=small())
    page = run_python('lora.md', detector=detector)
    assert steps.count('Attention') == steps.count('Branch') == 24
    assert blocks('lora.md', 'text')[0].strip() in messages(log)
    assert sum(p.numel() for p in page['trained']) == 141_312

    with torch.no_grad():
        models = page['merged'], page['model'].eval(), Swin.from_pretrained(page['source'])
        merged, adapted, untrained = (model(page['images']) for model in models)
    assert_maps_close(merged, adapted)
    assert type(page['merged']) is Swin and not torch.allclose(merged[3], untrained[3], atol=1e-2)
    for model in (page['classifier'], detector.backbone):
        trained = [name for name, p in model.named_parameters() if p.requires_grad]
        assert trained and all('lora_' in name or 'classifier' in name for name in trained)


def test_grad_cam_and_attention_maps(tmp_path):
    shutil.copy(get_sample_data('grace_hopper.jpg', asfileobj=False), 'photo.jpg')
    page = run_python('attention-maps.md')
    assert (tmp_path / 'grad-cam.png').exists() and (tmp_path / 'attention.png').exists()
    heat = page['heat']
    torch.testing.assert_close(page['same_heat'], heat, atol=1e-3, rtol=0)
    assert page['axes'].get_title() == 'military uniform'
    cap, wall = heat[15:60, 85:180], heat[:150, 210:]
    assert cap.mean() > 3 * wall.mean()

    page['classifier'].set_attn_implementation('eager')
    right = page['classifier'](page['image'], output_attentions=True).attentions[2]
    torch.testing.assert_close(page['weights'], right, atol=1e-4, rtol=0)
    windows = geometry.Windows((16, 16), (7, 7), (3, 3))
    received = geometry.assemble(right.mean(1).sum(1)[..., None], windows)
    torch.testing.assert_close(page['received'], received[0, ..., 0], atol=1e-3, rtol=0)

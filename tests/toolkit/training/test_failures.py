"""What a user is told, or spared, where mmdet or torch would give a traceback."""

import importlib.util

import pytest
import torch

from swin_backbone import checkpoint
from swin_backbone.toolkit.runs.opening import load_config

from ...helpers import command, refusal, small
from ...openmmlab.test_drop_in import SHIPPED
from ..runs.probes import using

MMDET = SHIPPED['mmdet']


def test_a_lack_of_memory_names_the_flags(tiny, work):
    message = refusal('train', tiny(using(('RunOutOfMemory', {}))), '--work-dir', work)
    assert 'run out of memory' in message and 'smaller --batch or --size' in message


def test_a_panoptic_model_without_a_mode_for_instances_is_refused(folder, work):
    config = MMDET / 'panoptic_fpn/panoptic-fpn_r50_fpn_1x_coco.py'
    message = refusal('train', config, '--data', folder, '--work-dir', work)
    assert 'is a panoptic config, and --data reads no panoptic labels' in message


@pytest.mark.skipif(importlib.util.find_spec('panopticapi'), reason='it is installed')
def test_a_package_that_mmdet_asks_for_is_named_without_doctor(config, work):
    panoptic = "val_evaluator = dict(_delete_=True, type='CocoPanopticMetric')"
    message = refusal('train', config('detector', panoptic), '--work-dir', work)
    assert 'panopticapi' in message and 'pip install' in message and 'doctor' not in message


def test_transformers_5_is_refused_with_the_remedy(folder, save, work):
    pytest.importorskip('transformers', minversion='5')
    config = MMDET / 'grounding_dino/grounding_dino_swin-t_finetune_16xb2_1x_coco.py'
    assert '"transformers<5"' in refusal('train', config, '--data', folder, '--work-dir', work)
    weights = save(dict(state_dict={}))
    assert '"transformers<5"' in refusal('infer', config, weights, folder / 'images/val')


def test_a_toolboxs_own_swin_starts_from_any_layout(tiny, save, work):
    """mmseg's would load nothing of a file whose keys have another prefix."""
    swin = small(embed_dims=16, depths=(2, 1), num_heads=(1, 2), strides=(4, 2), out_indices=(0, 1))
    file = save({f'module.backbone.{key}': value for key, value in swin.state_dict().items()})
    flags = ('--weights', file, '--lr', 0, '--work-dir', work)
    command('train', tiny("model['backbone']['type'] = 'SwinTransformer'"), *flags)
    trained = checkpoint.load(work / 'iter_4.pth')['state_dict']
    assert all(torch.equal(trained[f'backbone.{key}'], x) for key, x in swin.state_dict().items())


@pytest.mark.slow
def test_an_unswitched_config_starts_from_hugging_face(imagenet, folder, work, capsys):
    config = MMDET / 'swin/retinanet_swin-t-p4-w7_fpn_1x_coco.py'
    flags = ('--data', folder, '--weights', imagenet, '--size', 64, '--epochs', 1, '--batch', 8)
    command('train', config, *flags, '--work-dir', work)
    assert 'Trained for 1 steps' in capsys.readouterr().out
    assert load_config(work).model.backbone.type == 'swin_backbone.SwinBackbone'

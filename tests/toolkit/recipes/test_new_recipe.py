"""A new model family is one file in `recipes/` and one config, with no edit anywhere else."""

import shutil
import sys

import pytest
import swin_backbone.configs

from swin_backbone import Predictor, checkpoint
from swin_backbone.toolkit import recipes
from swin_backbone.toolkit.config.load import shipped_configs
from swin_backbone.toolkit.recipes.catalogue import all_recipes, recipe_for
from swin_backbone.toolkit.runs.opening import load_config

from ...helpers import command, small

RECIPE = """
from .recipe import Recipe


class Fcos(Recipe):
    name = 'fcos'
    task = 'boxes'
    priority = 1
    title = 'FCOS, for boxes'
    cpu_pixels = 100e6
    heads = ('neck', 'bbox_head')
    width_tensor = 'neck.lateral_convs.0.conv.weight'

    def apply_to_heads(self, channels, stride):
        model, width, levels = self.cfg.model, self.head_width, range(len(channels))
        model.data_preprocessor.pad_size_divisor = stride
        model.neck.update(in_channels=channels, out_channels=width, num_outs=len(channels))
        model.bbox_head.update(
            in_channels=width,
            feat_channels=width,
            strides=[4 * 2**level for level in levels],
            regress_ranges=[(32 * level, 32 * level + 32) for level in levels],
        )

    def describe_heads(self):
        return dict(Heads=f'{self.cfg.model.bbox_head.stacked_convs} convolutions')
"""
CONFIG = """
_base_ = './faster-rcnn.py'
model = dict(
    _delete_=True,
    type='FCOS',
    data_preprocessor=_base_.model.data_preprocessor,
    backbone=_base_.model.backbone,
    neck=dict(type='FPN'),
    bbox_head=dict(type='FCOSHead', num_classes=80, stacked_convs=2),
    test_cfg=dict(nms_pre=50, score_thr=0, nms=dict(type='nms', iou_threshold=0.5), max_per_img=9),
)
"""


@pytest.fixture
def with_fcos(tmp_path, monkeypatch):
    """Adds the two files, to a further folder of `recipes` and to a copy of `configs`."""
    configs = shutil.copytree(shipped_configs(), tmp_path / 'configs')
    (configs / 'finetune/fcos.py').write_text(CONFIG)
    monkeypatch.setattr(swin_backbone.configs, '__path__', [str(configs)])
    (tmp_path / 'recipes').mkdir()
    (tmp_path / 'recipes/fcos.py').write_text(RECIPE)
    monkeypatch.setattr(recipes, '__path__', [*recipes.__path__, str(tmp_path / 'recipes')])
    yield
    sys.modules.pop(f'{recipes.__name__}.fcos', None)
    vars(recipes).pop('fcos', None)


def test_each_task_has_one_shipped_recipe_with_a_config():
    assert {recipe.task: recipe.name for recipe in all_recipes()} == dict(
        boxes='faster-rcnn', instances='mask-rcnn', semantic='upernet'
    )
    assert len(all_recipes()) == 3
    assert all(recipe.config_file().is_file() for recipe in all_recipes())


def test_it_trains_resumes_is_continued_and_predicts(
    with_fcos, in_a_scratch_folder, voc, save, capsys
):
    assert recipe_for('boxes').name == 'fcos' and recipe_for('instances').name == 'mask-rcnn'
    first = ('train', '--data', voc, '--weights', save(small().state_dict()), '--size', 96)
    options = ('--epochs', 1, '--cfg-options', 'default_hooks.checkpoint.interval=1')
    command(*first, *options, 'model.bbox_head.stacked_convs=1')
    said, run = capsys.readouterr().out, 'work_dirs/voc_fcos'
    assert 'FCOS, for boxes' in said and '1 convolutions' in said
    head = load_config(run).model.bbox_head
    assert (head.type, head.num_classes, head.feat_channels) == ('FCOSHead', 2, 64)

    command(*first, *options, '--resume', f'{run}/iter_1.pth')
    said = capsys.readouterr().out
    assert 'Resuming after step 1' in said and 'differs' not in said
    assert checkpoint.load(f'{run}/iter_2.pth')['meta']['iter'] == 2

    command('train', '--data', voc, '--weights', run, '--epochs', 1, '--work-dir', 'next')
    said, cfg = capsys.readouterr().out, load_config('next')
    assert 'with the settings that they depend on' in said and 'not loaded' not in said
    assert cfg.model.bbox_head.stacked_convs == 1 and cfg.test_pipeline[1].scale == (96, 96)
    assert len(Predictor('next', score_thr=0)(voc / 'JPEGImages/4.jpg').boxes) == 9

"""`--size`, judged by what the toolboxes' real pipelines make of an image."""

import numpy as np
import pytest
from mmengine.registry import DATASETS, DefaultScope

from swin_backbone.errors import UsageError
from swin_backbone.toolkit.config.lookup import dicts_in, is_segmenter, leaf_datasets
from swin_backbone.toolkit.config.size import set_size

from ...folders import CLASSES
from ..recipes.configs import load

SIZE = 160


def shapes(cfg, split, folder, draws=1):
    """The (height, width) of the inputs that the split's own pipeline makes of 64x48 images."""
    dataset = cfg[f'{split}_dataloader'].dataset
    (leaf,) = leaf_datasets(dataset)
    pipeline = leaf.pipeline
    for step in pipeline:
        step.pop('reduce_zero_label', None)
    if is_segmenter(cfg):
        prefix = dict(img_path='images/train', seg_map_path='labels/train')
        source = dict(type='BaseSegDataset', img_suffix='.png', data_prefix=prefix)
    else:
        source = dict(type='CocoDataset', ann_file='train.json', return_classes=True)
        source.update(data_prefix=dict(img='images/train'))
    leaf.clear()
    leaf.update(source, data_root=str(folder), metainfo=dict(classes=CLASSES), pipeline=pipeline)
    np.random.seed(0)
    with DefaultScope.overwrite_default_scope(cfg.default_scope):
        built = DATASETS.build(dataset)
        return {tuple(built[i % 8]['inputs'].shape[1:]) for i in range(draws)}


def slow(*case):
    return pytest.param(*case, marks=pytest.mark.slow)


WHOLE, PADDED = (120, 160), (160, 160)


@pytest.mark.parametrize(
    'name, tested, least, most',
    [
        ('mmdet/mask-rcnn_swin-t_1x_coco', WHOLE, 160, 160),
        ('mmseg/upernet_swin-t_160k_ade20k', WHOLE, 80, 120),
        ('demo/upernet_nuclei', WHOLE, 96, 96),  # had no resizing, and keeps its crop
        ('demo/mask-rcnn_nuclei', WHOLE, 96, 96),
        slow('mmdet/mask-rcnn_swin-t_3x_coco', WHOLE, 70, 160),
        slow('mmdet/dino_swin-l_12e_coco', WHOLE, 70, 160),
        slow('mmdet/mask2former_swin-t_50e_coco', WHOLE, 16, 160),
        slow('finetune/faster-rcnn', WHOLE, 128, 160),
        slow('mmdet::grounding_dino/grounding_dino_swin-t_finetune_16xb2_1x_coco', WHOLE, 70, 160),
        slow('mmdet::rtmdet/rtmdet_l_swin_b_4xb32-100e_coco', PADDED, 160, 160),
        slow('mmdet::yolox/yolox_s_8xb8-300e_coco', PADDED, 160, 160),
        slow('mmseg::mask2former/mask2former_swin-t_8xb2-160k_ade20k-512x512', WHOLE, 80, 120),
    ],
)
def test_one_size_holds_in_every_split(name, tested, least, most, folder):
    cfg = load(name)
    set_size(cfg, SIZE)
    assert shapes(cfg, 'val', folder) == shapes(cfg, 'test', folder) == {tested}
    sides = [max(shape) for shape in shapes(cfg, 'train', folder, draws=24)]
    assert least <= min(sides) and 0.85 * most <= max(sides) <= most


def test_the_size_holds_in_the_toolboxs_own_inference():
    cfg = load('mmseg/upernet_swin-t_160k_ade20k')
    set_size(cfg, SIZE)
    assert cfg.test_pipeline[1].scale == (SIZE, SIZE)
    zooms = [step.scale[0] for step in dicts_in(cfg.tta_pipeline) if step.type == 'Resize']
    assert SIZE in zooms and min(zooms) < SIZE < max(zooms)


def test_padding_and_windows_follow_the_crop():
    cfg = load('mmseg/upernet_swin-t_160k_ade20k')
    cfg.model.test_cfg = dict(mode='slide', crop_size=(512, 512), stride=(256, 256))
    set_size(cfg, SIZE)
    assert cfg.model.data_preprocessor.size == cfg.model.test_cfg.crop_size == (120, 120)
    assert cfg.model.test_cfg.stride == (60, 60)


def test_a_step_that_it_cannot_change_is_named():
    cfg = load('demo/upernet_nuclei')
    cfg.train_dataloader.dataset.pipeline.insert(2, dict(type='MyRescale', side=3))
    with pytest.raises(UsageError, match='cannot change the transform MyRescale'):
        set_size(cfg, SIZE)

"""What the recipes' real pipelines do to labels."""

import json
import tracemalloc

import cv2
import numpy as np
import pytest
import torch
from mmdet.models.roi_heads import FCNMaskHead
from mmdet.structures import mask as mask_utilities
from mmdet.structures.mask import BitmapMasks
from mmengine.registry import TASK_UTILS
from mmengine.structures import InstanceData

from swin_backbone.toolkit.config.flips import has_flip, set_flips
from swin_backbone.toolkit.data import outlines
from swin_backbone.toolkit.data.lazy_masks import LazyMasks
from swin_backbone.toolkit.evaluate import evaluate
from swin_backbone.toolkit.evaluation import crowded
from swin_backbone.toolkit.request import EvaluationRequest

from ...helpers import command
from ..data.samples import corners, counted, dataset_of
from .configs import fitted_to, load


def write_coco(root, size, images, outlined=False):
    """`images` holds a list of (class, box) for each image."""
    root.mkdir(exist_ok=True)
    names = sorted({name for objects in images for name, _ in objects})
    content = dict(categories=[dict(id=n, name=n) for n in names], images=[], annotations=[])
    for number, objects in enumerate(images):
        cv2.imwrite(str(root / f'{number}.png'), np.full((*size[::-1], 3), number, np.uint8))
        content['images'].append(dict(id=number, file_name=f'{number}.png'))
        for name, box in objects:
            outline = dict(segmentation=[sum(corners(*box), [])]) if outlined else {}
            content['annotations'].append(
                dict(image_id=number, category_id=name, bbox=box, **outline)
            )
    (root / 'train.json').write_text(json.dumps(content))
    return root


@pytest.mark.parametrize(
    'task, flags, flips',
    [
        ('boxes', {}, False),
        ('boxes', dict(flip=True), True),
        ('boxes', dict(classes=['bar']), True),
        ('instances', dict(classes=['bar'], flip=False), False),
        ('semantic', {}, False),
        ('semantic', dict(classes=['bar']), True),
    ],
)
def test_only_one_class_of_object_is_mirrored_unasked(task, flags, flips, tmp_path):
    objects = [('bar', [2, 2, 30, 12]), ('square', [30, 20, 20, 20])]
    root = write_coco(tmp_path / 'data', (64, 48), [objects] * 5, outlined=True)
    cfg, _ = fitted_to(root, tmp_path, task=task, **flags)
    np.random.seed(0)
    samples = [dataset[0]['data_samples'] for dataset in [dataset_of(cfg, 'train')] * 12]
    assert any(sample.get('flip') for sample in samples) == flips


def test_any_config_takes_the_flag():
    cfg = load('mmdet::yolox/yolox_s_8xb8-300e_coco')
    set_flips(cfg, False)
    assert not has_flip(cfg.train_dataloader)
    set_flips(cfg, True)
    assert cfg.train_dataloader.dataset.pipeline[-2].type == 'RandomFlip'
    assert not has_flip(cfg.train_dataloader.dataset.dataset)


@pytest.mark.parametrize(
    'task, others',
    [
        ('boxes', 0),
        ('boxes', 25),
        *(pytest.param('instances', n, marks=pytest.mark.slow) for n in (0, 25)),
    ],
)
def test_scratches_reach_the_model_and_have_anchors(task, others, tmp_path):
    blobs = [('blob', [40 * i, 560, 150, 150]) for i in range(others)]
    images = [[('scratch', [300, 200 + 41 * i, 700, 3]), *blobs] for i in range(5)]
    root = write_coco(tmp_path / 'data', (1280, 720), images, outlined=True)
    cfg, data = fitted_to(root, tmp_path, task=task)
    assert not counted(data)
    dataset = dataset_of(cfg, 'train')
    generator = TASK_UTILS.build(cfg.model.rpn_head.anchor_generator)
    assigner = TASK_UTILS.build(cfg.model.train_cfg.rpn.assigner)
    np.random.seed(0)
    for sample in (dataset[i]['data_samples'] for i in range(len(dataset))):
        found = sample.gt_instances[sample.gt_instances.labels == data.classes.index('scratch')]
        found.bboxes = found.bboxes.tensor
        ((width, height),) = found.bboxes[:, 2:] - found.bboxes[:, :2]
        assert width > 550 and height >= 2
        assert task == 'boxes' or found.masks.areas[0] > 1100
        sizes = [[-(-side // s) for side in sample.img_shape] for s, _ in generator.strides]
        anchors = torch.cat(generator.grid_priors(sizes, device='cpu'))
        anchors = anchors[(anchors[:, 1] + anchors[:, 3] - 2 * found.bboxes[0, 1]).abs() < 64]
        assigned = assigner.assign(InstanceData(priors=anchors), found)
        assert assigned.max_overlaps[assigned.gt_inds == 1].max() > 0.15


def test_a_thin_class_of_pixels_is_not_shrunk_away(tmp_path):
    objects = [('blob', [0, 0, 600, 600]), ('scratch', [300, 650, 700, 3])]
    root = write_coco(tmp_path / 'data', (1280, 720), [objects] * 5, outlined=True)
    cfg, data = fitted_to(root, tmp_path, task='semantic')
    assert cfg.test_pipeline[1].scale == (1280, 1280) and not counted(data)
    _, data = fitted_to(root, tmp_path, task='semantic', size=64)
    assert [count for reason, count in counted(data).items() if 'vanish' in reason] == [4]


def test_lazy_masks_are_mmdets_where_images_are_doubled():
    random, size = np.random.default_rng(0), (50, 40)
    polygons = [[random.uniform(-5, 55, 10).tolist()] for _ in range(8)]
    bitmaps = np.array([outlines.decode(polygon, size) for polygon in polygons], np.uint8)
    both = LazyMasks(polygons, size, 40, 50), BitmapMasks(bitmaps, 40, 50)
    for change in (
        lambda masks: masks.rescale((100, 80))[np.array([5, 1])].crop(np.array([13, 7, 120, 60])),
        lambda masks: masks[2:4].flip(),
        lambda masks: masks.cat([masks[0], masks.resize((40, 50))]),
    ):
        assert np.array_equal(*(change(masks).masks for masks in both))


def test_no_mask_vanishes_when_it_is_shrunk():
    lines = [[sum(corners(10, y, 200, 1), [])] for y in range(20)]
    assert set(LazyMasks(lines, (400, 40), 40, 400).rescale(0.1).areas) == {20}


def test_memory_for_3000_outlines_follows_the_crop(tmp_path):
    cells = [('cell', [18 * (i % 56), 18 * (i // 56), 14, 14]) for i in range(3000)]
    root = write_coco(tmp_path / 'data', (1024, 1024), [cells] * 2, outlined=True)
    dataset = dataset_of(fitted_to(root, tmp_path)[0], 'train')
    np.random.seed(0)
    tracemalloc.start()
    masks = dataset[0]['data_samples'].gt_instances.masks
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert len(masks) > 100 and masks.areas.all() and peak < 100e6  # whole bitmaps take 3 GB


@pytest.mark.slow
def test_masks_that_are_scored_in_parts_are_the_same(config, work, monkeypatch):
    def scored():
        options = {'test_evaluator.outfile_prefix': str(work / 'found')}
        evaluate(EvaluationRequest(str(work), work_dir=str(work / 'test'), cfg_options=options))
        return json.loads((work / 'found.segm.json').read_text())

    command('train', config('detector', 'train_cfg = dict(max_iters=1)'), '--work-dir', work)
    whole, counts, encode = scored(), [], mask_utilities.encode_mask_results
    monkeypatch.setattr(crowded, '_MOST_PIXELS', 2 * 64 * 48)
    monkeypatch.setattr(
        mask_utilities, 'encode_mask_results', lambda x: counts.append(len(x)) or encode(x)
    )
    assert scored() == whole and counts == [2, 2, 1] * 2


def test_masks_are_pasted_in_fp32_in_every_validation_under_amp(config, work, monkeypatch):
    seen, predict = [], FCNMaskHead._predict_by_feat_single

    def spy(head, mask_preds, *args, **kwargs):
        seen.append(mask_preds.dtype)
        return predict(head, mask_preds, *args, **kwargs)

    monkeypatch.setattr(FCNMaskHead, '_predict_by_feat_single', spy)
    twice = 'train_cfg = dict(max_iters=2, val_interval=1)'
    command('train', config('detector', twice), '--amp', '--work-dir', work)
    assert len(seen) >= 2 and set(seen) == {torch.float32}

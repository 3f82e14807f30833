"""What `--data` changes in a config, what it leaves, and what the table says."""

import logging

import pytest
import torch
from mmdet.datasets import CocoDataset
from mmengine.evaluator import Evaluator
from mmengine.registry import DATASETS

from swin_backbone.errors import UsageError

from ...folders import CLASSES, SIZE
from ...helpers import ROOT, messages
from ..data.samples import (
    DETECTOR,
    SEGMENTS,
    annotate,
    config_of,
    dataset_of,
    edit,
    pointed,
)

SHIPPED = ROOT / 'configs/mmdet/mask-rcnn_swin-t_1x_coco.py'


def test_the_table_counts_everything(folder, work, log):
    def flaws(content):
        content['annotations'][0]['bbox'][2] = 0
        content['annotations'][2]['bbox'][0] = 500
        content['annotations'][4]['iscrowd'] = 1
        del content['annotations'][-4:], content['images'][-1]

    edit(folder / 'train.json', flaws)
    cfg = pointed(SHIPPED, folder, None, work)
    (record,) = [record for record in log if 'Data:' in record.getMessage()]
    warning = log[log.index(record) + 1]
    assert (record.levelno, warning.levelno) == (logging.INFO, logging.WARNING)
    lines = [line for part in (record, warning) for line in part.getMessage().splitlines()[1:]]
    assert [' '.join(line.split()) for line in lines] == [
        'train val',
        '7 2 images',
        '3 2 objects of square',
        '6 2 objects of bar',
        '1 0 images without objects',
        'Not read: labels/train/*.png, labels/val/*.png',
        '2 objects left out: under a pixel in size, or outside the image '
        '(first: images/train/0.png)',
        '1 images left out: no annotation file lists them (first: images/train/7.png)',
        '1 objects neither learned nor evaluated: they are marked iscrowd, ignore or difficult. '
        'Set that to 0 for single objects (first: images/train/2.png)',
        '1 training images left out: they have no objects. To use them, set '
        'train_dataloader.dataset.filter_cfg.filter_empty_gt=False (first: images/train/6.png)',
    ]
    assert len(dataset_of(cfg, 'train')) == 6


def test_images_in_two_splits_and_boxes_given_as_corners_are_noticed(folder, work, log):
    edit(folder / 'val.json', lambda c: c['images'][0].update(file_name='../train/0.png'))
    annotate(folder / 'train.json', bbox=[30, 20, 58, 30])
    pointed(DETECTOR, folder, None, work)
    assert '1  images of val are in train too' in messages(log)
    assert '16  boxes reach well beyond their image' in messages(log)


def test_options_that_do_not_depend_on_the_data_survive(folder, work):
    options = {
        'val_evaluator.classwise': True,
        'val_evaluator.metric': 'segm',
        'test_evaluator.outfile_prefix': 'results/mine',
        'train_dataloader.dataset.max_refetch': 7,
        'train_dataloader.dataset.metainfo.paper': 'ours',
        'val_dataloader.dataset.serialize_data': False,
    }
    cfg = pointed(SHIPPED, folder, CLASSES, work, options)
    same = config_of(SHIPPED, options)
    for key in ('val_evaluator', 'test_evaluator'):
        same[key].update(ann_file=str(work / 'annotations/val.json'))
    assert cfg.val_evaluator == dict(same.val_evaluator, metric=['segm'])
    assert cfg.test_evaluator == same.test_evaluator
    assert dataset_of(cfg, 'train').max_refetch == 7 and not dataset_of(cfg).serialize_data
    assert dataset_of(cfg, 'train').metainfo['paper'] == 'ours'
    changed = {key for key in cfg if cfg[key] != same.get(key)}
    assert {key.rpartition('_')[2] for key in changed} == {
        'dataloader',
        'evaluator',
        'imports',
        'model',
        'scheduler',  # whose warm-up would fill so short a run
        'sizes',
    }


def test_a_users_own_data_set_stays_and_a_foreign_one_gives_way(voc, work, log):
    DATASETS.register_module('Mine', True, type('Mine', (CocoDataset,), dict(__module__='mine')))
    options = {
        'train_dataloader.dataset.type': 'Mine',
        'val_dataloader.dataset.img_subdir': 'pictures',
        'val_evaluator': [dict(type='VOCMetric', prefix='cells'), dict(type='DumpProposals')],
    }
    cfg = pointed(ROOT / 'configs/demo/faster-rcnn_bccd.py', voc, None, work, options)
    assert type(dataset_of(cfg, 'train')).__name__ == 'Mine' and len(dataset_of(cfg)) == 2
    assert [metric.type for metric in cfg.val_evaluator] == ['CocoMetric', 'DumpProposals']
    assert cfg.val_evaluator[0].prefix == 'cells' and 'has no img_subdir' in messages(log)


def test_grounding_dino_keeps_its_prompts(folder, work, tmp_path):
    base = 'mmdet::grounding_dino/grounding_dino_swin-t_finetune_16xb2_1x_coco.py'
    (tmp_path / 'dino.py').write_text(f'_base_ = {base!r}')
    prompt = dict(bar=dict(prefix='a long '))
    options = {'val_dataloader.dataset.caption_prompt': prompt}
    cfg = pointed(tmp_path / 'dino.py', folder, CLASSES, work, options)
    assert dataset_of(cfg, 'train', steps=0)[0]['text'] == tuple(CLASSES)
    assert dataset_of(cfg, steps=0)[0]['caption_prompt'] == prompt


def crowd(folder):
    boxes = [[x, y, 3, 3] for x in range(0, 64, 4) for y in range(0, 48, 4)]
    fields = dict(image_id=0, category_id=1, area=9, iscrowd=0)
    many = [dict(fields, id=number, bbox=box) for number, box in enumerate(boxes, 1)]
    for split in ('train', 'val'):
        edit(folder / f'{split}.json', lambda content: content.update(annotations=many))
    return torch.tensor([[x, y, x + w, y + h] for x, y, w, h in boxes])


def test_192_right_boxes_in_one_image_score_1(folder, work):
    boxes = crowd(folder)
    cfg = pointed(SHIPPED, folder, None, work)
    assert cfg.model.test_cfg.rcnn.max_per_img >= len(boxes) == 192
    metainfo = dataset_of(cfg).metainfo
    evaluator = Evaluator(cfg.val_evaluator)
    evaluator.dataset_meta = metainfo
    found = dict(bboxes=boxes, labels=torch.zeros(192, dtype=int), scores=torch.ones(192))
    evaluator.process([dict(img_id=0, ori_shape=SIZE[::-1], pred_instances=found)])
    metrics = evaluator.evaluate(1)
    assert metrics['coco/bbox_mAP@1000'] == 1 and metrics['coco/bbox_mAP'] < 0.6


def test_a_cap_of_the_users_own_stays_and_is_named(folder, work, log):
    crowd(folder)
    cfg = pointed(SHIPPED, folder, None, work, {'model.test_cfg.rcnn.max_per_img': 50})
    assert cfg.model.test_cfg.rcnn.max_per_img == 50
    assert 'model.test_cfg.rcnn.max_per_img=50' in messages(log)


def test_batch_norm_is_never_left_with_one_image(folder, work):
    upernet = ROOT / 'configs/mmseg/upernet_swin-t_160k_ade20k.py'
    with pytest.raises(UsageError, match='train_dataloader.batch_size of 2'):
        pointed(upernet, folder, SEGMENTS, work, {'train_dataloader.batch_size': 1})
    options = {'train_dataloader.batch_size': 7, 'train_dataloader.sampler.type': 'DefaultSampler'}
    assert pointed(upernet, folder, SEGMENTS, work, options).train_dataloader.drop_last


def test_scoring_keeps_the_models_classes(folder, work):
    arguments = dict(training=False, trained_classes=['cat', 'bar', 'square'])
    cfg = pointed(DETECTOR, folder, CLASSES, work, **arguments)
    assert [entry['bbox_label'] for entry in dataset_of(cfg, 'test', 0)[0]['instances']] == [2, 1]
    with pytest.raises(UsageError, match='names dog, but the model knows cat, bar, square'):
        pointed(DETECTOR, folder, ['dog'], work, **arguments)

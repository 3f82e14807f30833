"""`--data` and `--classes`, with folders as people really have them."""

import json
import math
import shutil

import numpy as np
import pytest
from mmengine.config import Config
from mmengine.evaluator import Evaluator
from mmengine.registry import init_default_scope
from mmengine.runner import Runner
from PIL import Image

from swin_backbone.errors import UsageError
from swin_backbone.toolkit.config import load_config
from swin_backbone.toolkit.data.retarget import retarget

from ...folders import BOXES, CLASSES
from ...helpers import ROOT, command, messages, python, refusal

DETECTOR = ROOT / 'configs/demo/mask-rcnn_nuclei.py'
SEGMENTER = ROOT / 'configs/demo/upernet_nuclei.py'
SEGMENTS = ['background', *CLASSES]
SHORT = ('--cfg-options', 'train_cfg.max_iters=3', 'default_hooks.logger.interval=1')
FEW_BOXES = ('model.test_cfg.rpn.max_per_img=20',)


def edit(file, change):
    content = json.loads(file.read_text())
    change(content)
    file.write_text(json.dumps(content))


def annotate(file, **fields):
    edit(file, lambda content: [item.update(fields) for item in content['annotations']])


def replace(file, old, new):
    file.write_text(file.read_text().replace(old, new))


def convert(file, mode):
    Image.open(file).convert(mode).save(file)


def paint(file, change):
    Image.fromarray(change(np.array(Image.open(file))).astype(np.uint8)).save(file)


def pointed(config, root, classes, work):
    cfg = load_config(str(config))
    cfg.work_dir = str(work)
    retarget(cfg, root, classes)
    return cfg


def assert_trained(work, score):
    (file,) = work.glob('*/vis_data/scalars.json')
    rows = [json.loads(line) for line in file.read_text().splitlines()]
    losses = [row['loss'] for row in rows if 'loss' in row]
    assert len(losses) == 3 and all(map(math.isfinite, losses))
    assert score in rows[-1]
    assert Image.open(work / 'curves.png').width > 500


def test_coco_with_everyday_flaws(folder, work):
    def flaws(content):
        content['annotations'][0]['bbox'][2] = 0
        content['annotations'][2]['bbox'][0] = 500
        content['annotations'] = [a for a in content['annotations'] if a['image_id'] != 3]
        for annotation in content['annotations']:
            del annotation['area'], annotation['iscrowd']

    edit(folder / 'train.json', flaws)
    convert(folder / 'images/train/1.png', 'L')
    convert(folder / 'images/train/2.png', 'RGBA')
    command(
        'train',
        DETECTOR,
        '--data',
        folder,
        '--classes',
        'bar,square',
        '--work-dir',
        work,
        *SHORT,
        *FEW_BOXES,
    )
    assert_trained(work, 'coco/segm_mAP')


def test_voc_trains_a_mask_rcnn_without_its_masks(voc, work):
    replace(voc / 'Annotations/0.xml', '<xmax>23</xmax>', '<xmax>7</xmax>')
    (voc / 'Annotations/1.xml').write_text('<annotation/>')
    command(
        'train',
        DETECTOR,
        '--data',
        voc,
        '--classes',
        *CLASSES,
        '--work-dir',
        work,
        *SHORT,
        *FEW_BOXES,
    )
    assert_trained(work, 'coco/bbox_mAP')


def test_masks_with_everyday_flaws(folder, work):
    convert(folder / 'images/train/1.png', 'L')
    convert(folder / 'images/train/2.png', 'RGBA')
    convert(folder / 'labels/train/1.png', 'P')
    paint(folder / 'labels/train/3.png', lambda labels: labels * 0 + 255)
    (folder / 'images/train/._0.png').write_bytes(b'\0')
    command(
        'train', SEGMENTER, '--data', folder, '--classes', *SEGMENTS, '--work-dir', work, *SHORT
    )
    assert_trained(work, 'mIoU')


def as_coco_2017(root):
    (root / 'annotations').mkdir()
    for split in ('train', 'val'):
        (root / 'images' / split).rename(root / f'{split}2017')
        (root / f'{split}.json').rename(root / f'annotations/instances_{split}2017.json')
        (root / f'annotations/captions_{split}2017.json').write_text('{}')


def as_roboflow(root):
    for split, name in (('train', 'train'), ('val', 'valid')):
        (root / 'images' / split).rename(root / name)
        edit(root / f'{split}.json', lambda c: c['categories'].insert(0, dict(id=0, name='shapes')))
        (root / f'{split}.json').rename(root / name / '_annotations.coco.json')


def with_text_ids(root):
    def change(content):
        for item, key in [(i, 'id') for i in content['images']] + [
            (a, 'image_id') for a in content['annotations']
        ]:
            item[key] = f'image-{item[key]}'

    edit(root / 'val.json', change)


def with_numbers_as_text(root):
    annotate(root / 'val.json', iscrowd='0', ignore='false', area='250')


def from_windows(root):
    (root / 'val.json').write_text((root / 'val.json').read_text(), 'utf-8-sig')
    if (listed := root / 'ImageSets/Main/val.txt').exists():
        listed.write_bytes(b'\xef\xbb\xbf4 \r\n\r\n5\r\n')


@pytest.mark.parametrize('classes', [CLASSES, CLASSES[::-1], CLASSES[1:]], ids=str)
@pytest.mark.parametrize(
    'layout',
    [
        'voc',
        lambda _: None,
        as_coco_2017,
        as_roboflow,
        with_text_ids,
        with_numbers_as_text,
        from_windows,
        lambda root: edit(root / 'val.json', lambda content: content['categories'].reverse()),
    ],
)
def test_right_answers_score_1(layout, classes, folder, voc, work):
    """Labels, names and the metric agree, whatever the order of the classes."""
    import torch
    from mmengine.structures import InstanceData

    if layout == 'voc':
        (voc / 'ImageSets/Main/val.txt').write_bytes(b'\xef\xbb\xbf4 \r\n\r\n5\r\n')
    else:
        layout(folder)
    cfg = pointed(DETECTOR, voc if layout == 'voc' else folder, classes, work)
    init_default_scope('mmdet')
    loader, evaluator = (
        Runner.build_dataloader(cfg.val_dataloader),
        Evaluator(dict(cfg.val_evaluator, metric='bbox')),
    )
    evaluator.dataset_meta = loader.dataset.metainfo
    boxes = [[x, y, x + w, y + h] for x, y, w, h in map(BOXES.get, classes)]
    labelled = {
        item['bbox_label']: item['bbox'] for item in loader.dataset.get_data_info(0)['instances']
    }
    assert labelled == dict(enumerate(boxes))
    for batch in loader:
        answer = dict(
            bboxes=torch.tensor(boxes).float(),
            labels=torch.arange(len(boxes)),
            scores=torch.ones(len(boxes)),
        )
        batch['data_samples'][0].pred_instances = InstanceData(**answer)
        evaluator.process(batch['data_samples'])
    assert evaluator.evaluate(2)['coco/bbox_mAP'] == 1
    assert cfg.model.roi_head.bbox_head.num_classes == len(classes)


def test_boxes_that_are_left_out_are_counted(folder, work, log):
    edit(folder / 'train.json', lambda content: content['annotations'][0].update(bbox=[5, 5, 0, 9]))
    pointed(DETECTOR, folder, ['square'], work)
    assert (
        "1 under a pixel in size, or outside the image, 8 of the unlisted class 'bar'"
        in messages(log)
    )


@pytest.mark.parametrize(
    'config, classes, fault, message',
    [
        (
            DETECTOR,
            ['Square'],
            lambda _: None,
            r"no boxes of the classes \['Square'\].*square, bar",
        ),
        (DETECTOR, ['bar', 'bar'], lambda _: None, 'twice'),
        (
            DETECTOR,
            CLASSES,
            lambda r: (r / 'images/train/0.png').unlink(),
            r'train/0\.png does not exist',
        ),
        (
            DETECTOR,
            CLASSES,
            lambda r: (r / 'images/val/1.png').write_bytes(b''),
            r'1\.png.*is empty',
        ),
        (DETECTOR, CLASSES, lambda r: (r / 'val.json').unlink(), 'no val annotations'),
        (
            DETECTOR,
            CLASSES,
            lambda r: (r / 'val.json').write_text('{"images": ['),
            'val.json is not in COCO',
        ),
        (
            DETECTOR,
            CLASSES,
            lambda r: shutil.copy(r / 'train.json', r / 'train_old.json'),
            'several train',
        ),
        (
            DETECTOR,
            CLASSES,
            lambda r: replace(r / 'val.json', '"width": 64', '"width": 640'),
            'size',
        ),
        (
            DETECTOR,
            CLASSES,
            lambda r: edit(r / 'val.json', lambda c: c.update(annotations=[])),
            'no annotations',
        ),
        (
            DETECTOR,
            CLASSES,
            lambda r: edit(r / 'val.json', lambda c: c['annotations'][0].pop('segmentation')),
            'needs masks',
        ),
        (DETECTOR, CLASSES, lambda r: annotate(r / 'train.json', bbox=[0.5] * 4), 'no usable box'),
        (DETECTOR, CLASSES, lambda r: annotate(r / 'val.json', iscrowd=1), 'every box as iscrowd'),
        (SEGMENTER, CLASSES, lambda _: None, 'has the values 2, but the 2 classes'),
        (SEGMENTER, ['square'], lambda _: None, 'background is a class too'),
        (SEGMENTER, SEGMENTS, lambda r: (r / 'labels/val/1.png').unlink(), r'1\.png has no mask'),
        (
            SEGMENTER,
            SEGMENTS,
            lambda r: convert(r / 'labels/val/1.png', 'RGB'),
            'is an RGB picture',
        ),
        (SEGMENTER, SEGMENTS, lambda r: paint(r / 'labels/val/1.png', lambda x: x[1:]), 'in size'),
        (
            SEGMENTER,
            SEGMENTS,
            lambda r: [paint(f, lambda x: (x > 0) * 255) for f in r.glob('labels/*/*')],
            r'only the values \[0, 255\]',
        ),
        (
            SEGMENTER,
            SEGMENTS,
            lambda r: (r / 'images/val/1.png').rename(r / 'images/val/1.jpg'),
            'mixes .jpg, .png',
        ),
        (SEGMENTER, SEGMENTS, lambda r: shutil.rmtree(r / 'labels'), 'no train split'),
    ],
)
def test_a_fault_in_the_folder_is_named(config, classes, fault, message, folder, work):
    fault(folder)
    with pytest.raises(UsageError, match=message):
        pointed(config, folder, classes, work)


@pytest.mark.parametrize(
    'fault, message',
    [
        (lambda r: (r / 'JPEGImages/4.jpg').unlink(), "lists '4'.*no such image"),
        (lambda r: (r / 'Annotations/4.xml').unlink(), r'4\.xml does not exist'),
        (
            lambda r: replace(r / 'Annotations/4.xml', '</annotation>', ''),
            r'4\.xml is not in Pascal VOC',
        ),
        (lambda r: replace(r / 'Annotations/4.xml', 'xmin', 'left'), 'bndbox/xmin'),
    ],
)
def test_a_fault_in_voc_is_named(fault, message, voc, work):
    fault(voc)
    with pytest.raises(UsageError, match=message):
        pointed(DETECTOR, voc, CLASSES, work)


@pytest.mark.parametrize(
    'task, option, message',
    [
        ('detector', 'train_dataloader.dataset.metainfo.classes=[bar,square]', 'in its order'),
        ('detector', 'val_dataloader.dataset.metainfo.classes=[cat,dog]', 'are not those of'),
        ('detector', 'train_dataloader.dataset.data_prefix.img=elsewhere', 'do not exist'),
        ('segmenter', 'model.decode_head.num_classes=2', 'num_classes=2, but the data set has 3'),
        ('segmenter', 'train_dataloader.dataset.img_suffix=.jpg', 'is empty'),
    ],
)
def test_a_hand_written_data_set_is_checked_too(task, option, message, config, work):
    assert message in refusal('train', config(task), '--work-dir', work, '--cfg-options', option)


def test_a_hand_written_data_set_of_crowds_is_refused(config, folder, work):
    annotate(folder / 'train.json', iscrowd=1)
    assert 'only iscrowd ones' in refusal('train', config('detector'), '--work-dir', work)


def test_setting_data_root_moves_all_that_was_made_from_it():
    cfg = load_config(str(DETECTOR), dict(data_root='/other place'))
    assert cfg.val_evaluator.ann_file == '/other place/val.json'
    assert cfg.train_dataloader.dataset.data_root == '/other place/'


@pytest.mark.slow
@pytest.mark.parametrize('flags', [True, False], ids=['--data', 'data_root'])
@pytest.mark.parametrize(
    'name, data, score',
    [
        ('mask-rcnn_nuclei', 'nuclei', 'coco/segm_mAP'),
        ('upernet_nuclei', 'nuclei', 'mIoU'),
        ('faster-rcnn_bccd', 'bccd', None),
    ],
)
def test_the_real_data_sets(name, data, score, flags, real_data, work):
    where = (
        ('--data', real_data / data)
        if flags
        else ('--cfg-options', f'data_root={real_data / data}')
    )
    command(
        'train',
        ROOT / f'configs/demo/{name}.py',
        '--work-dir',
        work,
        *where,
        *SHORT,
        'val_dataloader.dataset.indices=2',
    )
    assert_trained(work, score or ('coco/bbox_mAP' if flags else 'pascal_voc/mAP'))
    assert Config.fromfile(work / f'{name}.py').model.backbone.type == 'swin_backbone.SwinBackbone'


@pytest.mark.slow
def test_the_mnist_example_learns(real_data):
    output = python(ROOT / 'tools/train_mnist.py', real_data / 'mnist', '--epochs', 1)
    assert float(output.split('accuracy ')[1].partition(',')[0]) > 0.9

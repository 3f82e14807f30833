"""Whole runs on a user's data."""

import json
import math

import pytest
from mmengine.config import Config
from PIL import Image

from swin_backbone.toolkit.data import limits
from swin_backbone.toolkit.runs.directory import RunDirectory
from swin_backbone.toolkit.runs.opening import load_config

from ...docs.pages import commands
from ...folders import CLASSES
from ...helpers import ROOT, command, python
from ..data.samples import DETECTOR, SEGMENTER, SEGMENTS, as_yolo, deepen, paint

SHORT = ('--cfg-options', 'train_cfg.max_iters=3', 'default_hooks.logger.interval=1')
FEW_BOXES = ('model.test_cfg.rpn.max_per_img=20', 'model.test_cfg.rcnn.score_thr=0')
WITH_THEIR_TOOLS = """
import sys
import numpy as np, tifffile
from mmdet.apis import DetInferencer, inference_detector
from mmseg.apis import MMSegInferencer, inference_model

image, detector, segmenter = sys.argv[1], sys.argv[2:4], sys.argv[4:6]
found = DetInferencer(*detector, device='cpu')
scores = found(image, no_save_vis=True)['predictions'][0]['scores']
assert scores
for source in (image, tifffile.imread(image)):
    again = inference_detector(found.model, source).pred_instances
    np.testing.assert_allclose(again.scores, scores)
segmented = MMSegInferencer(*segmenter, device='cpu')
labels = segmented(image)['predictions']
for source in (image, tifffile.imread(image)):
    again = inference_model(segmented.model, source).pred_sem_seg
    np.testing.assert_equal(again.data[0].numpy(), labels)

import swin_backbone
ours = swin_backbone.Predictor(*detector, score_thr=0)(image)
np.testing.assert_allclose(np.sort(ours.scores), np.sort(scores), atol=1e-5)
np.testing.assert_equal(swin_backbone.Predictor(*segmenter)(image).label_map, labels)
"""


def assert_trained(work, score):
    (file,) = work.glob('*/vis_data/scalars.json')
    rows = [json.loads(line) for line in file.read_text().splitlines()]
    losses = [row['loss'] for row in rows if 'loss' in row]
    assert len(losses) == 3 and all(map(math.isfinite, losses))
    assert score in rows[-1]
    assert Image.open(work / 'curves.png').width > 500


def test_the_manuals_command_trains_on_yolo(folder, work):
    as_yolo(folder)
    arguments = commands('data.md')[0]
    arguments = [{'my_data': folder, 'runs/first': work}.get(word, word) for word in arguments]
    command(*arguments, '--size', 64, *SHORT, *FEW_BOXES, 'model.backbone.init_cfg=None')
    assert_trained(work, 'coco/bbox_mAP')
    assert load_config(str(work)).train_dataloader.dataset.metainfo.classes == CLASSES


def test_the_manual_states_the_limits():
    page = (ROOT / 'docs/data.md').read_text()
    for limit in (limits.PIXELS, limits.BANDS, limits.ANNOTATIONS):
        assert f'| {limit:,} ' in page
    assert f'| {limits.LABEL_FILE_BYTES >> 30} GiB' in page


@pytest.mark.slow
def test_voc_trains_a_mask_rcnn_without_its_masks(voc, work):
    (voc / 'Annotations/1.xml').write_text('<annotation/>')
    command('train', DETECTOR, '--data', voc, '--work-dir', work, *SHORT, *FEW_BOXES)
    assert_trained(work, 'coco/bbox_mAP')


@pytest.mark.slow
def test_six_bands_train_and_predict_in_a_new_process(folder, work):
    deepen(folder, 'six bands')
    paint(folder / 'labels/train/3.png', lambda labels: labels * 0 + 255)
    files = []
    for config, classes, score, options in (
        (DETECTOR, CLASSES, 'coco/segm_mAP', FEW_BOXES),
        (SEGMENTER, SEGMENTS, 'mIoU', ()),
    ):
        run = RunDirectory(work / config.stem)
        data = ('--data', folder, '--classes', *classes)
        command('train', config, *data, '--work-dir', run.path, *SHORT, *options)
        assert_trained(run.path, score)
        command('test', run.path)
        with pytest.raises(SystemExit, match='--show-dir: .* swin-backbone infer'):
            command('test', run.path, '--show-dir', work / 'pictures')
        files += [run.config, run.checkpoints()[0]]
    python('-c', WITH_THEIR_TOOLS, folder / 'images/val/0.png', *files)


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

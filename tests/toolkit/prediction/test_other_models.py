"""Prediction is not only for the recipes: other families, and a loader of the user's own."""

import copy
import json

import cv2
import numpy as np
import pytest
from mmdet.apis import inference_detector, init_detector
from mmengine.config import Config
from mmengine.registry import TRANSFORMS
from PIL import Image

from swin_backbone.toolkit.prediction import Predictor

from ...helpers import ROOT, command
from ...openmmlab.models import build, narrow
from .scenes import scene


@pytest.mark.slow
@pytest.mark.parametrize(
    'file',
    [
        ROOT / 'configs/mmdet/cascade-mask-rcnn_swin-t_3x_coco.py',
        ROOT / 'configs/mmdet/dino_swin-l_12e_coco.py',
        'mmdet::mask2former/mask2former_swin-t-p4-w7-224_8xb2-lsj-50e_coco-panoptic.py',
    ],
    ids=['cascade', 'dino', 'panoptic'],
)
def test_infer_lists_what_mmdet_finds(file, save, tmp_path, work):
    (tmp_path / 'base.py').write_text(f'_base_ = {str(file)!r}')
    cfg = narrow(Config.fromfile(tmp_path / 'base.py'))
    cfg.test_dataloader.dataset.pipeline[1].scale = (160, 128)
    if 'rpn' in cfg.model.test_cfg:
        cfg.model.test_cfg.rpn.max_per_img = 10
        cfg.model.test_cfg.rcnn.update(score_thr=0, max_per_img=5)
    weights = save(dict(state_dict=build(copy.deepcopy(cfg)).state_dict()))
    cfg.dump(config := str(tmp_path / 'config.py'))
    Image.fromarray(scene(0, (100, 80))[0]).save(image := tmp_path / 'a.png')

    # With random weights, two of DINO's proposals tie within rounding, and other kernels swap them.
    options = ('--score-thr', 0, '--features', '--cfg-options', 'accelerate=False')
    command('infer', config, weights, image, '--out-dir', work, *options)
    objects = json.loads((work / 'a.json').read_text())['objects']
    model = init_detector(config, weights, palette='random', device='cpu')
    del model.cfg.test_dataloader.dataset.pipeline[2]  # loads labels, and may need panopticapi
    right = inference_detector(model, str(image))
    right = right.pred_instances[right.pred_instances.scores > 0]
    assert len(objects) == len(right) > 0 and ('mask' in objects[0]) == ('masks' in right)
    assert [found['score'] for found in objects] == pytest.approx(
        sorted(right.scores.tolist())[::-1]
    )
    assert objects[0]['box'] in right.bboxes.tolist()


def test_a_users_own_loader_reads_the_files(runs, tmp_path, monkeypatch):
    def load_npy():
        return lambda results: dict(results, img=np.load(results['img_path']))

    monkeypatch.setitem(TRANSFORMS.module_dict, 'LoadNpy', load_npy)
    pixels = scene(100)[0]
    np.save(tmp_path / 'a.npy', cv2.cvtColor(pixels, cv2.COLOR_RGB2BGR))
    options = {'test_dataloader.dataset.pipeline.0.type': 'LoadNpy'}
    predictor, right = (
        Predictor(runs.detector, cfg_options=options),
        Predictor(runs.detector)(pixels),
    )
    for image in (tmp_path / 'a.npy', pixels):
        assert len(right.boxes) and np.array_equal(predictor(image).boxes, right.boxes)

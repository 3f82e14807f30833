"""`Predictor` gives the toolbox's own answers, however an image arrives."""

import shutil

import cv2
import numpy as np
import pytest
import torch
from mmdet.apis import inference_detector, init_detector
from mmengine.registry import DefaultScope
from PIL import Image

import swin_backbone
from swin_backbone import processor
from swin_backbone.errors import UsageError
from swin_backbone.toolkit.prediction import Predictor
from swin_backbone.toolkit.runs.opening import open_trained

from ...docs.pages import run_python
from ...helpers import messages, refusal
from .scenes import CLASSES, boxes_of, iou, label_map, scene, snapshot, worst_recall


def assert_same(a, b):
    assert a.names == b.names and len(a.names)
    np.testing.assert_allclose(a.boxes, b.boxes, atol=1e-3)
    assert (np.asarray(a.masks) != np.asarray(b.masks)).mean() <= 1e-5


def found_share(found, numbers, labels):
    overlaps = iou(boxes_of(numbers), found.boxes) * (labels[:, None] == found.labels)
    return (overlaps.max(1, initial=0) > 0.5).mean()


def test_a_detector_answers_as_mmdet_does(runs):
    before, image = snapshot(runs.detector), runs.images / '100.png'
    predictor = swin_backbone.Predictor(runs.detector, score_thr=0.1)
    found = predictor(image)
    assert predictor.classes == tuple(CLASSES) and snapshot(runs.detector) == before

    model = init_detector(*open_trained(runs.detector), palette='random', device='cpu')
    right = inference_detector(model, str(image)).pred_instances
    right = right[right.scores > 0.1]
    np.testing.assert_allclose(found.boxes, right.bboxes, atol=1e-3)
    np.testing.assert_allclose(found.scores, right.scores, atol=1e-5)
    assert np.array_equal(found.labels, right.labels) and np.array_equal(found.masks, right.masks)
    assert found_share(found, *scene(100)[1:]) == 1


def test_paths_arrays_pictures_and_batches_agree(runs, tmp_path):
    predictor, pixels = Predictor(runs.detector, batch_size=2), scene(100)[0]
    right = predictor(str(runs.images / '100.png'))
    exif = Image.Exif()
    exif[0x0112] = 6  # stored on its side
    Image.fromarray(np.rot90(pixels)).save(tmp_path / 'turned.png', exif=exif)
    Image.fromarray(pixels).convert('RGBA').save(tmp_path / 'alpha.png')
    with_alpha = np.asarray(Image.open(tmp_path / 'alpha.png'))
    forms = [pixels, np.asfortranarray(pixels), with_alpha, Image.fromarray(pixels)]
    forms += [tmp_path / 'turned.png', Image.open(tmp_path / 'turned.png'), tmp_path / 'alpha.png']
    for form in forms:
        assert_same(predictor(form), right)

    other = scene(5, (80, 40))[0]
    *alike, last = predictor(iter([*forms, other]))
    for found in [*alike, *predictor(np.stack([pixels] * 3))]:
        assert_same(found, right)
    assert_same(last, predictor(other))
    assert predictor([]) == []


def test_deep_images_keep_their_contrast_for_a_model_of_eight_bits(runs, tmp_path, log):
    # Fifteenths are exact at every depth. One grey level less can let another box win NMS.
    predictor, fifteenths = Predictor(runs.detector), scene(100)[0] // 17
    cv2.imwrite(str(tmp_path / 'twelve.png'), fifteenths[..., ::-1].astype(np.uint16) * 273)
    right = predictor(fifteenths * 17)
    for image in (tmp_path / 'twelve.png', fifteenths / 15):
        assert_same(predictor(image), right)
    assert '0 to 4095' in messages(log)


def test_a_run_on_six_deep_bands_predicts_from_files_and_arrays(runs):
    import tifffile

    predictor, file = Predictor(runs.six_bands), runs.root / 'deep/images/val/100.tif'
    found = predictor(file)
    assert worst_recall(found.label_map, label_map(*scene(100)[1:])) > 0.8
    assert np.array_equal(predictor(tifffile.imread(file)).label_map, found.label_map)
    assert predictor.draw(file, found).size == (64, 48)
    with pytest.raises(UsageError, match='has 3 bands.*takes 6'):
        predictor(runs.images / '100.png')


@pytest.mark.parametrize(
    'image, message',
    [
        ('absent.png', 'absent.png does not exist'),
        (torch.zeros(3, 8, 8), 'not Tensor'),
        (np.zeros((3, 48, 64), np.uint8), r'64 bands.*\(3, 48, 64\)'),
        (np.zeros((0, 4, 3), np.uint8), r'\(0, 4, 3\)'),
        (b'\x89PNG', 'not bytes'),
    ],
)
def test_what_is_no_image_is_named(image, message, runs):
    with pytest.raises(UsageError, match=message):
        Predictor(runs.segmenter)(image)


@pytest.mark.parametrize(
    'options',
    [dict(score_thr=30), dict(tile=8), dict(scale=3), dict(batch_size=0), dict(device='abacus')],
    ids=str,
)
def test_a_bad_argument_is_named(options, runs):
    with pytest.raises(UsageError, match=next(iter(options))):
        Predictor(runs.segmenter, **options)


def test_two_toolboxes_work_side_by_side(runs):
    paths = runs.detector, runs.segmenter
    DefaultScope.get_instance('the user', scope_name='mmengine')
    detector, segmenter = map(Predictor, paths)
    pixels, numbers, labels = scene(101)
    assert found_share(detector(pixels), numbers, labels) == 1
    assert worst_recall(segmenter(pixels).label_map, label_map(numbers, labels)) > 0.8
    assert DefaultScope.get_current_instance().scope_name == 'mmengine'


def test_a_large_image_is_tiled_and_each_object_found_once(runs, log):
    pixels, numbers, labels = scene(7, (400, 300))
    found = Predictor(runs.detector, score_thr=0.5)(pixels)
    assert len(labels) > 100 and found_share(found, numbers, labels) >= 0.95
    assert len(found.scores) <= 1.05 * len(labels)
    masks = np.asarray(found.masks).any(0)
    assert (masks & (numbers > 0)).sum() > 0.8 * (masks | (numbers > 0)).sum()

    whole = Predictor(runs.detector, tile=0)(pixels)
    assert len(whole.scores) == 20 and 'max_per_img' in messages(log)


def test_a_large_label_map_has_no_seams(runs):
    pixels, numbers, labels = scene(7, (300, 200))
    found = Predictor(runs.segmenter, batch_size=4)(pixels)
    assert worst_recall(found.label_map, label_map(numbers, labels)) > 0.8


def test_a_run_still_tiles_after_it_has_left_its_data(runs, tmp_path):
    run = shutil.copytree(runs.detector, tmp_path / 'moved')
    pixels, numbers, labels = scene(7, (200, 150))
    away = runs.data.rename(runs.root / 'away')
    try:
        found = Predictor(run)(pixels)
    finally:
        away.rename(runs.data)
    assert len(labels) > 25 and found_share(found, numbers, labels) >= 0.95


def test_the_manuals_example(runs, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / 'photos').mkdir()
    for name, seed in dict(a=100, b=101).items():
        Image.fromarray(scene(seed)[0]).save(f'photos/{name}.jpg', quality=95)
    names = run_python('predict.md', {'work_dirs/cells': runs.detector})
    assert found_share(names['found'], *scene(100)[1:]) == 1
    assert len(names['several']) == 2 and Image.open('a.png').size == (64, 48)


def test_amp_computes_in_bf16_and_finds_the_same(runs, monkeypatch):
    monkeypatch.setattr(processor, 'features', lambda: {'avx512_bf16'})  # torch can emulate it
    images = [scene(100)[0], scene(7, (128, 96))[0]]  # the second has its scale searched
    options = dict(device='cpu', cfg_options=dict(mixed_precision=True))
    with pytest.raises(UsageError, match='give --amp'):
        Predictor(runs.detector, **options)
    mixed, types = Predictor(runs.detector, amp=True, **options), set()
    head = mixed.model.module.roi_head.bbox_head
    head.fc_cls.register_forward_hook(lambda module, inputs, output: types.add(output.dtype))
    for found, right in zip(mixed(images), Predictor(runs.detector, device='cpu')(images)):
        assert (iou(right.boxes, found.boxes).max(1) > 0.8).mean() >= 0.9
        assert found.boxes.dtype == found.scores.dtype == np.float32
    assert types == {torch.bfloat16}


def test_amp_is_refused_on_a_cpu_without_bf16(runs, work, monkeypatch):
    monkeypatch.setattr(processor, 'features', lambda: {'avx2'})
    arguments = (runs.detector, runs.images, '--out-dir', work, '--device', 'cpu', '--amp')
    assert 'needs a CPU with bf16' in refusal('infer', *arguments)


def test_an_image_more_crowded_than_the_cap_gets_all_its_objects(runs, tmp_path):
    cfg, weights = open_trained(runs.detector)
    cfg.model.test_cfg.rcnn.max_per_img = 100
    cfg.model.test_cfg.rpn.update(nms_pre=500, max_per_img=300)
    cfg.dump(config := str(tmp_path / 'config.py'))
    pixels, numbers, labels = scene(7, (448, 384))
    predictor = Predictor(config, weights, tile=0)
    assert len(labels) > 140
    assert (iou(boxes_of(numbers), predictor(pixels).boxes).max(1) > 0.5).mean() > 0.9
    assert predictor.model.module.roi_head.test_cfg.max_per_img == 100
    chosen = {'model.test_cfg.rcnn.max_per_img': 100}
    assert len(Predictor(config, weights, tile=0, cfg_options=chosen)(pixels).boxes) == 100

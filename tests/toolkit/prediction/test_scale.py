"""A large image may show more, or the same in more pixels. Each gets the scale that suits it."""

import json

import cv2
import numpy as np
import pytest
from PIL import Image

from swin_backbone.errors import UsageError
from swin_backbone.toolkit.prediction import Prediction, Predictor
from swin_backbone.toolkit.prediction.results import Masks, Patch, resized
from swin_backbone.toolkit.prediction.scale_search import confidence
from swin_backbone.toolkit.prediction.views import View

from ...helpers import command
from .scenes import SIZE, boxes_of, iou, label_map, scene, worst_recall


def enlarged(pixels, times, method=cv2.INTER_CUBIC):
    return cv2.resize(pixels, None, fx=times, fy=times, interpolation=method)


def assert_finds(found, boxes, labels):
    is_same = (iou(boxes, found.boxes) > 0.5) & (labels[:, None] == found.labels)
    assert len(labels) and is_same.any(1).mean() >= 0.9 and len(found.labels) <= 1.1 * len(labels)


@pytest.mark.parametrize('times', [2, 3, 5, 8])
def test_an_enlarged_image_gives_what_the_original_does(times, runs):
    predictor, images = Predictor(runs.detector, batch_size=3), [scene(100)[0], scene(103)[0]]
    both = predictor([*images, *(enlarged(pixels, times) for pixels in images)])
    for right, found in zip(both[:2], both[2:]):
        assert (right.scale, found.scale, found.tiles) == (1, pytest.approx(1 / times), 1)
        assert_finds(found, right.boxes * times, right.labels)
        ours, theirs = (np.asarray(x.masks).any(0) for x in (found, right))
        theirs = theirs.repeat(times, 0).repeat(times, 1)
        assert (ours & theirs).sum() > 0.9 * (ours | theirs).sum()


@pytest.mark.parametrize('times', [1, 2, 4])
def test_a_wide_field_is_tiled_at_its_own_scale_whatever_the_threshold(times, runs):
    pixels, numbers, labels = scene(7, (256, 192))
    found = Predictor(runs.detector)(pixels := enlarged(pixels, times))
    assert (found.scale, found.tiles) == (1 / times, 25)
    assert_finds(found, boxes_of(numbers) * times, labels)
    for threshold in (0, 1):
        predictor = Predictor(runs.detector, score_thr=threshold)
        assert predictor.view(predictor.model.read(pixels)).scale == found.scale


@pytest.mark.parametrize('x, y', [(0, 0), (300, 30), (170, 230)])
def test_a_few_small_objects_away_from_the_middle_are_found(x, y, runs):
    pixels = np.random.default_rng(0).integers(0, 60, (300, 400, 3), np.uint8)
    pixels[y : y + SIZE[1], x : x + SIZE[0]], numbers, labels = scene(100)
    assert_finds(Predictor(runs.detector)(pixels), boxes_of(numbers) + [x, y, x, y], labels)


def test_many_middling_scores_or_odd_sizes_outweigh_a_few_high_scores():
    right, middling = np.repeat([0.95, 0.1], [12, 20]), np.repeat([0.99, 0.6], [6, 40])
    assert confidence(right, 0 * right) > confidence(middling, 0 * middling) + 0.1
    assert confidence(right, 0 * right) > confidence(np.ones(50), np.full(50, -1.5)) + 0.1


def test_the_objects_sizes_come_from_the_run_or_else_from_its_validation_set(runs):
    recorded = Predictor(runs.detector)._scale_search._class_sizes
    older = Predictor(
        runs.detector, cfg_options={'image_sizes.objects': None}
    )._scale_search._class_sizes
    boxes = np.concatenate([boxes_of(scene(seed)[1]) for seed in range(20)])
    side = np.sqrt((boxes[:, 2:] - boxes[:, :2]).prod(1)).mean()
    for sizes in (recorded, older):
        assert sizes[:, 0] == pytest.approx(side, rel=0.25) and (sizes[:, 1] < 0.6).all()


def test_the_trial_leaves_the_model_as_it_was(runs):
    predictor, pixels = Predictor(runs.detector), scene(100)[0]
    before, _, after = (predictor(x) for x in (pixels, enlarged(pixels, 4), pixels))
    assert len(before.masks) and np.array_equal(np.asarray(before.masks), np.asarray(after.masks))


def test_infer_says_which_scale_it_used_and_flags_override_it(runs, tmp_path, work, capsys):
    Image.fromarray(enlarged(scene(100)[0], 4)).save(image := tmp_path / 'a.png')
    for flags, scale, tiles in [
        ((), 0.25, 1),
        (('--tile', '0'), 1, 1),
        (('--tile', '200'), 1, 2),
        (('--scale', '0.5'), 0.5, 9),
        (('--scale', '0.5', '--tile', '100'), 0.5, 2),
    ]:
        command('infer', runs.detector, image, '--out-dir', work, '--features', *flags)
        result = json.loads((work / 'a.json').read_text())
        assert (result['scale'], result['tiles']) == (scale, tiles)
        assert Image.open(work / 'a.png').size == (256, 192)
    shown = capsys.readouterr().out
    assert 'at scale 0.25, whole' in shown and 'at scale 0.5, in 9 tiles of 64x48' in shown


def trained_as(run, size, crop, images=SIZE, **arguments):
    """The segmenter, with the config of one that resized `images` to `size`, and cropped them."""
    load, pack = dict(type='LoadImageFromFile'), dict(type='PackSegInputs')
    resize = dict(type='Resize', scale=size, keep_ratio=True)
    options = {
        'test_dataloader.dataset.pipeline': [load, *[resize] * bool(size), pack],
        'train_dataloader.dataset.pipeline': [load, dict(type='RandomCrop', crop_size=crop), pack],
        'image_sizes': dict(median=images, largest=images),
    }
    return Predictor(run, cfg_options=options, **arguments)


@pytest.mark.parametrize(
    'size, crop, images, is_whole',
    [
        ((64, 64), (64, 64), SIZE, True),
        ((2048, 512), (512, 512), (683, 512), True),
        ((320, 320), (320, 320), (640, 640), True),
        (None, (64, 64), SIZE, False),
        ((2048, 1024), (512, 1024), (2048, 1024), False),
        ((512, 512), (512, 512), (512, 512), False),
    ],
    ids=['recipe', 'ADE20K', 'shrunk squares', 'own scale', 'Cityscapes', 'aerial tiles'],
)
def test_a_segmenter_goes_by_how_it_was_trained(size, crop, images, is_whole, runs):
    predictor = trained_as(runs.segmenter, size, crop, images)
    pixels = np.broadcast_to(np.uint8(0), (4 * images[1], 4 * images[0], 3))
    if is_whole:
        with pytest.raises(UsageError, match='--scale fit.*--scale 1'):
            predictor.view(pixels)
    else:
        view = predictor.view(pixels)
        assert (view.scale, len(view.tiles)) == (1, 25)


@pytest.mark.parametrize('rows, columns', [(2, 2), (1, 3), (5, 5)])
def test_a_mosaic_is_never_shrunk_for_a_segmenter(rows, columns, runs):
    scenes = [[scene(100 + i * columns + j) for j in range(columns)] for i in range(rows)]
    pixels = np.vstack([np.hstack([one[0] for one in row]) for row in scenes])
    right = np.block([[label_map(*one[1:]) for one in row] for row in scenes])
    with pytest.raises(UsageError, match='--scale 1'):
        trained_as(runs.segmenter, 64, 64)(pixels)
    found = trained_as(runs.segmenter, 64, 64, scale=1)(pixels)
    assert found.tiles > 1 and worst_recall(found.label_map, right) > 0.8


def test_fit_shrinks_each_large_image_to_the_training_size(runs, tmp_path, work):
    for times in (1, 2, 4):
        pixels = enlarged(scene(100)[0], times, cv2.INTER_NEAREST)
        Image.fromarray(pixels).save(tmp_path / f'{times}.png')
    command('infer', runs.segmenter, *tmp_path.glob('*.png'), '--out-dir', work, '--scale', 'fit')
    for times in (1, 2, 4):
        result = json.loads((work / f'{times}.json').read_text())
        assert (result['scale'], result['tiles']) == (1 / times, 1)


def test_without_the_training_size_a_detector_goes_by_its_configs(runs):
    resize = dict(type='Resize', scale=SIZE, keep_ratio=True)
    options = {'image_sizes': None, 'val_dataloader.dataset.ann_file': 'gone.json'}
    options['test_dataloader.dataset.pipeline.1'] = resize
    predictor = Predictor(runs.detector, cfg_options=options)
    pixels, numbers, labels = scene(7, (256, 192))
    assert predictor.view_planner.training_size is None
    assert_finds(predictor(pixels), boxes_of(numbers), labels)


def test_an_enlarged_label_map_is_as_right_as_the_original(runs):
    pixels, numbers, labels = scene(101)
    right = enlarged(label_map(numbers, labels), 5, cv2.INTER_NEAREST)
    of_whole_images, of_crops = trained_as(runs.segmenter, 64, 64), Predictor(runs.segmenter)
    for predictor in (of_whole_images, of_crops, Predictor(runs.segmenter, scale=0.2)):
        found = predictor(enlarged(pixels, 5))
        assert found.scale == 0.2 and worst_recall(found.label_map, right) > 0.8


@pytest.mark.parametrize('bands, dtype', [(1, np.uint8), (6, np.float32), (5, np.int32)])
def test_any_bands_are_shrunk_by_their_mean(bands, dtype):
    pixels = np.random.default_rng(0).integers(0, 256, (30, 30, bands)).astype(dtype)
    shrunk = View(0.4, (12, 12), []).shrink(pixels)
    right = pixels.repeat(2, 0).repeat(2, 1).reshape(12, 5, 12, 5, bands).mean((1, 3))
    assert shrunk.dtype == dtype and np.abs(shrunk - right).max() <= 0.5


def test_masks_that_are_empty_or_at_the_edge_stay_within_the_enlarged_image():
    masks = np.zeros((3, 7, 9), bool)
    masks[1], masks[2, -1, -1] = True, True
    found = Prediction(('a',), (7, 9), np.array([[0, 0, 9, 7]] * 3, np.float32))
    found.masks = Masks([*map(Patch.of, masks)], (7, 9))
    found = resized(found, (23, 31))
    assert (
        np.asarray(found.masks).sum((1, 2)).tolist() == [0, 23 * 31, 9] and found.masks[2][-1, -1]
    )
    assert found.boxes.tolist() == [[0, 0, 31, 23]] * 3

"""The threshold that validation chooses, and what `test` says of a model's mistakes."""

import csv
import json
import re
import shutil

import cv2
import numpy as np
import pytest
import torch
from PIL import Image
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from swin_backbone import checkpoint
from swin_backbone.toolkit.evaluation.matching import NOTHING, match_objects
from swin_backbone.toolkit.evaluation.threshold import THRESHOLDS, best_threshold, held_out_f1
from swin_backbone.toolkit.evaluation.worst import COLOURS
from swin_backbone.toolkit.prediction import Prediction, Predictor

from ...helpers import command, torchrun
from ..prediction.scenes import CLASSES, label_map, scene, snapshot


def corners(boxes):
    return np.hstack([boxes[:, :2], boxes[:, :2] + boxes[:, 2:]])


def above(found, threshold):
    columns = found.boxes, found.scores, found.labels
    return Prediction((), found.shape, *(x[found.scores > threshold] for x in columns))


@pytest.mark.parametrize('seed', range(5))
def test_counts_and_threshold_are_those_of_pycocotools(seed):
    random = np.random.default_rng(seed)
    boxes = np.array([(40 * i, 0, 20, 20) for i in range(12)], float)
    labels, is_crowd = random.integers(2, size=12), random.random(12) < 0.2
    seen = random.integers(12, size=30)
    guesses, scores = boxes[seen] + random.normal(0, 2.5, (30, 4)), random.random(30)
    names = np.where(random.random(30) < 0.8, labels[seen], 1 - labels[seen])

    truth = COCO()
    truth.dataset = dict(info={}, images=[dict(id=1)], categories=[dict(id=0), dict(id=1)])
    truth.dataset['annotations'] = [
        dict(id=i + 1, image_id=1, category_id=labels[i], bbox=box, area=1, iscrowd=is_crowd[i])
        for i, box in enumerate(boxes.tolist())
    ]
    truth.createIndex()
    results = truth.loadRes(np.c_[np.ones(30), guesses, scores, names])
    scoring = COCOeval(truth, results, 'bbox')
    scoring.params.iouThrs, scoring.params.areaRng = [0.5], [[0, 1e9]]
    scoring.evaluate()
    theirs = np.hstack(
        [[x['dtScores'], x['dtMatches'][0], x['dtIgnore'][0]] for x in scoring.evalImgs]
    )

    instances = [
        dict(bbox=box, bbox_label=label, ignore_flag=flag)
        for box, label, flag in zip(corners(boxes), labels, is_crowd)
    ]
    found, f1 = Prediction((), (20, 480), corners(guesses), scores, names), {}
    for threshold in THRESHOLDS:
        matches = theirs[1, (theirs[0] > threshold) & (theirs[2] == 0)]
        ours = match_objects(instances, above(found, threshold))
        assert (ours.labelled == ours.predicted).sum() == np.count_nonzero(matches)
        assert (ours.predicted != NOTHING).sum() == len(matches)
        assert (ours.labelled != NOTHING).sum() == (~is_crowd).sum()
        f1[threshold] = np.count_nonzero(matches) / (len(matches) + (~is_crowd).sum())
    assert f1[best_threshold([match_objects(instances, found)])] == max(f1.values())


def test_the_threshold_lies_midway_between_wrong_and_right_or_is_not_chosen():
    boxes, instances = np.array([[0, 0, 9, 9], [20, 0, 29, 9.0]]), [dict(bbox=[0, 0, 9, 9])]
    found = Prediction((), (9, 30), boxes, np.array([0.92, 0.48]), np.array([0, 0]))
    for label, right in [(0, 0.7), (1, None)]:
        assert (
            best_threshold([match_objects([dict(instances[0], bbox_label=label)], found)]) == right
        )
    assert best_threshold([match_objects([], found), match_objects([], above(found, 1))]) is None


def test_the_held_out_f1_judges_each_image_at_the_others_threshold():
    """The first image's 0.8 keeps nothing of the second, whose 0.2 keeps too much of the first."""
    boxes, label = np.array([[0, 0, 9, 9], [20, 0, 29, 9.0]]), dict(bbox=[0, 0, 9, 9], bbox_label=0)
    images = [
        match_objects([label], Prediction((), (9, 30), boxes, np.array(scores), np.array([0, 0])))
        for scores in ([0.92, 0.68], [0.32, 0.08])
    ]
    assert held_out_f1(images) == 2 * 1 / (2 + 2)
    assert held_out_f1(images[:1] * 2) == 1


def test_test_gives_the_held_out_f1_where_the_threshold_was_chosen(runs, save, work, capsys):
    command('test', runs.detector, '--work-dir', work)
    assert 'the held-out F1 is' in capsys.readouterr().out
    content = checkpoint.load(runs.detector / 'best.pth')
    content['meta']['validation']['score_thr'] = 0.123
    command('test', runs.detector, save(content), '--work-dir', work)
    assert 'held-out' not in capsys.readouterr().out


def test_the_threshold_goes_with_the_weights(runs, save, work):
    content = checkpoint.load(runs.detector / 'best.pth')
    labels = json.loads((runs.data / 'val.json').read_text())['annotations']
    predictor, pairs = Predictor(runs.detector, score_thr=0), []
    for seed in range(100, 104):
        own = [x for x in labels if x['image_id'] == seed]
        boxes = corners(np.array([x['bbox'] for x in own]))
        instances = [dict(bbox=b, bbox_label=x['category_id'] - 10) for b, x in zip(boxes, own)]
        pairs.append(match_objects(instances, predictor(runs.images / f'{seed}.png')))
    assert Predictor(runs.detector).score_thr == best_threshold(pairs) != 0.3

    scores = predictor(image := runs.images / '100.png').scores
    content['meta']['validation']['score_thr'] = float(scores[:2].mean())
    command('infer', runs.detector, save(content), image, '--out-dir', work)
    assert len(json.loads((work / '100.json').read_text())['objects']) == 1
    del content['meta']['validation']['score_thr']  # as an earlier release saved it
    assert Predictor(runs.detector, save(content)).score_thr == 0.3


@pytest.mark.slow
@pytest.mark.parametrize('value, stays', [(2.0, True), (0.0, False)], ids=['worse', 'better'])
def test_after_a_resume_the_threshold_is_still_that_of_the_best(value, stays, runs, work, capsys):
    shutil.copytree(runs.detector, work)
    content = torch.load(work / 'best.pth', weights_only=True)
    content['meta']['validation'].update(value=value, score_thr=0.123)
    torch.save(content, work / 'best.pth')
    command('train', work, '--resume', '--cfg-options', 'train_cfg.max_iters=201')
    threshold = Predictor(work).score_thr
    assert threshold == 0.123 if stays else threshold in THRESHOLDS
    assert f'scores above {threshold:g},' in capsys.readouterr().out


@pytest.fixture
def mislabelled(runs, tmp_path):
    """Three images. In one, a label is gone, one has the other class, and one is of nothing."""
    root, content = tmp_path / 'data', json.loads((runs.data / 'val.json').read_text())
    shutil.copytree(runs.images, root / 'images/val')
    content['images'] = content['images'][:3]
    (root / 'images/val/103.png').unlink()
    labels = [x for x in content['annotations'] if x['image_id'] < 103]
    gone, renamed, *_ = (x for x in labels if x['image_id'] == 101)
    right = np.diag([*np.bincount([x['category_id'] - 10 for x in labels]), 0])
    for label, row in ((gone, 2), (renamed, 11 - renamed['category_id'])):
        right[[label['category_id'] - 10, row], label['category_id'] - 10] += -1, 1
    renamed['category_id'] = 21 - renamed['category_id']
    square = [[0, 0, 4, 0, 4, 4, 0, 4]]
    gone.update(bbox=[0, 0, 4, 4], category_id=10, segmentation=square)
    right[0, 2] += 1
    (root / 'val.json').write_text(json.dumps(dict(content, annotations=labels)))
    return root, right


def matrix_in(work):
    (file,) = work.glob('*/confusion.csv')
    header, *rows = csv.reader(file.read_text().splitlines())
    assert header[1:] == [row[0] for row in rows]
    return header[1:], np.array([row[1:] for row in rows], int)


def test_a_detectors_mistakes_are_counted_and_marked(runs, mislabelled, work, capsys):
    (data, right), before = mislabelled, snapshot(runs.detector)
    capsys.readouterr()
    command('test', runs.detector, '--data', data, '--work-dir', work)
    names, matrix = matrix_in(work)
    assert names == [*CLASSES, '(nothing)'] and matrix.tolist() == right.tolist()
    shown = re.sub(' +', ' ', capsys.readouterr().out)
    for i, name in enumerate(CLASSES):
        precision, recall = right[i, i] / right[:, i].sum(), right[i, i] / right[i].sum()
        f1 = 2 * precision * recall / (precision + recall)
        assert (
            f'{right[i].sum()} {right[:, i].sum()} {precision:.3f} {recall:.3f} {f1:.3f}' in shown
        )
        assert f'\n{name} {" ".join(map(str, right[i]))}\n' in shown
    assert 'Warning' not in shown and snapshot(runs.detector) == before

    picture = np.array(Image.open(next(work.glob('*/worst.png'))).convert('RGB'), int)[50:]
    for outcome in ('missed', 'false positive', 'wrong class'):  # below the key, in the one panel
        columns = np.nonzero(np.abs(picture - COLOURS[outcome]).max(2) < 20)[1]
        assert len(columns) > 100 and columns.max() < picture.shape[1] / 2


def test_a_segmenters_matrix_counts_the_pixels_that_are_labelled(runs, tmp_path, work):
    data, predictor = shutil.copytree(runs.data, tmp_path / 'data'), Predictor(runs.segmenter)
    right = np.zeros((256, 3), int)
    for seed in range(100, 104):
        labels = label_map(*scene(seed)[1:])
        labels[:9] = 255
        Image.fromarray(labels).save(data / f'labels/val/{seed}.png')
        np.add.at(right, (labels, predictor(runs.images / f'{seed}.png').label_map), 1)
    command('test', runs.segmenter, '--data', data, '--work-dir', work)
    names, matrix = matrix_in(work)
    assert names == ['background', *CLASSES] and matrix.tolist() == right[:3].tolist()
    assert Image.open(next(work.glob('*/worst.png'))).height > 4 * 480


def test_pictures_have_the_labels_though_the_pipeline_loads_none(runs, work):
    steps = [dict(type='LoadImageFromFile'), dict(type='Resize', scale_factor=1.25)]
    config = shutil.copy(runs.detector / 'detector.py', work.parent)
    with open(config, 'a') as file:
        steps.append(dict(type='PackDetInputs'))
        file.write(f"\ntest_dataloader['dataset']['pipeline'] = {steps}")
    options = ('--work-dir', work, '--show-dir', work / 'shown')
    command('test', config, runs.detector / 'best.pth', *options)
    pixels, numbers, _ = scene(100)
    labelled = np.array(Image.open(work / 'shown/100.png'))[:, :64]
    is_drawn_on = (labelled != pixels).any(2)
    assert is_drawn_on[cv2.erode(np.uint8(numbers > 0), None) > 0].mean() > 0.95


@pytest.mark.slow
def test_two_ranks_choose_and_count_as_one_does(runs, mislabelled, work, tmp_path):
    run = shutil.copytree(runs.detector, tmp_path / 'run')
    (run / 'best.pth').unlink()
    torchrun('swin_backbone', 'train', run, '--resume')  # which only runs the last validation
    assert Predictor(run).score_thr == Predictor(runs.detector).score_thr
    data, right = mislabelled  # of three images, so the sampler gives one out twice
    torchrun('swin_backbone', 'test', run, '--data', data, '--work-dir', work)
    assert matrix_in(work)[1].tolist() == right.tolist() and any(work.glob('*/worst.png'))

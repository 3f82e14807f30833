"""The `infer` command."""

import json
import shutil

import numpy as np
import pytest
from PIL import Image
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from pycocotools.mask import decode

from swin_backbone import checkpoint
from swin_backbone.toolkit.data import outlines
from swin_backbone.toolkit.data.reading import read_data
from swin_backbone.toolkit.prediction import Prediction, Predictor
from swin_backbone.toolkit.prediction.coco_output import CocoResults
from swin_backbone.toolkit.prediction.results import Masks, Patch
from swin_backbone.toolkit.runs.opening import open_trained

from ...docs.pages import commands
from ...helpers import command, refusal
from .scenes import CLASSES, SIZE, label_map, scene, snapshot, with_one_logit, worst_recall


def read(path):
    return json.loads(path.read_text())


def test_a_detectors_files(runs, work):
    before = snapshot(runs.detector)
    command('infer', runs.detector, runs.images, '--out-dir', work, '--features')
    assert snapshot(runs.detector) == before

    result, right = read(work / '101.json'), Predictor(runs.detector)(runs.images / '101.png')
    assert result.keys() == {'image', 'scale', 'tiles', 'objects'}
    assert (result['scale'], result['tiles']) == (1, 1)
    assert len(result['objects']) == len(right.scores) > 0
    for i, found in enumerate(result['objects']):
        assert np.array_equal(decode(found.pop('mask')), right.masks[i])
        label, box = right.labels[i], right.boxes[i].tolist()
        assert found == dict(label=label, name=CLASSES[label], score=right.scores[i], box=box)
    assert Image.open(work / '101.png').size == SIZE
    assert Image.open(work / '101.features.png').size == (2 * SIZE[0], SIZE[1])


def test_a_segmenters_files(runs, work):
    config, weights = open_trained(runs.segmenter)
    command('infer', config.filename, '--out-dir', work, weights, runs.images)
    result = read(work / '100.json')
    labels = np.array(Image.open(work / result['mask']))
    assert worst_recall(labels, label_map(*scene(100)[1:])) > 0.8
    assert result['segments'] == [
        dict(label=label, name=['background', *CLASSES][label], pixels=pixels)
        for label, pixels in zip(*np.unique(labels, return_counts=True))
    ]
    assert 'mask.png' in refusal('infer', runs.segmenter, runs.images, '--out-dir', work, '--coco')


def test_a_segmenter_that_slides_shows_the_whole_images_features(runs, work):
    small_crops = ('model.test_cfg.crop_size=(32,32)', 'model.test_cfg.stride=(24,24)')
    for mode in ('slide', 'whole'):
        options = ('--features', '--cfg-options', f'model.test_cfg.mode={mode}', *small_crops)
        command(
            'infer', runs.segmenter, runs.images / '100.png', '--out-dir', work / mode, *options
        )
    slid, whole = (Image.open(work / mode / '100.features.png') for mode in ('slide', 'whole'))
    assert np.array_equal(slid, whole) and np.asarray(slid).std() > 0


def test_the_manuals_commands_and_pycocotools_scores_the_results(runs, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(runs.detector, 'work_dirs/cells')
    shutil.copytree(runs.images, 'photos')
    shutil.copy(runs.data / 'val.json', 'labels.json')
    for arguments in commands('predict.md', 'sh'):
        command(*arguments)
    truth = COCO('labels.json')
    for kind in ('bbox', 'segm'):
        scoring = COCOeval(truth, truth.loadRes('work_dirs/predictions/results.coco.json'), kind)
        scoring.evaluate(), scoring.accumulate(), scoring.summarize()
        assert scoring.stats[1] > 0.9  # AP50, so the ids are the file's: 100 and on, 10 and 11


def test_coco_ids_count_from_one_or_must_be_in_the_file(runs, work):
    arguments = ('infer', runs.detector, runs.images, '--out-dir', work)
    assert '100.png' in refusal(*arguments, '--coco-ids', runs.data / 'train.json')
    assert 'not a COCO' in refusal(*arguments, '--coco-ids', runs.images / '100.png')
    assert not work.exists()
    command(*arguments, '--coco')
    results = read(work / 'results.coco.json')
    assert {(r['image_id'], r['file_name']) for r in results} == {
        (i + 1, f'{100 + i}.png') for i in range(4)
    }
    assert {(r['category_id'], r['category_name']) for r in results} == {(1, 'disc'), (2, 'bar')}


def test_the_coco_data_set_is_read_back_as_what_was_found(runs, work, tmp_path):
    photos = shutil.copytree(runs.images, tmp_path / 'photos/day 1').parent
    Image.new('RGB', SIZE).save(photos / 'empty.png')
    command('infer', runs.detector, photos, '--out-dir', work, '--coco')
    moved = (work / 'coco').rename(tmp_path / 'moved')
    data, predictor = read_data(moved), Predictor(runs.detector)
    assert (data.task, list(data.classes), len(data.images)) == ('instances', CLASSES, 5)
    for item in data.images:
        original = photos / item.path.relative_to(moved / 'images/default')
        found = predictor(original)
        assert item.path.read_bytes() == original.read_bytes()
        assert [shape.name for shape in item.instances] == found.names
        for shape, (x1, y1, x2, y2), mask in zip(item.instances, found.boxes, found.masks):
            assert shape.box == pytest.approx((x1, y1, x2 - x1, y2 - y1), abs=0.01)
            read_back = outlines.decode(shape.outline, SIZE)
            assert (read_back & mask).sum() > 0.9 * (read_back | mask).sum()


def test_outlines_are_polygons_unless_they_have_a_hole():
    masks = np.zeros((2, 20, 30), bool)
    masks[:, 3:12, 5:15], masks[0, 15:, 25:], masks[1, 5:9, 7:10] = True, True, False
    found = Prediction(('a',), (20, 30), np.ones((2, 4)), np.ones(2), np.zeros(2, int))
    found.masks, results = Masks([*map(Patch.of, masks)], (20, 30)), CocoResults('x', 'a', None)
    results.add_labels('x', 'x.png', found)
    truth = COCO()
    truth.dataset = results.dataset()
    truth.createIndex()
    assert [type(label['segmentation']) for label in truth.anns.values()] == [list, dict]
    assert np.array_equal([*map(truth.annToMask, truth.anns.values())], masks)


def test_names_stay_text(runs, save, work):
    content, names = checkpoint.load(open_trained(runs.detector)[1]), ['coin_$1_$2', '细胞 {0}\\n']
    content['meta']['dataset_meta']['classes'] = names
    Image.fromarray(scene(1, (128, 120))[0]).save(image := work.parent / '图 $1.png')
    command('infer', runs.detector, save(content), image, '--out-dir', work)
    assert {found['name'] for found in read(work / '图 $1.json')['objects']} == set(names)


@pytest.mark.parametrize('kind', ['detector', 'segmenter'])
def test_images_of_one_pixel_or_one_line(kind, runs, tmp_path, work):
    sizes = {tmp_path / f'{w}x{h}.png': (w, h) for w, h in [(1, 1), (1, 200), (90, 1)]}
    for path, size in sizes.items():
        Image.new('L', size).save(path)
    command('infer', getattr(runs, kind), *sizes, '--out-dir', work, '--features', '--score-thr', 0)
    assert all(Image.open(work / path.name).size == size for path, size in sizes.items())


def test_a_segmenter_with_one_logit(runs, save, work):
    content, options = with_one_logit(runs.segmenter)
    command('infer', runs.segmenter, save(content), runs.images, '--out-dir', work, *options)
    pixels, numbers, labels = scene(100)
    found = np.array(Image.open(work / '100.mask.png'))
    assert np.array_equal(np.unique(found), [0, 1])
    assert worst_recall(found, numbers > 0) > 0.8
    assert [part['name'] for part in read(work / '100.json')['segments']] == ['background', 'thing']


def test_damaged_images_are_listed_and_the_rest_is_done(runs, tmp_path, work):
    (photos := tmp_path / 'photos').mkdir()
    for name in 'abd':
        Image.fromarray(scene(0, (128, 96))[0]).save(photos / f'{name}.jpg')
    whole = (photos / 'b.jpg').read_bytes()
    (photos / 'b.jpg').write_bytes(whole[: len(whole) * 2 // 3])
    (photos / 'c.png').touch()
    message = refusal('infer', runs.detector, photos, '--out-dir', work, '--coco')
    assert '2 of 4' in message and 'b.jpg cannot be read' in message and 'c.png' in message
    assert {path.stem for path in work.glob('?.*')} == {'a', 'd'}
    assert {result['image_id'] for result in read(work / 'results.coco.json')} == {1, 4}


@pytest.mark.parametrize('given', [['.'], ['a', 'b'], ['a/0.png', 'b/0.png']], ids=str)
def test_the_results_mirror_a_tree_of_images(given, runs, tmp_path, work):
    frames, sources = tmp_path / 'frames', dict(a='100.png', b='101.png')
    for folder, source in sources.items():
        (frames / folder).mkdir(parents=True)
        shutil.copy(runs.images / source, frames / folder / '0.png')
    arguments = ('infer', runs.detector, *(frames / path for path in given), '--out-dir')
    command(*arguments, work, '--coco')
    for folder in sources:
        assert read(work / folder / '0.json')['image'] == str(frames / folder / '0.png')
    names = {result['file_name'] for result in read(work / 'results.coco.json')}
    assert names == {'a/0.png', 'b/0.png'} and all((work / name).is_file() for name in names)
    assert 'overwritten' in refusal(*arguments, frames)

    labels = dict(read(runs.data / 'val.json'), images=[dict(id=7, file_name='0.png')])
    (file := tmp_path / 'one.json').write_text(json.dumps(labels))
    assert 'must list the image' in refusal(*arguments, work, '--coco-ids', file)  # not one id


def test_a_video_is_called_a_video(runs, tmp_path, work):
    (clip := tmp_path / 'clip.MP4').write_bytes(b'\0\0\0\x18ftypmp42\0\0\0\0mp42isom')
    message = refusal('infer', runs.segmenter, clip, '--out-dir', work)
    assert 'clip.MP4 is a video' in message and 'frames' in message and 'damaged' not in message


def test_a_result_that_cannot_be_written_is_listed_and_the_rest_is_done(runs, work):
    (work / '101.png').mkdir(parents=True)
    message = refusal('infer', runs.detector, runs.images, '--out-dir', work, '--coco')
    assert '1 of 4' in message and f'{runs.images / "101.png"} cannot be written' in message
    assert {path.stem for path in work.glob('1*.json')} == {'100', '102', '103'}
    assert {result['image_id'] for result in read(work / 'results.coco.json')} == {1, 3, 4}


def test_nothing_is_overwritten(runs, work):
    run, images = runs.detector, runs.images
    before = snapshot(runs.root)
    assert 'overwritten' in refusal('infer', run, images, '--out-dir', images)
    twins = [shutil.copy(images / '100.png', work.parent / name) for name in ('a.png', 'a.jpg')]
    assert 'collide' in refusal('infer', run, *twins, '--out-dir', work)
    assert 'absent.png does not exist' in refusal('infer', run, 'absent.png', '--out-dir', work)
    assert 'at least one image' in refusal('infer', run, '--out-dir', work)
    shutil.copy(images / '100.png', image := work.parent / 'train.png')
    annotations = next(run.rglob('train.json')).parent
    assert 'belongs to the run' in refusal('infer', run, image, '--out-dir', annotations)
    assert snapshot(runs.root) == before


def test_an_override_that_nothing_reads_gets_a_warning(runs, work, capsys):
    options = ('--out-dir', work, '--cfg-options', 'model.test_cfg.max_per_img=3')
    command('infer', runs.detector, runs.images / '100.png', *options)
    assert 'model.test_cfg.max_per_img has no effect' in ''.join(capsys.readouterr())

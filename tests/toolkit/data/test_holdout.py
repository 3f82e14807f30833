"""Data without a validation split."""

import json
import shutil

import pytest

from swin_backbone.errors import UsageError
from swin_backbone.toolkit.data.reading import read_data

from ...helpers import command, messages
from .preparing import prepare
from .samples import DETECTOR, annotate, as_yolo, config_of, counted, edit, move, pointed


@pytest.fixture
def one_file(folder):
    """As CVAT exports it."""
    move(folder, 'train.json', '../export/annotations/instances_default.json')
    move(folder, 'images/train', '../export/images')
    return folder.parent / 'export/annotations/instances_default.json'


def names_in(file):
    return [image['file_name'] for image in json.loads(file.read_text())['images']]


def test_one_file_is_split_alike_wherever_it_is(one_file, work, tmp_path, log):
    pointed(DETECTOR, one_file, None, work)
    train, val = (names_in(work / f'annotations/{split}.json') for split in ('train', 'val'))
    assert len(val) == 2 and sorted(train + val) == [f'{number}.png' for number in range(8)]
    assert 'There is no val split' in messages(log)

    edit(one_file, lambda content: content['images'].reverse())
    moved = shutil.move(one_file.parents[1], tmp_path / 'moved')
    assert sorted(item.path.name for item in read_data(moved).splits['val']) == val


def test_one_file_takes_the_images_of_the_split_that_it_names(folder):
    move(folder, 'val.json', 'my_val.json')
    data = read_data(folder / 'my_val.json', for_test=True)
    assert {item.path.parent for item in data.images} == {folder / 'images/val'}


def test_every_class_stays_in_train(one_file):
    def one_class_an_image(content):
        content['categories'] += [dict(id=10 + n, name=f'rare {n}') for n in range(7)]
        for annotation in content['annotations'][:14]:
            annotation['category_id'] = 10 + annotation['image_id']
        content['annotations'][0]['category_id'] = 1
        del content['annotations'][-1]

    edit(one_file, one_class_an_image)
    assert [item.path.name for item in read_data(one_file).splits['val']] == ['7.png']
    annotate(one_file, image_id=0)
    with pytest.raises(UsageError, match='too few labelled images'):
        read_data(one_file)


def test_a_run_is_scored_on_what_it_held_out_and_other_data_whole(one_file, work):
    cfg = pointed(DETECTOR, one_file, None, work)
    prepare(cfg, one_file, None, work / 'again', training=False)
    assert names_in(work / 'again/val.json') == names_in(work / 'annotations/val.json')

    edit(one_file, lambda content: content['images'][0].update(file_name='new.png'))
    move(one_file.parents[1], 'images/0.png', 'images/new.png')
    prepare(cfg, one_file, None, work / 'other', training=False)
    assert len(names_in(work / 'other/test.json')) == 8


def test_the_fingerprint_follows_the_labels_and_not_the_place(folder, work, tmp_path):
    def fingerprint(root):
        return prepare(config_of(DETECTOR), root, None, work).fingerprint

    before, copied = fingerprint(folder), shutil.copytree(folder, tmp_path / 'copy')
    assert fingerprint(copied) == before
    annotate(copied / 'val.json', bbox=[1, 1, 9, 9])
    after = fingerprint(copied)
    assert after['train'] == before['train'] and after['val'] != before['val']


def test_what_is_written_never_joins_the_data(one_file):
    root = one_file.parents[1]
    pointed(DETECTOR, root, None, root / 'run')
    prepare(config_of(DETECTOR), root, None, root / 'annotations-2')
    assert len(read_data(root).images) == 8 and read_data(root).held_out_from


@pytest.mark.parametrize('name, ending', [('{}_png.rf.{}.png', b'edited'), ('{} ({}).png', b'')])
def test_copies_of_a_photo_stay_on_one_side(name, ending, folder):
    as_yolo(folder)
    (folder / 'data.yaml').unlink()
    shutil.rmtree(folder / 'images/val')
    for file in list(folder.glob('*/train/*')):
        for copy in range(3):
            content = file.read_bytes() + (ending * copy if file.suffix == '.png' else b'')
            new = file.with_name(name.format(file.stem, copy)).with_suffix(file.suffix)
            new.write_bytes(content)
        file.unlink()

    def photos(data):
        return [{item.path.name[0] for item in items} for items in data.splits.values()]

    data = read_data(folder)
    train, val = photos(data)
    assert (len(train), len(val), len(data.splits['val'])) == (6, 2, 6)
    assert photos(read_data(folder, for_test=True, held_out_from=data.held_out_from)) == [val]

    older = read_data(folder, held_out_from=data.held_out_from.removesuffix('+'))
    assert len(older.splits['val']) == 5  # such a run keeps its split, and is told
    assert any('are in train too' in reason for reason in counted(older))


@pytest.mark.parametrize('scoring', [False, True])
def test_the_same_bytes_in_train_and_val_are_counted(scoring, folder):
    shutil.copy(folder / 'images/train/5.png', folder / 'images/val/1.png')
    assert counted(read_data(folder, for_test=scoring)) == {
        'images of val are in train too, so its metrics will be too high': 1
    }


@pytest.mark.slow
def test_a_resumed_or_continued_run_keeps_its_split(folder, config, work, tmp_path):
    """Here the run began before there was a list, as it does before a release that reads it."""
    for name in ('images/val', 'labels/val'):
        shutil.rmtree(folder / name)
    start = ('train', config(), '--data', folder)
    command(*start, '--work-dir', work)
    (folder / 'val.txt').write_text('0\n1\n2\n3')
    command(*start, '--work-dir', work, '--resume', work / 'iter_2.pth')
    command(*start, '--work-dir', tmp_path / 'next', '--weights', work)
    lists = [*work.glob('annotations*/val.txt'), tmp_path / 'next/annotations/val.txt']
    [names] = {file.read_text() for file in lists}
    assert len(names.split()) == 2

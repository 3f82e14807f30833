"""All that could be a label is used or named, and a folder with two readings needs a choice."""

import json
import re
import shutil

import numpy as np
import pytest
from PIL import Image

from swin_backbone.errors import UsageError
from swin_backbone.toolkit.data.masks import label_map
from swin_backbone.toolkit.data.overview import log_overview
from swin_backbone.toolkit.data.reading import read_data
from swin_backbone.toolkit.request import LabelFlags

from ...folders import draw
from ...helpers import messages, refusal
from .samples import as_labelme, as_yolo, corners, counted, edit, move, replace


def with_masks(root, image, *masks, count=6):
    """The first pattern of `masks` holds two classes. Any other holds a field of view."""
    for number in range(10, 10 + count):
        labels = draw(root / image.format(number), number)
        for index, mask in enumerate(masks):
            file = root / mask.format(number)
            file.parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(np.tri(48, 64, dtype='u1') if index else labels).save(file)
    return root


def choices_in(root, **arguments):
    """The data for each `--labels` that the refusal offers."""
    with pytest.raises(UsageError, match='--labels') as error:
        read_data(root, **arguments)
    names = re.findall(r'--labels (\S+)', str(error.value))
    return {name: read_data(root, flags=LabelFlags([name]), **arguments) for name in names}


def stems(data):
    return {name: ' '.join(one.path.stem for one in some) for name, some in data.splits.items()}


@pytest.mark.parametrize(
    'image, mask',
    [
        ('images/{}.png', 'ground_truth/{}.png'),
        ('images/{}.png', 'GT/{}.png'),
        ('train_img/{}.jpg', 'train_lab/{}.png'),
        ('images_1024/{}.png', 'labels_1024/{}.png'),
        ('JPEGImages/{}.jpg', 'SegmentationClassPNG/{}.png'),
        ('PNGImages/{}.png', 'PedMasks/{}_mask.png'),
        ('train/rgb/img_{}.png', 'train/gt/gt_{}.png'),
        ('p{}/scan/image.png', 'p{}/truth/image.png'),
        ('{}.png', 'masks/{}.png'),
        ('{}.jpg', '{}.png'),
        ('{}.png', '{}_labels.png'),
    ],
)
def test_masks_are_found(image, mask, tmp_path):
    data = read_data(with_masks(tmp_path, image, mask))
    pairs = {(one.path, one.mask.path) for one in data.images}
    assert pairs == {(tmp_path / image.format(n), tmp_path / mask.format(n)) for n in range(10, 16)}
    assert len(data.classes) == 3 and not data.notes and not data.unused


@pytest.mark.parametrize(
    'image, masks, names',
    [
        (
            'training/images/{}_training.png',
            ['training/1st_manual/{}_manual1.gif', 'training/mask/{}_training_mask.gif'],
            ['1st_manual', 'mask'],
        ),
        ('images/{}.png', ['annotations/{}.png', 'masks/{}.png'], ['annotations', 'masks']),
        ('images/{}.png', ['vessels/{}.png', 'masks/{}.png'], ['vessels', 'masks']),
        ('images/{}.png', ['labels/a/{}.png', 'labels/b/{}.png'], ['labels/a', 'labels/b']),
        ('{}.jpg', ['{}_vessels.png', '{}_mask.png'], ['vessels', 'mask']),
        ('{}.jpg', ['{}.png', 'masks/{}.png'], ['.png', 'masks']),
        ('images/{}.png', ['outlines/{}.png'], ['outlines']),
    ],
)
def test_doubtful_masks_are_the_users_choice(image, masks, names, tmp_path):
    choices = choices_in(with_masks(tmp_path, image, *masks))
    assert sorted(choices) == sorted(names)
    assert [len(choices[name].classes) for name in names] == [3, 2][: len(names)]
    assert len(choices[names[0]].unused) == len(names) - 1


def test_vocs_masks_of_objects_are_named_and_no_rival(tmp_path, log):
    with_masks(
        tmp_path, 'JPEGImages/{}.jpg', *(f'Segmentation{x}/{{}}.png' for x in ('Class', 'Object'))
    )
    (tmp_path / 'scores.csv').write_text('a,b')
    log_overview(read_data(tmp_path))
    assert 'Not read: SegmentationObject/*.png, scores.csv' in messages(log)


def test_two_folders_of_boxes_are_the_users_choice(voc):
    shutil.copytree(voc / 'Annotations', voc / 'corrected')
    replace(voc / 'corrected/0.xml', 'square', 'dot')
    choices = choices_in(voc)
    assert {name: 'dot' in data.classes for name, data in choices.items()} == dict(
        Annotations=False, corrected=True
    )


def test_two_formats_must_agree(folder, tmp_path):
    coco = {file: file.read_bytes() for file in folder.glob('*.json')}
    as_yolo(folder)
    for file, content in coco.items():
        file.write_bytes(content)
    assert read_data(folder).format == 'COCO'
    replace(folder / 'labels/train/3.txt', '0.218750', '0.518750')
    assert {name: data.format for name, data in choices_in(folder).items()} == dict(
        coco='COCO', yolo='YOLO'
    )


def test_masks_must_agree_with_outlines(folder):
    for file in folder.glob('labels/*/*'):
        Image.fromarray(np.tri(48, 64, dtype='u1')).save(file)
    choices = choices_in(folder, task='semantic')
    assert {name: len(data.classes) for name, data in choices.items()} == dict(labels=2, coco=3)


def test_fields_that_are_not_read_are_named(folder, voc):
    edit(folder / 'train.json', lambda content: content['annotations'][3].update(angle=30))
    assert "the field 'angle'" in read_data(folder).unused
    replace(voc / 'Annotations/1.xml', '</bndbox>', '<angle>3</angle></bndbox><polygon/>')
    assert read_data(voc).unused == ('the field <angle>', 'the field <polygon>')


def test_captions_are_no_labels(tmp_path):
    with_masks(tmp_path, 'images/{}.png', 'masks/{}.png')
    for image in list(tmp_path.glob('images/*')):
        image.with_suffix('.txt').write_text('2 shapes in the dark')
    assert read_data(tmp_path).unused == ('images/*.txt',)


@pytest.mark.parametrize(
    'flag', [('--labels', 'gt'), ('--mask-values', 'objects'), ('--yolo-columns', 'box')]
)
def test_a_flag_that_fits_nothing_is_refused(flag, voc):
    assert f'{" ".join(flag)} fits none of the labels' in refusal('train', '--data', voc, *flag)
    assert 'needs --data' in refusal('train', 'config.py', *flag)


@pytest.fixture(params=['voc', 'masks', 'labelme', 'yolo', 'coco'])
def unsplit(request, folder, voc):
    """Images named from 0 up, and the pattern of their paths."""
    if request.param == 'voc':
        shutil.rmtree(voc / 'ImageSets')
        return voc, 'JPEGImages/{}.jpg'
    dict(labelme=as_labelme, yolo=as_yolo).get(request.param, str)(folder)
    unwanted = ['images/val', 'labels/val', 'val.json', 'data.yaml']
    for name in [*unwanted, 'labels' if request.param == 'coco' else 'train.json']:
        shutil.rmtree(folder / name, ignore_errors=True)
        (folder / name).unlink(missing_ok=True)
    return folder, 'images/train/{}.png'


@pytest.mark.parametrize(
    'file, line',
    [
        ('{}.txt', '{n}'),
        ('splits/{}_list.txt', 'C:\\old\\{path} masks/{n}.png'),
        ('{}.csv', '{n},a'),
    ],
)
def test_lists_give_the_splits(file, line, unsplit):
    root, path = unsplit
    (root / 'splits').mkdir()
    for split, numbers in dict(train='012', val='3', test='45').items():
        lines = [line.format(n=n, path=path.format(n)) for n in numbers]
        heading = ['image,kind'] if file.endswith('csv') else []
        (root / file.format(split)).write_text('\r\n'.join(heading + lines))
    assert stems(read_data(root)) == dict(train='0 1 2', val='3', test='4 5')


def test_a_list_of_test_images_alone_keeps_them_out(unsplit):
    root, _ = unsplit
    before = read_data(root)
    (root / 'test.txt').write_text('4\n5')
    now = stems(read_data(root))
    assert now['test'] == '4 5' and not {'4', '5'} & set(now['train'] + now['val'])

    tested = read_data(root, for_test=True, held_out_from=before.held_out_from)
    assert stems(tested) == dict(val=stems(before)['val'])  # that run has learned 4 and 5


def test_faults_in_lists_are_named(voc):
    move(voc, 'ImageSets/Main', 'fold1')
    shutil.copytree(voc / 'fold1', voc / 'fold2')
    (voc / 'fold2/val.txt').write_text('5')
    with pytest.raises(UsageError, match='several lists give the val images.*fold1.*fold2'):
        read_data(voc)
    (voc / 'val.txt').write_text('5\n77')
    with pytest.raises(UsageError, match="val.txt lists '77', but there is no such image"):
        read_data(voc)
    (voc / 'val.txt').write_text('5')
    assert stems(read_data(voc)) == dict(train='0 1 2 3', val='5')


def test_a_yaml_may_list_image_files(folder):
    as_yolo(folder)
    replace(folder / 'data.yaml', 'images/train', '[images/train/1.png, images/train/2.png]')
    assert stems(read_data(folder)) == dict(train='1 2', val='0 1')


def with_rows(root, *rows):
    as_yolo(root)
    for file in root.glob('labels/*/*'):
        file.write_text('\n'.join(rows))
    return root


@pytest.mark.parametrize(
    'more',
    [
        '.8721 .4893',  # cos and sin
        '.93',
        '37',  # an angle, or a track
        '.93 4',
        '.45 .4 .55 .6',  # keypoints
        '.45 .4 2 .55 .6 1',
        '.45 .4 .55 .4 .5 .5 .45 .6 .55 .6',
        '.45 .4 2 0 0 0 .5 .5 2',
    ],
)
def test_further_columns_in_yolo_are_the_users_choice(more, folder):
    with_rows(folder, f'1 .5 .5 .25 .5 {more}')
    with pytest.raises(UsageError, match=r'0\.txt has a row of \d+ numbers.*--yolo-columns box'):
        read_data(folder)
    data = read_data(folder, flags=LabelFlags(yolo_columns='box'))
    assert data.task == 'boxes' and data.images[0].instances[0].box == (24, 12, 16, 24)
    assert counted(data) == {'rows have columns after their box, which are not used': 10}


@pytest.mark.parametrize(
    'rows, columns',
    [
        (['0 .5 .3 .7 .5 .5 .7 .3 .5'], None),  # a rotated box's corners
        (['0 .5 .3 .6 .4 .6 .6 .4 .6 .4 .4'], None),
        (['0 .4 .4 .6 .4 .5 .6', '0 .4 .4 .6 .4 .5 .5 .5 .6'], None),
        (['0 .4 .4 .6 .4 .5 .6'], 'polygon'),
        (['0 .5 .3 .7 .5 .5 .7 .3 .5 .93'], 'polygon'),
    ],
)
def test_polygons_in_yolo_are_read(rows, columns, folder):
    data = read_data(with_rows(folder, *rows), flags=LabelFlags(yolo_columns=columns))
    assert data.task == 'instances'


def with_shapes(root, *shapes):
    as_labelme(root)
    listed = [dict(label=name, points=corners(*box), **more) for name, box, more in shapes]
    edit(root / 'images/train/0.json', lambda content: content.update(shapes=listed))
    return root


def test_an_outline_that_a_later_one_covers_is_learned_or_counted(folder):
    inset, twice = ('dot', (10, 10, 4, 4), {}), (40, 5, 10, 10)
    shapes = [inset, ('square', (5, 5, 20, 20), {}), ('square', twice, {}), ('bar', twice, {})]
    data = read_data(with_shapes(folder, *shapes), task='semantic')
    areas = np.bincount(label_map(data, data.images[0]).ravel())
    assert dict(zip(data.classes[1:], areas[1:])) == dict(bar=100, dot=16, square=384)
    assert counted(data) == {'objects left out: later outlines of other classes cover them': 1}


def test_a_segmenter_ignores_a_box_among_outlines(folder):
    with_shapes(
        folder, ('bar', (0, 0, 9, 9), {}), ('bar', (5, 5, 20, 20), dict(shape_type='rectangle'))
    )
    data = read_data(folder, task='semantic')
    assert np.bincount(label_map(data, data.images[0]).ravel())[[1, 255]].tolist() == [81, 384]


@pytest.mark.parametrize(
    'mark', [dict(difficult=True), dict(flags=dict(difficult=True, red=True, blue=False))]
)
def test_labelmes_difficult_is_obeyed_and_other_flags_are_named(mark, folder):
    with_shapes(folder, ('bar', (0, 0, 9, 9), mark), ('bar', (20, 5, 9, 9), dict(difficult=False)))
    data = read_data(folder)
    assert [one.is_crowd for one in data.images[0].instances] == [True, False]
    named = [reason for reason in counted(data) if 'the flag' in reason]
    assert named == (["shapes have the flag 'red', which has no effect"] if 'flags' in mark else [])


@pytest.mark.parametrize('name', [None, True, ['a']])
def test_a_class_without_a_name_is_refused(name, folder):
    edit(folder / 'train.json', lambda content: content['categories'][0].update(name=name))
    with pytest.raises(UsageError, match=f'train.json.*the name {re.escape(json.dumps(name))}'):
        read_data(folder)

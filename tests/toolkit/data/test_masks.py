"""Label maps reach mmseg with the right classes, however they were saved."""

import shutil

import numpy as np
import pytest
from PIL import Image

from swin_backbone.errors import UsageError
from swin_backbone.toolkit.data.masks import sample_label_maps
from swin_backbone.toolkit.data.reading import read_data

from ...folders import CLASSES
from ...helpers import messages
from .samples import (
    SEGMENTER,
    SEGMENTS,
    as_labelme,
    convert,
    dataset_of,
    move,
    paint,
    pointed,
)


@pytest.fixture
def labels(folder):
    return np.array(Image.open(folder / 'labels/val/0.png'))


def maps_of(cfg, split='val'):
    return [sample['gt_seg_map'] for sample in dataset_of(cfg, split, steps=2)]


def save_masks(root, pixels, name='{}.png', mode=None):
    for file in list(root.glob('labels/*/*')):
        file.unlink()
        picture = Image.fromarray(pixels)
        (picture.convert(mode) if mode else picture).save(file.parent / name.format(file.stem))


def as_kaggle(root):
    for split in ('train', 'val'):
        move(root, f'images/{split}', f'{split}_images')
        move(root, f'labels/{split}', f'{split}_masks')


def as_camvid(root):
    for split in ('train', 'val'):
        move(root, f'images/{split}', split)
        move(root, f'labels/{split}', f'{split}annot')


def beside_the_images(root):
    for file in list(root.glob('labels/*/*')):
        file.rename(root / 'images' / file.parent.name / f'{file.stem}_mask.png')


@pytest.mark.parametrize(
    'change, is_copied',
    [
        (lambda r: convert(r / 'labels/val/1.png', 'P'), False),
        (lambda r: (r / 'images/val/._0.png').write_bytes(b'\0'), False),
        (as_kaggle, False),
        (as_camvid, False),
        (beside_the_images, True),
        (lambda r: convert(r / 'labels/val/1.png', 'RGB'), True),
        (lambda r: move(r, 'images/val/1.png', 'images/val/1.JPG'), True),
        (lambda r: shutil.rmtree(r / 'labels'), True),  # painted from COCO's polygons
        (as_labelme, True),
    ],
)
def test_a_layout_reads_as_the_clean_one(change, is_copied, folder, labels, work):
    change(folder)
    np.testing.assert_equal(maps_of(pointed(SEGMENTER, folder, SEGMENTS, work)), [labels] * 2)
    assert (work / 'annotations/val').exists() == is_copied


@pytest.mark.parametrize(
    'white, name, mode',
    [
        (np.uint8(255), '{}.png', None),
        (np.uint8(255), '{}_mask.png', 'RGB'),
        (np.uint8(255), '{}.png', '1'),
        (np.uint8(255), '{}.jpg', None),
        (np.uint8(255), '{}.tif', 'RGBA'),
        (np.uint16(65535), '{}.png', None),
    ],
)
def test_black_and_white_masks_have_two_classes(white, name, mode, folder, labels, work):
    save_masks(folder, (labels > 0) * white, name, mode)
    cfg = pointed(SEGMENTER, folder, None, work)
    np.testing.assert_equal(maps_of(cfg), [labels > 0] * 2)
    np.testing.assert_equal(
        list(sample_label_maps(read_data(folder, task='semantic'), 1)), [labels > 0]
    )


def test_255_beside_class_numbers_is_ignored_and_said_to_be(folder, labels, work, log):
    paint(folder / 'labels/val/1.png', lambda labels: (labels > 0) * 255)
    cfg = pointed(SEGMENTER, folder, SEGMENTS, work)
    np.testing.assert_equal(maps_of(cfg), [labels, (labels > 0) * 255])
    assert '1  masks have only 0 and 255' in messages(log)


def test_classes_are_named_by_a_file_or_else_numbered(folder):
    assert list(read_data(folder, task='semantic').classes) == ['background', 'class_1', 'class_2']
    for heading in ('Pixel Value, Class\n', ''):
        (folder / '_classes.csv').write_text(heading + '0, none\n2, "b, c"\n1, a,')
        assert list(read_data(folder, task='semantic').classes) == ['none', 'a', 'b, c']
    (folder / 'classes.txt').write_text('sky\r\n海\r\nland\r\n', 'utf-8-sig')
    assert list(read_data(folder, task='semantic').classes) == ['sky', '海', 'land']
    assert list(read_data(folder).other_tasks) == ['boxes', 'semantic']


def test_a_data_sets_own_reduce_zero_label_holds(folder, labels, work):
    options = {f'{s}_dataloader.dataset.reduce_zero_label': True for s in ('train', 'val', 'test')}
    cfg = pointed(SEGMENTER, folder, CLASSES, work, options)
    np.testing.assert_equal(maps_of(cfg), [labels - np.uint8(1)] * 2)
    assert cfg.model.decode_head.num_classes == 2


def test_one_output_gives_way_to_one_for_each_of_three_classes(folder, work):
    cfg = pointed(SEGMENTER, folder, SEGMENTS, work, {'model.decode_head.out_channels': 1})
    assert cfg.model.decode_head.out_channels == 3


def test_scoring_matches_classes_by_name(folder, labels, work):
    trained = ['background', *CLASSES[::-1]]
    cfg = pointed(SEGMENTER, folder, SEGMENTS, work, training=False, trained_classes=trained)
    np.testing.assert_equal(maps_of(cfg, 'test'), [np.array([0, 2, 1])[labels]] * 2)
    assert cfg.test_dataloader.dataset.metainfo.classes == trained


def in_colours(root):
    paint(root / 'labels/val/1.png', lambda labels: np.eye(3)[labels] * 128)


@pytest.mark.parametrize(
    'classes, fault, message',
    [
        (CLASSES, lambda _: None, 'has the values 2, but the 2 classes'),
        (['square'], lambda _: None, 'background is a class too'),
        (SEGMENTS, lambda r: (r / 'labels/val/1.png').unlink(), r'1\.png has no mask'),
        (SEGMENTS, in_colours, 'by colour.*labelmap.txt'),
        (SEGMENTS, lambda r: paint(r / 'labels/val/1.png', lambda x: x[1:]), 'in size'),
        (SEGMENTS, lambda r: save_masks(r, np.eye(48, 64, dtype='u1') * 255), 'make two classes'),
        (SEGMENTS, lambda r: save_masks(r, np.eye(48, 64, dtype='u2') * 257), 'the value 257'),
        (SEGMENTS, lambda r: save_masks(r, np.zeros((48, 64), 'u1')), 'nothing to learn'),
        (SEGMENTS, lambda r: save_masks(r, np.tri(48, 64, dtype='u1'), '{}.jpg'), 'is a JPEG'),
        (None, lambda r: paint(r / 'labels/val/1.png', lambda x: x * 38), '0, 1, 2, 38, 76'),
    ],
)
def test_a_fault_is_named(classes, fault, message, folder):
    fault(folder)
    with pytest.raises(UsageError, match=message):
        read_data(folder, classes, 'semantic')


COLOURS = np.array([[0, 0, 0], [250, 50, 83], [42, 125, 209]], np.uint8)


def with_palettes(root, labels):
    """Each file numbers the same colours in its own way."""
    for number, file in enumerate(sorted(root.glob('labels/*/*'))):
        picture = Image.fromarray((labels + number) % 3)
        picture.putpalette(np.roll(COLOURS, number, 0).tobytes())
        picture.save(file)


@pytest.mark.parametrize('save', [with_palettes, lambda r, x: save_masks(r, COLOURS[x])])
def test_a_colour_is_one_class_everywhere(save, folder, labels, work, tmp_path):
    save(folder, labels)
    for _ in range(2):
        data = read_data(folder, task='semantic', cache=tmp_path / 'cache')
        assert list(data.classes) == ['#000000', '#2a7dd1', '#fa3253']
        np.testing.assert_equal(list(sample_label_maps(data, 8)), [np.array([0, 2, 1])[labels]] * 8)
    with pytest.raises(UsageError, match='by colour.*labelmap.txt'):
        read_data(folder, SEGMENTS, 'semantic')

    lines = (f'{name}:{r},{g},{b}::\n' for name, (r, g, b) in zip(SEGMENTS, COLOURS))
    (folder / 'labelmap.txt').write_text('# label:color_rgb:parts:actions\n' + ''.join(lines))
    assert list(read_data(folder, task='semantic').classes) == SEGMENTS
    cfg = pointed(SEGMENTER, folder, SEGMENTS[::-1], work)
    np.testing.assert_equal(maps_of(cfg), [2 - labels] * 2)

"""What the numbers in a mask mean: as its file declares, or as the user chooses."""

from contextlib import nullcontext

import cv2
import numpy as np
import pytest
import tifffile
from PIL import Image

from swin_backbone.errors import UsageError
from swin_backbone.toolkit.data.masks import label_map
from swin_backbone.toolkit.data.reading import read_data
from swin_backbone.toolkit.request import LabelFlags

from ...folders import draw
from ..recipes.configs import fitted_to
from .samples import SEGMENTER, dataset_of, pointed


@pytest.fixture
def labels(tmp_path):
    return draw(tmp_path / 'sample.png', 0)


@pytest.fixture
def masks(tmp_path):
    """Writes five images, and for each `pixels` or `pixels(number)` as its mask."""

    def write(pixels, suffix='png', **options):
        root = tmp_path / 'data'
        (root / 'masks').mkdir(parents=True)
        for number in range(5):
            draw(root / f'images/{number}.png', number)
            file, mask = root / f'masks/{number}.{suffix}', pixels
            if callable(pixels):
                mask = pixels(number)
            if suffix == 'tif':
                tifffile.imwrite(file, mask, **options)
            else:
                Image.fromarray(mask).save(file, **options)
        return root

    return write


def assert_reads_as(right, root, classes=None, **arguments):
    """Reads twice, the second time from the cache."""
    for _ in range(2):
        data = read_data(root, classes, cache=root.parent / 'cache', **arguments)
        np.testing.assert_equal([label_map(data, image) for image in data.images], [right] * 5)
    return list(data.classes)


def no_data(value):
    return dict(extratags=[(42113, 's', 0, str(value), True)])


@pytest.mark.parametrize('dtype', ['bool', 'u1', 'i1', 'u2', 'i4', 'i8', 'u8', 'f4', 'f8'])
@pytest.mark.parametrize('photometric', ['minisblack', 'miniswhite'])
def test_a_tiff_gives_its_stored_numbers(dtype, photometric, masks, labels):
    stored = labels.astype(dtype)
    assert_reads_as(stored, masks(stored, 'tif', photometric=photometric))


@pytest.mark.parametrize('kind', ['bool', 'no data'])
def test_mmseg_gets_those_numbers_too(kind, masks, labels, work):
    if kind == 'bool':
        root, right = masks(labels > 0, 'tif'), labels > 0
    else:
        root, right = masks(labels, 'tif', **no_data(2)), np.array([0, 1, 255])[labels]
    cfg = pointed(SEGMENTER, root, ['background', 'thing'], work)
    np.testing.assert_equal(dataset_of(cfg, steps=2)[0]['gt_seg_map'], right)


@pytest.mark.parametrize(
    'values, dtype, declared, right',
    [
        ([0, 1, 2], 'u1', 2, [0, 1, 255]),
        ([0, 1, 2], 'u1', 1, [0, 255, 1]),
        ([0, 1, 2], 'u1', 0, [255, 0, 1]),
        ([0, 1, -1], 'i2', -1, [0, 1, 255]),
        ([0, 255, -9999], 'f4', -9999, [0, 1, 255]),
        ([0, 1, 65535], 'u2', 65535, [0, 1, 255]),
        ([0, 1, np.nan], 'f4', 'nan', [0, 1, 255]),
        ([0, 1, np.finfo('f4').min], 'f4', -3.4028234663852886e38, [0, 1, 255]),
    ],
)
def test_no_data_is_ignored(values, dtype, declared, right, masks, labels):
    root = masks(np.array(values, dtype)[labels], 'tif', **no_data(declared))
    assert len(assert_reads_as(np.array(right)[labels], root)) == 2


def test_no_data_that_leaves_one_class_is_named(masks, labels):
    with pytest.raises(UsageError, match='declares 0 as "no data"'):
        read_data(masks((labels > 0).astype('u1'), 'tif', **no_data(0)))


@pytest.mark.filterwarnings('ignore::DeprecationWarning')
@pytest.mark.parametrize('pages', [2, 3, 5])
def test_a_stack_is_refused(pages, masks, labels):
    with pytest.raises(UsageError, match=r'0\.tif cannot be read: it has several pages'):
        read_data(masks(np.stack([labels + page for page in range(pages)]), 'tif'))


@pytest.mark.parametrize('suffix', ['png', 'gif'])
def test_an_animation_is_refused(suffix, masks, labels):
    more = dict(save_all=True, append_images=[Image.fromarray(labels[::-1])])
    with pytest.raises(UsageError, match='several frames'):
        read_data(masks(labels, suffix, **more))


def test_a_band_for_each_class_is_refused(masks, labels):
    options = dict(photometric='minisblack', planarconfig='contig')
    with pytest.raises(UsageError, match='it has 3 bands'):
        read_data(masks(np.eye(3, dtype='u1')[labels], 'tif', **options))


def test_a_geotiffs_overviews_are_no_pages(masks, labels):
    root = masks(labels, 'tif', metadata=None)
    for file in root.glob('masks/*'):
        tifffile.imwrite(file, labels[::2, ::2], append=True, subfiletype=1, metadata=None)
    assert_reads_as(labels, root)


@pytest.mark.parametrize(
    'back, colour',
    [(0, 255), (0, 200), (0, (255, 0, 0)), (0, (250, 130, 40)), (255, (255, 0, 0))],
)
def test_soft_edges_make_two_classes(back, colour, masks):
    disc = cv2.circle(np.zeros((48, 64), 'f4'), (30, 22), 13, 1, -1)
    soft = cv2.GaussianBlur(disc, (0, 0), 1.5)

    def mask(number):
        cover = disc if number == 0 else soft  # one has no soft edge
        pixels = (back + cover[..., None] * np.subtract(colour, back)).round().astype('u1')
        return pixels.squeeze()

    data = read_data(masks(mask))
    assert len(data.classes) == 2
    for image in data.images:
        labels = label_map(data, image)
        assert ((labels != labels[0, 0]) != disc).sum() < 20 and set(labels.flat) == {0, 1}


def test_soft_edges_between_several_colours_are_refused(masks, labels):
    colours = np.array([[0, 0, 0], [255, 0, 0], [0, 255, 0]], 'u1')
    root = masks(cv2.blur(colours[labels], (2, 2)))
    with pytest.raises(UsageError, match='soft edges.*--mask-values foreground'):
        read_data(root)
    assert len(read_data(root, flags=LabelFlags(mask_values='foreground')).classes) == 2


def test_a_mask_in_the_alpha_band_is_read(masks, labels):
    white = np.full((*labels.shape, 3), 255)
    assert_reads_as(labels > 0, masks(np.dstack([white, (labels > 0) * 255]).astype('u1')))


def test_greys_are_classes_in_their_order(masks, labels):
    root = masks(np.array([0, 128, 255], 'u1')[labels])
    made_up = assert_reads_as(labels, root)
    assert made_up == ['background', 'class_128', 'class_255']
    assert assert_reads_as(labels, root, ['a', 'b', 'c']) == ['a', 'b', 'c']
    with pytest.raises(UsageError, match='0, 128, 255, but the classes are b, c'):
        read_data(root, ['b', 'c'])

    (root / '_classes.csv').write_text('0,none\n128,disc\n255,cup')
    assert assert_reads_as(labels, root) == ['none', 'disc', 'cup']
    (root / '_classes.csv').unlink()
    (root / 'labelmap.txt').write_text('none:0,0,0\ncup:255,255,255\ndisc:128,128,128')
    assert assert_reads_as(np.array([0, 2, 1])[labels], root) == ['none', 'cup', 'disc']


def test_a_run_knows_its_greys_where_one_is_missing(masks, labels):
    root = masks(np.array([0, 0, 255], 'u1')[labels])
    trained = ['background', 'class_128', 'class_255']
    assert_reads_as(np.array([0, 0, 2])[labels], root, config_classes=trained, for_test=True)


def test_255_far_above_other_greys_is_the_users_choice(masks, labels):
    root = masks(np.array([0, 38, 255], 'u1')[labels])
    with pytest.raises(UsageError, match='255 may be a class or mean "ignore".*--classes'):
        read_data(root)
    assert_reads_as(labels, root, ['a', 'b', 'c'])
    assert_reads_as(np.array([0, 1, 255])[labels], root, ['a', 'b'])


def test_1_in_some_masks_and_255_in_others_is_the_users_choice(masks, labels):
    root = masks(lambda number: (labels > 0) * np.uint8(255 if number % 2 else 1))
    with pytest.raises(UsageError, match='--mask-values foreground.*--mask-values classes'):
        read_data(root)
    assert_reads_as(labels > 0, root, flags=LabelFlags(mask_values='foreground'))
    data = read_data(root, flags=LabelFlags(mask_values='classes'))
    assert {255, 1} <= {label_map(data, image).max() for image in data.images}


def numbered(count, first=1, dtype='u1'):
    mask = np.zeros((48, 64), dtype)
    for number in range(count):
        mask[5:25, 10 * number + 2 : 10 * number + 8] = first + number
    return mask


@pytest.mark.parametrize('first, dtype', [(1, 'u1'), (30, 'u1'), (254, 'u2')])
def test_numbered_objects_are_the_users_choice(first, dtype, masks):
    root = masks(lambda number: numbered(number + 1, first, dtype))
    with pytest.raises(UsageError, match='--mask-values objects'):
        read_data(root)
    objects = LabelFlags(mask_values='objects')
    data = read_data(root, ['person'], flags=objects)
    assert (data.task, data.classes) == ('instances', ('person',))
    for image in data.images:
        right = [(10 * n + 2, 5, 6, 20) for n in range(int(image.path.stem) + 1)]
        assert [instance.box for instance in image.instances] == right
    data = read_data(root, task='semantic', flags=objects)
    assert data.classes == ('background', 'object')


def test_numbers_that_are_said_to_be_classes_are_classes(masks):
    root = masks(lambda number: numbered(min(number + 1, 3)))
    assert len(read_data(root, flags=LabelFlags(mask_values='classes')).classes) == 4
    assert len(read_data(root, list('abcd')).classes) == 4


@pytest.mark.parametrize('second, is_doubtful', [(250, True), (120, False)])
def test_one_or_two_regions_are_classes_if_they_look_different(second, is_doubtful, masks):
    root = masks(lambda number: numbered(1 + number % 2))
    for file in root.glob('images/*'):
        labels = np.array(Image.open(root / 'masks' / file.name))[..., None]
        Image.fromarray(
            np.choose(labels, [np.array(Image.open(file)), 250, second]).astype('u1')
        ).save(file)
    with pytest.raises(UsageError, match='objects') if is_doubtful else nullcontext():
        assert len(read_data(root).classes) == 3


def test_mmdet_gets_numbered_objects_as_masks(masks, tmp_path):
    cfg, _ = fitted_to(masks(numbered(3)), tmp_path, mask_values='objects')
    assert dataset_of(cfg, 'train', steps=2)[0]['gt_masks'].areas.tolist() == [120] * 3

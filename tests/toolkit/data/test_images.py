"""Decoding image files, and the cache of what the scan found in them."""

import gzip
import os
import struct
import zlib

import cv2
import numpy as np
import pytest
import tifffile
from PIL import Image, ImageOps

from swin_backbone.errors import UsageError
from swin_backbone.toolkit.data.images import read_image
from swin_backbone.toolkit.data.reading import read_data
from swin_backbone.toolkit.data.scanning import with_samples

from ...folders import CLASSES
from .samples import (
    DETECTOR,
    SEGMENTER,
    SEGMENTS,
    dataset_of,
    deepen,
    edit,
    noise,
    pointed,
)


@pytest.mark.parametrize(
    'pixels, options',
    [
        (noise(1, 'u2', 4095), {}),
        (noise(3, 'u2', 4095), dict(photometric='rgb', compression='lzw')),
        (noise(3, 'u1', 255), dict(photometric='rgb')),
        (noise(4, 'u1', 255), dict(photometric='rgb')),
        (noise(2, 'i2', -900), dict(planarconfig='contig', byteorder='>')),
        (noise(6, 'f4', 1), {}),
        (noise(6, 'u2', 9000), dict(planarconfig='separate', tile=(16, 16), compression='zlib')),
        (noise(5, 'u2', 9000), dict(imagej=True, metadata=dict(axes='CYX'))),
    ],
)
def test_a_tiff_keeps_its_bands_and_values(pixels, options, tmp_path):
    is_planar = options.get('planarconfig') == 'separate' or 'imagej' in options
    saved = np.moveaxis(pixels, 2, 0) if is_planar else pixels.squeeze()
    tifffile.imwrite(tmp_path / 'a.tif', saved, **options)
    right = {1: pixels.repeat(3, 2), 3: pixels[..., ::-1]}.get(pixels.shape[2], pixels)
    np.testing.assert_array_equal(
        read_image(tmp_path / 'a.tif', right.shape[2]), right, strict=True
    )


@pytest.mark.parametrize('orientation', range(1, 9))
@pytest.mark.parametrize(
    'name, depth', [('a.png', 'u1'), ('a.png', 'u2'), ('a.tif', 'u1'), ('a.tif', 'u2')]
)
def test_an_image_is_turned_by_its_exif_tag(name, depth, orientation, tmp_path):
    picture = Image.fromarray(noise(1, depth, 250)[..., 0])
    picture.getexif()[0x0112] = orientation
    picture.save(tmp_path / name, exif=picture.getexif())
    np.testing.assert_equal(
        read_image(tmp_path / name)[..., 0], np.array(ImageOps.exif_transpose(picture))
    )


def test_the_check_sees_a_turned_image_as_the_loader_does(folder, work):
    file, exif = folder / 'images/val/0.png', Image.Exif()
    upright, exif[0x0112] = cv2.imread(str(file)), 6
    Image.open(file).transpose(Image.ROTATE_90).save(file, exif=exif)
    cfg = pointed(DETECTOR, folder, CLASSES, work)
    np.testing.assert_equal(dataset_of(cfg, steps=1)[0]['img'], upright)
    edit(folder / 'val.json', lambda content: content['images'][0].update(width=48, height=64))
    with pytest.raises(UsageError, match='Check its EXIF rotation'):
        read_data(folder)


def test_every_damaged_image_is_named_at_once(voc):
    for name in ('1.jpg', '5.jpg'):
        file = voc / 'JPEGImages' / name
        file.write_bytes(file.read_bytes()[:-300])
    with pytest.raises(UsageError, match=r'(?s)2 files cannot.*1\.jpg.*cut short.*5\.jpg'):
        read_data(voc)


def test_an_image_beyond_the_limit_is_refused_by_its_header(folder):
    content = bytearray((folder / 'images/val/0.png').read_bytes())
    content[16:24] = struct.pack('>II', 40_000, 40_000)
    content[29:33] = struct.pack('>I', zlib.crc32(content[12:29]))
    (folder / 'huge.png').write_bytes(content)
    with pytest.raises(UsageError, match='more than 1,073,741,824 pixels'):
        read_image(folder / 'huge.png')


@pytest.mark.slow
def test_an_image_of_13500_px_square_works(folder, work):
    huge = np.zeros((13_500, 13_500), np.uint8)
    huge[:100] = 1
    for kind in ('images', 'labels'):
        cv2.imwrite(str(folder / kind / 'val/0.png'), huge)
    sample = dataset_of(pointed(SEGMENTER, folder, SEGMENTS, work), steps=2)[0]
    assert sample['img'].shape[:2] == sample['gt_seg_map'].shape == huge.shape


def findings(data):
    return [dict(vars(item), samples=item.samples.shape[1]) for item in data.images]


def test_unchanged_files_are_not_decoded_again(folder, work):
    first, file = read_data(folder, task='semantic', cache=work), folder / 'labels/val/1.png'
    for changed in (file, folder / 'images/val/0.png'):  # only decoding would notice
        before = changed.stat()
        changed.write_bytes(bytes(before.st_size))
        os.utime(changed, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert findings(read_data(folder, task='semantic', cache=work)) == findings(first)
    os.utime(file, (1, 1))
    with pytest.raises(UsageError, match=r'^the mask .*1\.png cannot be read'):
        read_data(folder, task='semantic', cache=work)


def test_a_cache_that_is_damaged_or_cannot_be_written_does_no_harm(folder, work):
    right = findings(read_data(folder, cache=work))
    [file] = work.iterdir()
    whole = file.read_bytes()
    for content in (b'', whole[:-9], whole[:99] + b'?!' + whole[101:]):
        file.write_bytes(content)
        assert findings(read_data(folder, cache=work)) == right
    assert findings(read_data(folder, cache=file / 'below a file')) == right


def test_a_users_own_loader_is_always_called(folder, work):
    for value in (1, 2):
        pixels = np.full((48, 64), value)
        data = read_data(folder, own_loader=lambda _, pixels=pixels: pixels, cache=work)
        assert data.images[0].samples.max() == value
    assert not work.exists()


def test_more_bands_than_the_limit_are_refused_in_a_small_image(tmp_path):
    tifffile.imwrite(tmp_path / 'a.tif', noise(129, 'u1', 9), planarconfig='contig')
    with pytest.raises(UsageError, match='129 bands, and the limit is 128'):
        read_image(tmp_path / 'a.tif')


def test_a_jpeg_that_ends_properly_but_lacks_data_is_told_from_a_grey_one(tmp_path):
    file, pixels = tmp_path / 'a.jpg', noise(3, 'u1', 255)
    pixels[16:] = 128
    Image.fromarray(pixels).save(file)
    assert (read_image(file)[-1] == 128).all()
    Image.fromarray(noise(3, 'u1', 255)).save(file)
    file.write_bytes(file.read_bytes()[: file.stat().st_size // 2] + b'\xff\xd9')
    with pytest.raises(UsageError, match=r'a\.jpg.*cut short'):
        read_image(file)


def test_the_cache_keeps_only_its_newest_files(folder, work):
    work.mkdir()
    for number in range(70):
        (file := work / f'scan-{number}.json.gz').touch()
        os.utime(file, (number, number))
    read_data(folder, cache=work)
    assert len(list(work.iterdir())) == 64 and not (work / 'scan-6.json.gz').exists()


@pytest.mark.parametrize('is_deep', [False, True])
def test_the_cache_holds_no_pixels_and_no_paths(is_deep, folder, work):
    if is_deep:
        deepen(folder, 'floats')
    work.mkdir()
    for name in ('1a2b.json.gz', '.partial.1a2b.json.gz'):
        (work / name).write_bytes(gzip.compress(b'pixels' * 1000))
    first = read_data(folder, cache=work)
    stored = b''.join(gzip.decompress(file.read_bytes()) for file in work.iterdir())
    assert len(stored) < 100 * len(first.images) and b'png' not in stored

    again = with_samples(read_data(folder, cache=work))
    np.testing.assert_equal(*([one.samples for one in data.images] for data in (first, again)))

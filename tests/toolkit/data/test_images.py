"""One reader for the check, training, scoring and prediction."""

import os
import shutil
import struct
import zlib

import cv2
import numpy as np
import pytest
import tifffile
from mmengine.registry import TRANSFORMS
from PIL import Image, ImageOps

from swin_backbone.errors import UsageError
from swin_backbone.toolkit.config.image_reader import ImageReader
from swin_backbone.toolkit.data.images import read_image
from swin_backbone.toolkit.data.reading import read_data

from ...folders import CLASSES, SIZE
from ...helpers import ROOT, messages
from .preparing import prepare
from .samples import (
    DEEP,
    DETECTOR,
    SEGMENTER,
    SEGMENTS,
    config_of,
    convert,
    dataset_of,
    deepen,
    edit,
    pointed,
)


def noise(bands, dtype, top):
    return (np.random.default_rng(0).random((*SIZE[::-1], bands)) * top).astype(dtype)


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


def test_marks_for_no_data_do_not_spoil_the_scaling(folder, work):
    pixels = noise(2, 'f4', 1)
    pixels[:9], pixels[9:18] = -9999, np.finfo('f4').min
    for file in folder.glob('images/*/*'):
        tifffile.imwrite(file, pixels, planarconfig='contig', extratags=[(42113, 's', 0, '-9999')])
    scaled = dataset_of(pointed(DETECTOR, folder, CLASSES, work), steps=2)[0]['img']
    assert not scaled[:18].any()
    np.testing.assert_allclose(scaled[18:], pixels[18:] * 255, atol=1.5)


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


@pytest.mark.parametrize('config, classes', [(DETECTOR, CLASSES), (SEGMENTER, SEGMENTS)])
@pytest.mark.parametrize('kind', DEEP)
def test_training_and_prediction_read_alike_and_keep_the_contrast(
    kind, config, classes, folder, work, log
):
    plain = cv2.imread(str(folder / 'images/val/0.png'))
    bands = deepen(folder, kind)
    cfg = pointed(config, folder, classes, work)
    for split in ('train', 'val', 'test'):  # image 0 is the same in each
        sample = dataset_of(cfg, split, steps=2)[0]
        predicted = ImageReader(cfg.test_dataloader.dataset.pipeline)(sample['img_path'])
        np.testing.assert_equal(sample['img'], predicted)
    assert predicted.shape[2] == bands == cfg.model.backbone.get('in_channels', 3)
    np.testing.assert_allclose(predicted[..., 1], plain[..., 1], atol=6)

    part = cfg.model.data_preprocessor
    seen = predicted[..., ::-1] if part.bgr_to_rgb else predicted
    normalised = (seen - part.mean) / part.std
    np.testing.assert_allclose([normalised.mean((0, 1)), normalised.std((0, 1)) - 1], 0, atol=0.1)
    assert 'becomes 0 to 255' in messages(log) and str(part.mean) in messages(log)


def test_plain_pictures_leave_the_pipelines_and_the_means_alone(folder, work):
    convert(folder / 'images/train/1.png', 'L')
    convert(folder / 'images/train/2.png', 'RGBA')
    cfg, before = pointed(DETECTOR, folder, CLASSES, work), config_of(DETECTOR)
    assert cfg.train_dataloader.dataset.pipeline == before.train_dataloader.dataset.pipeline
    assert cfg.model.data_preprocessor == before.model.data_preprocessor


def test_the_scaling_is_found_once_and_follows_only_new_training_data(folder, voc, work):
    deepen(folder, 'six bands')
    cfg = pointed(DETECTOR, folder, CLASSES, work)
    steps = cfg.test_dataloader.dataset.pipeline[:2]
    for file in folder.glob('images/*/*'):
        tifffile.imwrite(file, tifffile.imread(file) // 2)
    prepare(cfg, None, None, work)
    prepare(cfg, folder, None, work, training=False)
    assert cfg.test_dataloader.dataset.pipeline[:2] == steps
    with pytest.raises(UsageError, match='has 3 bands, but the model takes 6'):
        prepare(cfg, voc, None, work, training=False)
    prepare(cfg, voc, None, work)
    assert cfg.model.backbone.in_channels == len(cfg.model.data_preprocessor.mean) == 3
    assert cfg.test_dataloader.dataset.pipeline[1].high == [255] * 3


def test_a_model_of_8_bits_is_scored_on_12_as_it_predicts(folder, work, log):
    plain = cv2.imread(str(folder / 'images/val/0.png'))
    pipeline = config_of(DETECTOR).test_dataloader.dataset.pipeline
    deepen(folder, '12 bits')
    sample = dataset_of(pointed(DETECTOR, folder, CLASSES, work, training=False), 'test', 2)[0]
    np.testing.assert_equal(sample['img'], ImageReader(pipeline)(sample['img_path']))
    np.testing.assert_allclose(sample['img'], plain, atol=1.5)
    assert 'trained on 8-bit images' in messages(log)


def test_images_of_two_depths_are_refused(folder, work):
    cv2.imwrite(str(folder / 'images/val/1.png'), noise(3, 'u2', 4095))
    with pytest.raises(UsageError, match=r'0\.png has 3 bands of uint8, but .*1\.png .* uint16'):
        pointed(DETECTOR, folder, CLASSES, work)


def test_a_step_that_would_ruin_deep_images_is_left_out(folder, work, log):
    deepen(folder, '12 bits')
    cfg = pointed(ROOT / 'configs/mmseg/upernet_swin-t_160k_ade20k.py', folder, SEGMENTS, work)
    assert 'PhotoMetricDistortion is left out' in messages(log)
    assert dataset_of(cfg, 'train')[0]['inputs'].std() > 20


def test_a_step_that_cannot_take_the_bands_is_named(folder, work):
    deepen(folder, 'six bands')
    options = {'val_dataloader.dataset.pipeline.1': dict(_delete_=True, type='Pad', size=(64, 64))}
    with pytest.raises(UsageError, match='the transform Pad .* cannot fill images of 6 bands'):
        pointed(DETECTOR, folder, CLASSES, work, options)


def test_a_users_own_loader_is_respected(folder, work):
    @TRANSFORMS.register_module(force=True)
    class LoadArray:
        def __call__(self, results):
            pixels = np.load(results['img_path'])
            return dict(results, img=pixels, img_shape=SIZE[::-1], ori_shape=SIZE[::-1])

    for file in list(folder.glob('images/*/*')):
        np.save(file.with_suffix('.npy'), noise(5, 'f4', 2))
        file.unlink()
    options = {
        f'{s}_dataloader.dataset.pipeline.0.type': 'LoadArray' for s in ('train', 'val', 'test')
    }
    cfg = pointed(SEGMENTER, folder, SEGMENTS, work, options)
    np.testing.assert_equal(dataset_of(cfg, 'train', steps=2)[0]['img'], noise(5, 'f4', 2))
    assert cfg.model.backbone.in_channels == 5
    np.testing.assert_allclose(cfg.model.data_preprocessor.mean, [1] * 5, atol=0.05)


def findings(data):
    return [dict(vars(item), samples=item.samples.tolist()) for item in data.images]


def test_unchanged_files_are_not_decoded_again(folder, work):
    deepen(folder, 'floats')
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


def with_fourth_band(folder, band):
    """Saves each image as a TIFF that declares alpha. Returns the last, as BGR and as saved."""
    for number, file in enumerate(sorted(folder.glob('images/*/*'))):
        bgr = cv2.imread(str(file))
        saved = np.dstack([bgr[..., ::-1], band(number)]).astype(np.uint8)
        tifffile.imwrite(file, saved, photometric='rgb', extrasamples=['unassalpha'])
    return file, bgr, saved


def as_read(cfg, file):
    """The image for validation, and for prediction."""
    steps = cfg.val_dataloader.dataset.pipeline
    count = 1 + (steps[1].type == 'ScaleBands')
    return dataset_of(cfg, steps=count)[1]['img'], ImageReader(steps)(file)


@pytest.mark.parametrize('opaque', [0, 5], ids=['all', 'some'])
def test_transparent_edges_are_dropped_wherever_an_image_comes_in(opaque, folder, work):
    edge = np.broadcast_to(np.arange(SIZE[0]) > 9, SIZE[::-1])
    file, bgr, _ = with_fourth_band(folder, lambda number: 255 * (edge | (number < opaque)))
    cfg = pointed(DETECTOR, folder, CLASSES, work)
    prepare(cfg, folder, None, work / 'scored', training=False)
    assert cfg.model.backbone.get('in_channels', 3) == 3
    assert all(np.array_equal(pixels, bgr) for pixels in as_read(cfg, file))


def test_infrared_that_is_declared_as_alpha_stays_and_its_model_always_gets_it(folder, work):
    original = shutil.copytree(folder, work / 'original')
    with_fourth_band(folder, lambda number: noise(1, 'u1', 200) if number else noise(1, 'u1', 0))
    cfg = pointed(DETECTOR, folder, CLASSES, work)
    assert cfg.model.backbone.in_channels == 4
    file, _, saved = with_fourth_band(original, lambda _: noise(1, 'u1', 2) * 255)
    prepare(cfg, original, None, work / 'scored', training=False)
    cfg.val_dataloader = cfg.test_dataloader
    assert all(np.array_equal(pixels, saved) for pixels in as_read(cfg, file))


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
        (file := work / f'{number}.json.gz').touch()
        os.utime(file, (number, number))
    read_data(folder, cache=work)
    assert len(list(work.iterdir())) == 64 and not (work / '6.json.gz').exists()

"""Fitting a config to images of any depth and number of bands."""

import shutil

import cv2
import numpy as np
import pytest
import tifffile
from mmengine.registry import TRANSFORMS

from swin_backbone.errors import UsageError
from swin_backbone.toolkit.config.image_reader import ImageReader

from ...folders import CLASSES, SIZE
from ...helpers import ROOT, messages
from ..data.preparing import prepare
from ..data.samples import (
    DEEP,
    DETECTOR,
    SEGMENTER,
    SEGMENTS,
    config_of,
    convert,
    dataset_of,
    deepen,
    noise,
    pointed,
)


def test_marks_for_no_data_do_not_spoil_the_scaling(folder, work):
    pixels = noise(2, 'f4', 1)
    pixels[:9], pixels[9:18] = -9999, np.finfo('f4').min
    for file in folder.glob('images/*/*'):
        tifffile.imwrite(file, pixels, planarconfig='contig', extratags=[(42113, 's', 0, '-9999')])
    scaled = dataset_of(pointed(DETECTOR, folder, CLASSES, work), steps=2)[0]['img']
    assert not scaled[:18].any()
    np.testing.assert_allclose(scaled[18:], pixels[18:] * 255, atol=1.5)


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


def test_a_transform_that_would_ruin_deep_images_is_left_out(folder, work, log):
    deepen(folder, '12 bits')
    cfg = pointed(ROOT / 'configs/mmseg/upernet_swin-t_160k_ade20k.py', folder, SEGMENTS, work)
    assert 'PhotoMetricDistortion is left out' in messages(log)
    assert dataset_of(cfg, 'train')[0]['inputs'].std() > 20


def test_a_transform_that_cannot_take_the_bands_is_named(folder, work):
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

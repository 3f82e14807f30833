"""Images of green discs and blue bars, and tiny models that have really learnt to find them."""

import functools
import json

import cv2
import numpy as np
import pytest
import torch
from PIL import Image
from torchvision.ops import box_iou

from swin_backbone import checkpoint
from swin_backbone.toolkit.runs.opening import open_trained

from ...helpers import ROOT, command

CLASSES = ['disc', 'bar']
SIZE = (64, 48)
BACKBONE = dict(
    type='swin_backbone.SwinBackbone',
    embed_dims=16,
    depths=(2, 1),
    num_heads=(1, 2),
    strides=(4, 2),
    patch_size=4,
    window_size=4,
    out_indices=(0, 1),
)


def scene(seed, size=SIZE):
    """RGB pixels, and each object's number (from 1) at each pixel, and each object's label."""
    random = np.random.default_rng(seed)
    pixels = random.integers(0, 60, (*size[::-1], 3), dtype=np.uint8)
    numbers, labels = np.zeros(size[::-1], np.int32), []
    for _ in range(size[0] * size[1] // 300):
        x, y = (int(random.integers(9, side - 9)) for side in size)
        if numbers[max(y - 11, 0) : y + 12, max(x - 11, 0) : x + 12].any():
            continue
        labels.append(int(random.integers(2)))
        if labels[-1]:
            numbers[y - 5 : y + 5, x - 8 : x + 8] = len(labels)
        else:
            cv2.circle(numbers, (x, y), 7, len(labels), -1)
        pixels[numbers == len(labels), 1 + labels[-1]] = 240
    return pixels, numbers, np.array(labels)


def boxes_of(numbers):
    """(N, 4): x1, y1, x2, y2."""
    sides = [cv2.boundingRect((numbers == i + 1).view(np.uint8)) for i in range(numbers.max())]
    return np.array([(x, y, x + w, y + h) for x, y, w, h in sides], np.float32)


def iou(a, b):
    return box_iou(torch.tensor(a), torch.tensor(b)).numpy()


def label_map(numbers, labels):
    return np.array([0, *labels + 1], np.uint8)[numbers]


def write_data(root, save=lambda pixels, stem: Image.fromarray(pixels).save(f'{stem}.png')):
    """COCO instances, and label maps for the same images."""
    from pycocotools.mask import encode

    for split, seeds in dict(train=range(24), val=range(100, 104)).items():
        images, annotations = [], []
        for kind in ('images', 'labels'):
            (root / kind / split).mkdir(parents=True)
        for seed in seeds:
            pixels, numbers, labels = scene(seed)
            save(pixels, root / f'images/{split}/{seed}')
            Image.fromarray(label_map(numbers, labels)).save(root / f'labels/{split}/{seed}.png')
            name = next((root / 'images' / split).glob(f'{seed}.*')).name
            images.append(dict(id=seed, file_name=name, width=SIZE[0], height=SIZE[1]))
            for i, (x1, y1, x2, y2) in enumerate(boxes_of(numbers).tolist()):
                mask = encode(np.asfortranarray(numbers == i + 1))
                annotations.append(
                    dict(
                        id=len(annotations) + 1,
                        image_id=seed,
                        category_id=10 + int(labels[i]),
                        bbox=[x1, y1, x2 - x1, y2 - y1],
                        area=int((numbers == i + 1).sum()),
                        segmentation=dict(mask, counts=mask['counts'].decode()),
                        iscrowd=0,
                    )
                )
        categories = [dict(id=i, name=name) for i, name in enumerate(CLASSES, 10)]
        content = dict(images=images, annotations=annotations, categories=categories)
        (root / f'{split}.json').write_text(json.dumps(content))
    return root


def detector():
    pooling = dict(out_channels=16, featmap_strides=[4, 8], finest_scale=10)
    return 'mask-rcnn_nuclei', dict(
        backbone=BACKBONE,
        neck=dict(in_channels=[16, 32], out_channels=16, num_outs=2),
        rpn_head=dict(in_channels=16, feat_channels=16, anchor_generator=dict(strides=[4, 8])),
        roi_head=dict(
            bbox_roi_extractor=pooling,
            bbox_head=dict(in_channels=16, fc_out_channels=64),
            mask_roi_extractor=pooling,
            mask_head=dict(in_channels=16, conv_out_channels=16, num_convs=1),
        ),
        train_cfg=dict(
            rpn_proposal=dict(nms_pre=50, max_per_img=30), rcnn=dict(sampler=dict(num=24))
        ),
        test_cfg=dict(
            rpn=dict(nms_pre=100, max_per_img=50),
            rcnn=dict(max_per_img=20, nms=dict(iou_threshold=0.2)),
        ),
    )


def segmenter():
    return 'upernet_nuclei', dict(
        data_preprocessor=dict(size=SIZE[::-1]),
        backbone=BACKBONE,
        decode_head=dict(
            in_channels=[16, 32],
            in_index=[0, 1],
            channels=24,
            # Else the first steps tie every feature to the background, and a short run stays there.
            loss_decode=dict(class_weight=[0.15, 1, 1]),
            norm_cfg=dict(_delete_=True, type='SyncBN'),
        ),
        test_cfg=dict(mode='whole'),
    )


def train(kind, data, work, steps):
    base, model = kind()
    config = work.with_suffix('.py')
    config.write_text(f"""
_base_ = {str(ROOT / 'configs/demo' / f'{base}.py')!r}
model = {model}
train_dataloader = dict(batch_size=2)
train_cfg = dict(max_iters={steps}, val_interval={steps})
optim_wrapper = dict(optimizer=dict(lr=5e-3))
param_scheduler = [dict(type='CosineAnnealingLR', by_epoch=False)]
""")
    classes = ['background'] * (kind is segmenter) + CLASSES
    command('train', config, '--data', data, '--work-dir', work, '--classes', *classes)
    return work


def save_six_deep_bands(pixels, stem):
    """Twelve bits in sixteen. Only the last two bands show the objects."""
    import tifffile

    bands = pixels[..., [0, 0, 0, 0, 1, 2]].astype(np.uint16) * 16
    tifffile.imwrite(f'{stem}.tif', bands, photometric='minisblack', planarconfig='contig')


class Runs:
    """Each is trained when it is first asked for. Tests leave them as they are."""

    def __init__(self, root):
        self.root, self.data = root, write_data(root / 'data')
        self.images = self.data / 'images/val'

    @functools.cached_property
    def detector(self):
        return train(detector, self.data, self.root / 'detector', 200)

    @functools.cached_property
    def segmenter(self):
        return train(segmenter, self.data, self.root / 'segmenter', 80)

    @functools.cached_property
    def six_bands(self):
        data = write_data(self.root / 'deep', save_six_deep_bands)
        return train(segmenter, data, self.root / 'six_bands', 80)


@functools.cache
def _runs(root):
    return Runs(root / 'scenes')


@pytest.fixture
def runs(tmp_path_factory):
    """Cached by hand, since pytest would make a session's fixture again for each importer."""
    return _runs(tmp_path_factory.getbasetemp())


def snapshot(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob('*')}


def with_one_logit(run):
    """The segmenter's weights with `out_channels=1`, for objects against the background."""
    content = checkpoint.load(open_trained(run)[1])
    content['meta']['dataset_meta']['classes'] = ['background', 'thing']
    for name in ('weight', 'bias'):
        three = content['state_dict'][key := f'decode_head.conv_seg.{name}']
        content['state_dict'][key] = (three[1:].mean(0) - three[0])[None]
    options = ['model.decode_head.out_channels=1', 'model.decode_head.num_classes=2']
    return content, ['--cfg-options', *options, 'model.decode_head.threshold=0.3']


def worst_recall(found, right):
    """Of any class's pixels. The share of all pixels would be high for a blank map too."""
    return min((found[right == label] == label).mean() for label in np.unique(right))

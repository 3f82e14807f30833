"""The checks of data sets that a config defines itself."""

import pytest

from swin_backbone.errors import UsageError
from swin_backbone.toolkit.runs.opening import load_config

from ...folders import CLASSES
from ...helpers import messages
from ..data.preparing import prepare
from ..data.samples import (
    annotate,
    annotate_first,
    dataset_of,
    deepen,
    edit,
    paint,
)


@pytest.fixture
def checked(config, work):
    """Checks a config that defines its own data sets."""

    def check(task='detector', options=None):
        cfg = load_config(str(config(task)), options)
        prepare(cfg, None, None, work)
        return cfg

    return check


@pytest.mark.parametrize(
    'task, option, value, message',
    [
        ('detector', 'train_dataloader.dataset.metainfo.classes', CLASSES[::-1], 'in its order'),
        ('detector', 'train_dataloader.dataset.data_prefix.img', 'elsewhere', 'does not exist'),
        ('segmenter', 'model.decode_head.num_classes', 2, 'num_classes=2, but the data set has 3'),
        ('segmenter', 'train_dataloader.dataset.img_suffix', '.jpg', 'is empty'),
    ],
)
def test_a_hand_written_setting_is_checked(task, option, value, message, checked):
    with pytest.raises(UsageError, match=message):
        checked(task, {option: value})


@pytest.mark.parametrize(
    'task, fault, message',
    [
        ('detector', lambda r: annotate(r / 'train.json', iscrowd=1), 'only iscrowd ones'),
        ('detector', lambda r: annotate(r / 'val.json', segmentation=[[1, 1, 9, 9]]), 'three'),
        ('detector', lambda r: annotate(r / 'train.json', segmentation=[[0.1] * 6]), 'in pixels'),
        ('segmenter', lambda r: paint(r / 'labels/val/1.png', lambda x: x * 2), 'the values 4'),
    ],
)
def test_hand_written_labels_are_checked(task, fault, message, folder, checked):
    fault(folder)
    with pytest.raises(UsageError, match=message):
        checked(task)


def test_hand_written_data_is_counted_and_scaled_unless_the_check_is_off(folder, checked, log):
    annotate_first(folder / 'train.json', area=-1)
    edit(folder / 'train.json', lambda c: c.update(annotations=c['annotations'][:4]))
    deepen(folder, '12 bits')
    cfg = checked(options={'train_dataloader.dataset.filter_cfg': dict(filter_empty_gt=True)})
    assert '1  objects left out by CocoDataset' in messages(log)
    assert '6  images left out by filter_cfg' in messages(log)
    assert dataset_of(cfg, 'test', steps=2)[0]['img'].max() > 250
    (folder / 'images/train/0.png').write_bytes(b'')
    assert 'image_sizes' not in checked(options=dict(check_data=False))

"""The keys that a run stores, which every later release must read."""

import json

import pytest
from mmengine.config import Config

from swin_backbone import checkpoint
from swin_backbone.toolkit.data.object_sizes import ObjectSize
from swin_backbone.toolkit.runs.directory import RunDirectory
from swin_backbone.toolkit.runs.record import CheckpointRecord, DataRecord, ImageSizes, RunIndex

from .tiny import NAMES


def test_a_runs_files_have_the_keys_of_format_version_3(original):
    index = dict(config='tiny config.py', annotations='annotations', work_dir=str(original))
    assert json.loads((original / 'swin-run.json').read_text()) == index
    assert RunDirectory(original).index == RunIndex(**index)

    meta = checkpoint.load(original / 'best.pth')['meta']
    assert list(meta['validation']) == ['step', 'scores', 'tables', 'score_thr', 'name', 'value']
    assert meta['fits_images'] is True and list(meta['data_fingerprint']) == ['train', 'val']
    record = CheckpointRecord.read(original / 'best.pth')
    assert (record.step, record.seed, record.classes) == (4, 0, NAMES)
    assert record.validation.to_meta() == dict(validation=meta['validation'])
    assert record.stamp.to_meta().items() <= meta.items()
    assert DataRecord.of(record.settings).image_sizes == ImageSizes((64, 48), (64, 48))


def test_the_record_of_the_data_is_written_only_where_it_has_something_to_say():
    cfg = Config()
    DataRecord().write_to(cfg)
    assert cfg.to_dict() == {}
    sizes = ImageSizes((4, 3), (8, 6), (ObjectSize('cell', 2.0, 0.1),))
    record = DataRecord(sizes, 'abc+', dict(val=2))
    record.write_to(cfg)
    assert cfg.to_dict() == dict(
        image_sizes=dict(median=(4, 3), largest=(8, 6), objects=[('cell', 2.0, 0.1)]),
        held_out_from='abc+',
        copies_of_train=dict(val=2),
    )
    assert DataRecord.of(cfg) == record


@pytest.mark.parametrize(
    'content', [[], {}, dict(meta=None), dict(meta=dict(cfg=7, validation='theirs'))], ids=str
)
def test_anyones_checkpoint_has_an_empty_record(content):
    record = CheckpointRecord.of(content)
    assert (record.settings, record.classes, record.validation) == ({}, [], None)
    assert record.score_thr == 0.3 and not record.stamp.fits_bands

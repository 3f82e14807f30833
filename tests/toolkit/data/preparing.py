"""The steps of `train` and `test` from the data to the edited config, without a run."""

import shutil
from pathlib import Path

from swin_backbone.toolkit.config.data_for_model import read_for_config
from swin_backbone.toolkit.data.annotations import write_annotations
from swin_backbone.toolkit.data.overview import report
from swin_backbone.toolkit.request import ScoreRequest, TrainRequest
from swin_backbone.toolkit.training.setups import edit_for_scoring, edit_for_training


def prepare(cfg, root, classes, folder, training=True, trained_classes=()):
    """Returns the annotations, which replace `folder`. Without a `root` there are none."""
    split = 'train' if training else 'test'
    roots = root if isinstance(root, list) else [Path(root)] if root else []
    data, annotations = read_for_config(cfg, split, roots, classes or (), trained_classes), None
    if root:
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        annotations = write_annotations(data, folder)
    if training:
        edit_for_training(cfg, TrainRequest(cfg.filename), data, annotations)
    else:
        edit_for_scoring(cfg, ScoreRequest(), None, data, annotations)
    if data:
        report(data)
    return annotations

"""What `train` and `test` do from the data to the edited config, without a run."""

import shutil
from pathlib import Path

from swin_backbone.toolkit.evaluation.editing import fit_to_test_data
from swin_backbone.toolkit.request import EvaluationRequest, TrainRequest
from swin_backbone.toolkit.training.setups import ConfigSetup


def prepare(cfg, root, classes, folder, training=True, trained_classes=()):
    """Returns the annotations, which replace `folder`. Without a `root` there are none."""
    roots = root if isinstance(root, list) else [Path(root)] if root else []
    flags = dict(data=roots, classes=classes or ())
    setup = ConfigSetup(TrainRequest(cfg.filename, **flags), cfg) if training else None
    if root:
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
    if not training:
        return fit_to_test_data(cfg, EvaluationRequest(**flags), trained_classes, folder)
    setup.edit(folder, resumed=None)
    return setup.annotations

"""The edits that make a trained model's config the one that `test` runs, in their order."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from mmengine.config import Config

from ..config.amp import set_amp
from ..config.bands import fit_bands_for_test
from ..config.caps import raise_default_caps, warn_of_low_caps
from ..config.data_for_model import read_data_for
from ..config.datasets import point_at
from ..config.evaluation_flags import draw_predictions, save_predictions, use_test_time_augmentation
from ..config.load import scope_of
from ..config.lookup import is_text_prompted
from ..config.overrides import warn_of_replaced
from ..data.annotations import AnnotationFiles, write_annotations
from ..data.overview import log_overview
from ..request import EvaluationRequest
from ..runs.record import CheckpointRecord, DataRecord


def edit_for_test(cfg: Config, request: EvaluationRequest, checkpoint: str, scratch: Path) -> None:
    """Edit the config, and log what will be evaluated. `scratch` takes the labels of `--data`."""
    cfg.load_from, cfg.resume = checkpoint, False
    set_amp(cfg, request.amp)
    trained_classes = []
    if request.data and not is_text_prompted(cfg):
        trained_classes = CheckpointRecord.read(checkpoint).classes
    fit_to_test_data(cfg, request, trained_classes, scratch)
    warn_of_replaced(cfg, request.cfg_options)
    if request.out:
        save_predictions(cfg, request.out)
    if request.show or request.show_dir:
        draw_predictions(cfg, request, CheckpointRecord.read(checkpoint).score_thr)
    if request.tta:
        use_test_time_augmentation(cfg)


def fit_to_test_data(
    cfg: Config, request: EvaluationRequest, trained_classes: Sequence[str], scratch: Path
) -> AnnotationFiles | None:
    """Read the data, and fit the config to it. Returns the files that were written for `--data`."""
    record = DataRecord.of(cfg)
    data = read_data_for(
        cfg, 'test', request, held_out_from=record.held_out_from, trained_classes=trained_classes
    )
    if data is None:
        return None
    annotations = None
    if request.data:
        annotations = write_annotations(data, scratch)
        with scope_of(cfg):
            point_at(cfg, data, annotations, ['test'])
        raise_default_caps(cfg, data, ['test'])
        record.with_copies(data, ['test']).write_to(cfg)
    warn_of_low_caps(cfg, data, ['test'])
    fit_bands_for_test(cfg, data)
    log_overview(data)
    return annotations

"""The order in which `train` and `test` edit a config. Each edit is in a file beside this one."""

from __future__ import annotations

import copy
from pathlib import Path

import numpy as np
from mmengine.config import Config

from ...errors import UsageError
from ..config import bands, caps, datasets, schedule, shrinking
from ..config import evaluation_flags as scoring
from ..config import skipped as checks
from ..config.amp import set_precision
from ..config.flips import set_flips
from ..config.load import scope_of
from ..config.lookup import is_segmenter, leaf_datasets, swin_part
from ..config.overrides import merge_options, warn_of_replaced
from ..config.size import set_size
from ..config.weights import Weights, match_backbone, set_weights
from ..data.annotations import Annotations
from ..data.labels import Data
from ..data.object_sizes import usual_sizes
from ..recipes import recipe
from ..recipes.settings import Settings
from ..request import ScoreRequest, TrainRequest
from ..runs import previous as continuing


def edit_for_training(
    cfg: Config,
    request: TrainRequest,
    data: Data | None,
    annotations: Annotations | None = None,
    settings: Settings | None = None,
    weights: Weights | None = None,
    fits_images: bool = True,
    begun: Config | None = None,
) -> None:
    """Make `cfg` the config that the run saves.

    Args:
        annotations: The files that were written for `--data`.
        settings: What was chosen for a recipe, with the request's flags already among them.
        weights: The file of `--weights`.
        fits_images: False for a resumed run that did not scale its images, and must not start to.
        begun: The saved config of a recipe's run that is resumed.
    """
    if weights and settings:
        match_backbone(cfg, weights, request.cfg_options)
    if weights:
        set_weights(cfg, weights)
    earlier = continuing.earlier_run(cfg, weights, data) if weights and data else None
    chosen = settings or request
    if chosen.size:
        set_size(cfg, chosen.size)
    if chosen.batch:
        cfg.train_dataloader.batch_size = chosen.batch
    if chosen.lr is not None:
        schedule.set_lr(cfg, chosen.lr)
    if settings:
        recipe.apply_settings(cfg, settings, weights.head_width(cfg) if weights else None)
        if settings.detections:
            caps.set_recipe_caps(cfg, settings.detections)
    if earlier and settings and settings.is_continued:
        continuing.keep_model(cfg, earlier)
    keeps_bands = bool(earlier and data and fits_images and bands.keep_fit(cfg, earlier, data))
    if settings and begun:
        recipe.keep_choices(cfg, begun, request, settings.budget.validations)
    if settings:
        merge_options(cfg, request.cfg_options)  # they win over what was chosen
    if (flip := request.flip if begun else chosen.flip) is not None:
        set_flips(cfg, flip)
    set_precision(cfg, request.amp)
    if request.auto_scale_lr:
        _scale_lr(cfg)

    with scope_of(cfg):
        if data:
            _fit_to_data(cfg, data, annotations, ('train', 'val', 'test'))
            checks.count_skipped(cfg, data, is_filtered=annotations is None)
            if annotations:
                shrinking.count_too_fine(cfg, data)
            checks.check_batch(cfg, len(data.measured))
            if fits_images:
                bands.fit_for_training(cfg, data, annotations is not None, keeps_bands)
            if annotations or 'image_sizes' not in cfg:
                _record_sizes(cfg, data, earlier)
        if request.epochs and not settings:  # only now is an epoch's length known
            schedule.set_epochs(cfg, request.epochs)
        schedule.warn_of_long_warm_up(cfg)
    warn_of_replaced(cfg, request.cfg_options)
    _suit_inferencers(cfg)


def edit_for_scoring(
    cfg: Config,
    request: ScoreRequest,
    checkpoint: str | None,
    data: Data | None,
    annotations: Annotations | None = None,
    score_thr: float = scoring.USUAL_SCORE_THR,
) -> None:
    """Make `cfg` the config that `test` runs. Pictures show the objects above `score_thr`."""
    cfg.load_from, cfg.resume = checkpoint, False
    set_precision(cfg, request.amp)
    if data:
        with scope_of(cfg):
            _fit_to_data(cfg, data, annotations, ('test',))
        bands.fit_for_scoring(cfg, data)
    warn_of_replaced(cfg, request.cfg_options)
    if request.out:
        scoring.save_predictions(cfg, request.out)
    if request.show or request.show_dir:
        scoring.draw_predictions(cfg, request, score_thr)
    if request.tta:
        scoring.augment(cfg)


def place_job(cfg: Config, work_dir: Path, launcher: str) -> None:
    """Tell the Runner where to write, and what started its ranks."""
    cfg.work_dir, cfg.launcher = str(work_dir), launcher


def edit_for_resuming(cfg: Config, checkpoint: str | None, seed: int | None) -> None:
    """Make a copy of the saved config go on from `checkpoint`, if there is one."""
    cfg.resume = checkpoint is not None
    if checkpoint:
        cfg.load_from = checkpoint
        # The Runner restores the seed too, but only after it has made the sampler.
        cfg.merge_from_dict({'randomness.seed': seed})
        for name in ('init_cfg', 'pretrained'):  # the first weights may be gone by now
            (swin_part(cfg) or {}).pop(name, None)


def _fit_to_data(
    cfg: Config, data: Data, annotations: Annotations | None, splits: tuple[str, ...]
) -> None:
    present = [split for split in splits if cfg.get(f'{split}_dataloader')]
    if annotations:
        datasets.point_at(cfg, data, annotations, present)
    _record_copies(cfg, data, present if annotations else ['val'] * ('val' in data.splits))
    caps.fit_caps(cfg, data, present, may_change=annotations is not None)


def _scale_lr(cfg: Config) -> None:
    if 'base_batch_size' not in (cfg.get('auto_scale_lr') or {}):
        raise UsageError(f'--auto-scale-lr needs auto_scale_lr.base_batch_size in {cfg.filename}')
    cfg.auto_scale_lr.enable = True


def _record_sizes(cfg: Config, data: Data, earlier: Config | None) -> None:
    """Keep the sizes of the training images and objects, for the choice of scale."""
    before, sizes = earlier.get('image_sizes', {}) if earlier else {}, data.image_sizes
    median = before.get('median') or np.median(sizes, 0).astype(int).tolist()
    largest = np.maximum(sizes.max(0), before.get('largest', 0)).tolist()
    cfg.image_sizes = dict(median=tuple(median), largest=tuple(largest))
    shapes = (s for item in data.measured for s in item.shapes if not s.is_crowd)
    found = usual_sizes((s.name, s.box[2], s.box[3]) for s in shapes if s.box)
    if objects := {usual[0]: tuple(usual) for usual in (*found, *before.get('objects', ()))}:
        cfg.image_sizes.objects = [*objects.values()]


def _record_copies(cfg: Config, data: Data, splits: list[str]) -> None:
    """Keep how many of the scored images are copies of training ones, to say beside the score."""
    for split in set(splits) - {'train'}:
        count = data.copies[split if split in data.splits else 'val']
        if count or 'copies_of_train' in cfg:
            cfg.merge_from_dict({f'copies_of_train.{split}': count})


def _suit_inferencers(cfg: Config) -> None:
    """Let the toolboxes' own inferencers open the run in a new process."""
    # They read the checkpoint, which needs our loader, before they meet the backbone's type.
    imports = cfg.get('custom_imports') or dict(allow_failed_imports=True)
    names = imports.get('imports') or []
    names = [names] if isinstance(names, str) else names
    cfg.custom_imports = dict(imports, imports=list(dict.fromkeys([*names, 'swin_backbone'])))
    loader = cfg.get('test_dataloader') or cfg.get('val_dataloader')
    if loader and is_segmenter(cfg):  # mmseg's `inference_model` reads this copy
        cfg.test_pipeline = copy.deepcopy(leaf_datasets(loader.dataset)[0].get('pipeline'))

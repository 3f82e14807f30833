"""The two ways from a request to the config that a run saves: the user's config, or a recipe.

Each `edit` lists its edits in their order. They are in `config/` and `recipes/`.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import replace
from pathlib import Path

from mmengine.config import Config

from ... import log
from ...files import cache_folder
from ..config.amp import set_amp
from ..config.bands import fit_bands_for_training, keep_bands
from ..config.batch_norm import avoid_batches_of_one
from ..config.caps import raise_default_caps, warn_of_low_caps
from ..config.data_for_model import read_data_for
from ..config.datasets import point_at
from ..config.flips import set_flips
from ..config.inferencers import prepare_for_inferencers
from ..config.load import scope_of
from ..config.lookup import splits_of
from ..config.overrides import merge_options, warn_of_replaced
from ..config.queries import pad_for_queries
from ..config.schedule import (
    add_warm_up,
    enable_auto_scale_lr,
    set_epochs,
    set_lr,
    shorten_long_warm_up,
    warn_of_long_warm_up,
)
from ..config.shrinking import count_too_fine_labels
from ..config.size import set_size
from ..config.skipped import count_skipped_images
from ..config.weights import has_our_backbone, set_weights, switch_to_our_backbone
from ..data.annotations import AnnotationFiles, write_annotations
from ..data.labels import Data
from ..data.notes import Notes
from ..data.overview import log_overview
from ..data.reading import read_data
from ..recipes.budget import Budget
from ..recipes.catalogue import recipe_for
from ..recipes.data_statistics import measure
from ..recipes.settings import Conditions
from ..request import TrainRequest
from ..runs.opening import load_config, open_weights
from ..runs.previous import PreviousRun
from ..runs.record import DataRecord, ImageSizes, is_continued, set_continued
from ..runs.resume import Resumption


class Setup(ABC):
    """A config on its way to being saved. Making the object reads the weights and the data."""

    cfg: Config
    data: Data | None  # None if the config's own data sets are not checked
    name: str  # of the run's directory, unless the user gives one

    def __init__(self, request: TrainRequest, held_out_from: str | None) -> None:
        self.request = request
        self.weights = open_weights(request.weights) if request.weights else None
        self.previous = PreviousRun.of(self.weights) if self.weights else None
        if self.previous and not held_out_from:
            held_out_from = DataRecord.of(self.previous.cfg).held_out_from
        self._held_out_from = held_out_from  # of a resumed or previous run, whose `val` stays
        self.annotations: AnnotationFiles | None = None  # which `edit` writes for `--data`
        self.notes = Notes()  # on what the config leaves out of the data
        self._fits_bands, self._keeps_bands = True, False

    @abstractmethod
    def edit(self, scratch: Path, resumed: Resumption | None) -> None:
        """Make `cfg` the config that the run saves, and log what it will train on.

        Args:
            scratch: An empty folder for the annotations.
        """

    def _drop_unrelated_previous(self) -> None:
        """Keep `previous` only if this run continues it. Otherwise its weights are a start."""
        if self.previous and not (self.data and self.previous.is_continued_by(self.cfg, self.data)):
            self.previous = None

    def _keep_earlier_bands(self, resumed: Resumption | None) -> None:
        """Go on reading images as a resumed or a previous run did."""
        if resumed and not resumed.record.stamp.fits_bands:
            self._fits_bands = False
        elif self.previous and self.data:
            self._keeps_bands = keep_bands(self.cfg, self.previous.cfg, self.data)

    def _apply_last_flags(self, flip: bool | None) -> None:
        if flip is not None:
            set_flips(self.cfg, flip)
        set_amp(self.cfg, self.request.amp)
        if self.request.auto_scale_lr:
            enable_auto_scale_lr(self.cfg)

    def _fit_to_given_data(self, data: Data, scratch: Path) -> None:
        """Point the config at the data of `--data`, and fit it to that."""
        cfg, splits, record = self.cfg, splits_of(self.cfg), DataRecord.of(self.cfg)
        self.annotations = write_annotations(data, scratch)
        with scope_of(cfg):
            point_at(cfg, data, self.annotations, splits)
            raise_default_caps(cfg, data, splits)
            self.notes.extend(count_skipped_images(cfg, data, is_filtered=False))
            self.notes.extend(count_too_fine_labels(cfg, data))
            self._fit_to_images(data, is_for_other_data=record.image_sizes is not None)
        record = replace(record, image_sizes=self._measure(data), held_out_from=data.held_out_from)
        record.with_copies(data, splits).write_to(cfg)

    def _fit_to_defined_data(self, data: Data) -> None:
        """Fit the config to the data sets that it defines itself."""
        cfg, record = self.cfg, DataRecord.of(self.cfg)
        with scope_of(cfg):
            self.notes.extend(count_skipped_images(cfg, data, is_filtered=True))
            self._fit_to_images(data, is_for_other_data=False)
        record = replace(record, image_sizes=record.image_sizes or self._measure(data))
        record.with_copies(data, data.splits).write_to(cfg)

    def _fit_to_images(self, data: Data, is_for_other_data: bool) -> None:
        warn_of_low_caps(self.cfg, data, splits_of(self.cfg))
        avoid_batches_of_one(self.cfg, len(data.main_split))
        pad_for_queries(self.cfg, data)
        if self._fits_bands:
            notes = fit_bands_for_training(
                self.cfg, data, is_kept=self._keeps_bands, is_for_other_data=is_for_other_data
            )
            self.notes.extend(notes)

    def _measure(self, data: Data) -> ImageSizes:
        return ImageSizes.measure(data, self.previous.image_sizes if self.previous else None)

    def _prepare_to_continue(self, resumed: Resumption | None) -> None:
        """Record whether the run continues another, and if so make sure that it warms up."""
        cfg = self.cfg
        if resumed:
            continues = is_continued(resumed.record.settings)
        elif self.weights:
            continues = self.previous is not None and bool(cfg.get('load_from'))
        else:  # a continued run's saved config may be trained again
            continues = is_continued(cfg) and bool(cfg.get('load_from'))
        set_continued(cfg, continues)
        has_own_schedule = any(key.startswith('param_sched') for key in self.request.cfg_options)
        is_resumed_as_saved = resumed is not None and self.weights is None
        if continues and not (has_own_schedule or is_resumed_as_saved):
            add_warm_up(cfg)

    def _finish(self, resumed: Resumption | None) -> None:
        self._prepare_to_continue(resumed)
        warn_of_long_warm_up(self.cfg)
        warn_of_replaced(self.cfg, self.request.cfg_options)
        prepare_for_inferencers(self.cfg)
        if self.data:
            log_overview(self.data, self.notes)
        if self.data and self.previous and self.request.lr != 0:
            self.previous.warn_of_forgetting(self.data)


class ConfigSetup(Setup):
    """Training from the user's config, which keeps all that no flag changes."""

    def __init__(
        self, request: TrainRequest, cfg: Config, held_out_from: str | None = None
    ) -> None:
        super().__init__(request, held_out_from or DataRecord.of(cfg).held_out_from)
        self.cfg, self.name = cfg, Path(cfg.filename).stem
        self.data = read_data_for(
            cfg,
            'train',
            request,
            held_out_from=self._held_out_from,
            previous=self.previous.learned if self.previous else None,
        )
        self._drop_unrelated_previous()

    def edit(self, scratch: Path, resumed: Resumption | None) -> None:
        cfg, request = self.cfg, self.request
        if self.weights:
            set_weights(cfg, self.weights)
        if resumed is None or has_our_backbone(resumed.record.settings):
            switch_to_our_backbone(cfg, is_for_any_file=self.weights is not None)
        if request.size:
            set_size(cfg, request.size)
        if request.batch:
            cfg.train_dataloader.batch_size = request.batch
        if request.lr is not None:
            set_lr(cfg, request.lr)
        self._keep_earlier_bands(resumed)
        self._apply_last_flags(request.flip)
        if self.data and request.data:
            self._fit_to_given_data(self.data, scratch)
        elif self.data:
            self._fit_to_defined_data(self.data)
        if request.epochs:  # only now is an epoch's length known
            set_epochs(cfg, request.epochs)
        elif request.data and not self._keeps_schedule(resumed):
            shorten_long_warm_up(cfg)
        self._finish(resumed)

    def _keeps_schedule(self, resumed: Resumption | None) -> bool:
        """Whether the user has set the schedule, or the resumed run has had it as it is."""
        if any(key.startswith(('param_sched', 'train_cfg')) for key in self.request.cfg_options):
            return True
        saved = resumed.record.settings.get('param_scheduler') if resumed else None
        return saved == self.cfg.get('param_scheduler')


class RecipeSetup(Setup):
    """Training from `--data` alone, by the recipe that suits its labels."""

    data: Data

    def __init__(
        self,
        request: TrainRequest,
        budget: Budget,
        rank_count: int = 1,
        held_out_from: str | None = None,
    ) -> None:
        super().__init__(request, held_out_from)
        self.data = read_data(
            request.data,
            request.classes,
            request.task,
            flags=request.label_flags,
            previous=self.previous.learned if self.previous else None,
            held_out_from=self._held_out_from,
            cache=cache_folder('images'),
        )
        recipe = recipe_for(self.data.task)
        self.cfg = load_config(recipe.config_file(), request.cfg_options)
        folders = '+'.join(path.resolve().stem for path in request.data[:3])
        self.name = f'{folders}_{recipe.name}'
        self._drop_unrelated_previous()

        conditions = Conditions(measure(self.data), budget, request, rank_count)
        previous_cfg = self.previous.cfg if self.previous else None
        self.recipe = recipe(self.cfg, conditions, self.weights, previous_cfg)
        if self.previous and not self.recipe.previous:
            log.warning(
                f"The model or the resizing of {request.weights} is not a recipe's, so it is only "
                "a start. To continue that same model, give its run's directory as the config too"
            )

    def edit(self, scratch: Path, resumed: Resumption | None) -> None:
        recipe, request = self.recipe, self.request
        recipe.apply()
        if self.weights:
            set_weights(self.cfg, self.weights)
        self._keep_earlier_bands(resumed)
        resumed_config = resumed.saved_config(recipe.name) if resumed else None
        if resumed_config:
            recipe.keep_choices(resumed_config)
        merge_options(self.cfg, request.cfg_options)  # they win over what was chosen
        self._apply_last_flags(request.flip if resumed_config else recipe.settings.flip)
        self._fit_to_given_data(self.data, scratch)
        self._finish(resumed)
        if not resumed_config:
            recipe.describe(self.data.other_tasks)

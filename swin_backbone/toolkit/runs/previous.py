"""`--weights RUN`: the previous run, whose classes and settings a new one may continue."""

from __future__ import annotations

from dataclasses import dataclass

from mmengine.config import Config

from ... import log
from ..config.lookup import is_segmenter
from ..config.weights import Weights, state_dict_of
from ..data.classes import PreviousClasses
from ..data.labels import Data
from ..wording import short_list
from .record import CheckpointRecord, DataRecord, ImageSizes


@dataclass(frozen=True)
class PreviousRun:
    """The run that saved the weights from which training starts."""

    cfg: Config  # out of the checkpoint, so only numbers are taken from it, and never a `type`
    learned: PreviousClasses
    image_sizes: ImageSizes | None

    @classmethod
    def of(cls, weights: Weights) -> PreviousRun | None:
        """Return the run of these weights. None for other people's models, such as COCO's."""
        record = CheckpointRecord.of(weights.content)
        if 'model' not in record.settings or not record.classes:
            return None
        image_sizes = DataRecord.of(record.settings).image_sizes
        if not (weights.is_from_run_directory or image_sizes):
            return None
        cfg = Config(record.settings)
        if is_segmenter(cfg):
            task = 'semantic'
        elif any('mask_head.' in key for key in state_dict_of(weights.content)):
            task = 'instances'
        else:
            task = 'boxes'
        return cls(cfg, PreviousClasses(task, record.classes), image_sizes)

    def is_continued_by(self, cfg: Config, data: Data) -> bool:
        """Whether both are detectors or both segmenters, with a class in common."""
        foreground = data.classes[1:] if data.task == 'semantic' else data.classes
        shares_a_class = not set(self.learned.classes).isdisjoint(foreground)
        return shares_a_class and is_segmenter(self.cfg) == is_segmenter(cfg)

    def warn_of_forgetting(self, data: Data) -> None:
        """Name the run's classes that stay in the model, and that no training image has."""
        trained = {name for image in data.splits['train'] for name in data.classes_in(image)}
        kept = [name for name in self.learned.classes if name in data.classes]
        absent = [name for name in kept if name not in trained]
        if absent:
            log.warning(
                f'No training image has {short_list(absent, 20)}, so the model will forget what it '
                'knows of that. To keep it, give the folder that it was learned from as --data too'
            )

"""`--weights RUN`: the previous run, whose classes and settings a new one may continue."""

from __future__ import annotations

from dataclasses import dataclass

from mmengine.config import Config

from ..config.lookup import is_segmenter
from ..config.weights import Weights, state_dict_of
from ..data.classes import PreviousClasses
from ..data.labels import Data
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

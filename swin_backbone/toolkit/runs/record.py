"""All that a run records about itself, as typed values. No other file writes these keys.

| Value | Stored in |
|---|---|
| `RunIndex` | `swin-run.json` |
| `DataRecord`, and whether the run `is_continued` | The saved config |
| `CheckpointRecord`, with its `DataStamp` and `Validation` | Each checkpoint's `meta` |

Every later release must read these. So a key is never renamed, and a new one has a default.
"""

from __future__ import annotations

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from mmengine.config import Config

from ...errors import UsageError
from ...openmmlab.loaders import load
from ..config.lookup import classes_in
from ..config.text import from_text
from ..data.labels import Data
from ..data.object_sizes import ObjectSize, typical_sizes

DEFAULT_SCORE_THR = 0.3  # mmdet's, for weights whose validation chose none


@dataclass(frozen=True)
class RunIndex:
    """Which files in a run's directory are its own."""

    config: str | None  # the saved config's name
    annotations: str | None  # the name of the folder that was written for `--data`
    work_dir: str | None  # where the run was when it saved them

    @classmethod
    def read(cls, file: Path) -> RunIndex:
        try:
            stored = dict(json.loads(file.read_bytes()))
        except (ValueError, TypeError) as error:
            raise UsageError(
                f'{file} is damaged ({error}). Delete it: the run opens without it'
            ) from error
        return cls(stored.get('config'), stored.get('annotations'), stored.get('work_dir'))

    def to_json(self) -> str:
        return json.dumps(asdict(self), indent=2)


@dataclass(frozen=True)
class ImageSizes:
    """The sizes of the training images and objects, from which prediction chooses its scale."""

    median: tuple[int, int]  # width, height
    largest: tuple[int, int]  # the largest width, and the largest height
    objects: tuple[ObjectSize, ...] | None = None  # None before format version 3, and for masks

    @classmethod
    def measure(cls, data: Data, previous: ImageSizes | None) -> ImageSizes:
        """Return the sizes in `data`. Those that a `previous` run's weights have learned stay."""
        sizes = np.array([image.size for image in data.main_split])
        median, largest = np.median(sizes, 0).astype(int).tolist(), sizes.max(0).tolist()
        instances = (one for image in data.main_split for one in image.single_instances)
        objects = typical_sizes((one.name, one.box[2], one.box[3]) for one in instances if one.box)
        if previous:
            median, largest = previous.median, np.maximum(largest, previous.largest).tolist()
            objects = list(
                {one.name: one for one in (*objects, *(previous.objects or ()))}.values()
            )
        return cls(tuple(median), tuple(largest), tuple(objects) or None)

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> ImageSizes:
        objects = stored.get('objects')
        if objects is not None:
            objects = tuple(ObjectSize(*one) for one in objects)
        return cls(tuple(stored['median']), tuple(stored['largest']), objects)

    def to_dict(self) -> dict[str, Any]:
        stored: dict[str, Any] = dict(median=self.median, largest=self.largest)
        if self.objects:
            stored['objects'] = [tuple(one) for one in self.objects]
        return stored


@dataclass(frozen=True)
class DataRecord:
    """What a config knows of the data that it was fitted to."""

    image_sizes: ImageSizes | None = None  # None if training has not saved this config
    held_out_from: str | None = None  # as in `Data`
    copies: Mapping[str, int] = field(default_factory=dict)  # of training images, in each split

    @classmethod
    def of(cls, cfg: Config | Mapping[str, Any]) -> DataRecord:
        sizes = cfg.get('image_sizes') or {}
        has_sizes = 'median' in sizes and 'largest' in sizes
        return cls(
            image_sizes=ImageSizes.from_dict(sizes) if has_sizes else None,
            held_out_from=cfg.get('held_out_from'),
            copies=dict(cfg.get('copies_of_train') or {}),
        )

    def with_copies(self, data: Data, splits: Iterable[str]) -> DataRecord:
        """Return the record with the data's counts for these splits. `val` stands in for `test`."""
        counts = {
            split: data.copies.get(split if split in data.splits else 'val', 0)
            for split in splits
            if split != 'train'
        }
        if not self.copies and not any(counts.values()):
            return self
        return replace(self, copies={**self.copies, **counts})

    def write_to(self, cfg: Config) -> None:
        """Set the keys that differ from the config's."""
        before = DataRecord.of(cfg)
        if self.image_sizes and self.image_sizes != before.image_sizes:
            cfg.image_sizes = self.image_sizes.to_dict()
        if self.held_out_from != before.held_out_from:
            cfg.held_out_from = self.held_out_from
        if self.copies != before.copies:
            cfg.copies_of_train = dict(self.copies)


def is_continued(cfg: Config | Mapping[str, Any]) -> bool:
    """Whether the config starts from a previous run, whose weights are validated first."""
    return bool(cfg.get('continues_a_run'))


def set_continued(cfg: Config, continues: bool) -> None:
    if continues != is_continued(cfg):
        cfg.continues_a_run = continues


@dataclass(frozen=True)
class DataStamp:
    """How a run reads its data. Every checkpoint has it, so that a resume can be checked."""

    fingerprint: Mapping[str, str]  # of `AnnotationFiles`; empty without `--data`
    fits_bands: bool  # False for a run of format version 1, or of the toolboxes' own scripts

    def to_meta(self) -> dict[str, Any]:
        return dict(data_fingerprint=dict(self.fingerprint), fits_images=self.fits_bands)


@dataclass(frozen=True)
class Validation:
    """The result of one validation. `best.pth` has that of its weights."""

    step: int
    metrics: Mapping[str, float]
    class_tables: Sequence[str]  # as they were printed
    score_thr: float | None  # that gave a detector the best F1
    ranking_name: str | None = None  # the metric by which it is the best
    ranking_value: float = 0.0

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> Validation:
        return cls(
            step=stored.get('step', 0),
            metrics=stored.get('scores', {}),
            class_tables=stored.get('tables', ()),
            score_thr=stored.get('score_thr'),
            ranking_name=stored.get('name'),
            ranking_value=stored.get('value', 0.0),
        )

    def to_meta(self) -> dict[str, Any]:
        stored = dict(
            step=self.step,
            scores=dict(self.metrics),
            tables=list(self.class_tables),
            score_thr=self.score_thr,
            name=self.ranking_name,
            value=self.ranking_value,
        )
        return dict(validation=stored)


@dataclass(frozen=True)
class CheckpointRecord:
    """What a checkpoint says of the run that saved it. Anyone's file has one, if only empty."""

    config_text: str
    classes: list[str]
    step: int
    epoch: int
    seed: int | None
    experiment_name: str
    stamp: DataStamp
    validation: Validation | None

    @classmethod
    def read(cls, file: str | Path) -> CheckpointRecord:
        return cls.of(load(file))

    @classmethod
    def of(cls, content: Any) -> CheckpointRecord:
        """Return the record in a loaded checkpoint."""
        meta = content.get('meta') if isinstance(content, Mapping) else None
        if not isinstance(meta, Mapping):
            meta = {}
        text, validation = meta.get('cfg'), meta.get('validation')
        metainfo = meta.get('dataset_meta') or meta  # mmdet 2 kept its `CLASSES` at the top
        return cls(
            config_text=text if isinstance(text, str) else '',
            classes=classes_in({str(key).lower(): value for key, value in metainfo.items()}),
            step=meta.get('iter', 0),
            epoch=meta.get('epoch', 0),
            seed=meta.get('seed'),
            experiment_name=meta.get('experiment_name', ''),
            stamp=DataStamp(meta.get('data_fingerprint') or {}, meta.get('fits_images', False)),
            validation=Validation.from_dict(validation) if isinstance(validation, dict) else None,
        )

    @cached_property
    def settings(self) -> dict[str, Any]:
        """The run's config, parsed and never run. Empty if it has none that is plain data."""
        return from_text(self.config_text) or {}

    @property
    def score_thr(self) -> float:
        """The score threshold that validation chose for these weights, or else the default."""
        if self.validation and self.validation.score_thr:
            return self.validation.score_thr
        return DEFAULT_SCORE_THR

"""Choosing the training samples that a person is shown before the first step."""

from __future__ import annotations

import copy
import itertools
import os
import random
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch
from mmengine.dist import master_only
from mmengine.hooks import Hook
from mmengine.runner import Runner

from ... import log
from ...files import replacing
from ..config.lookup import classes_in, dicts_of_type, first_dataset
from ..data.labels import Data
from ..iterables import evenly_spaced
from ..runs.directory import SAMPLES
from ..terminal import log_only
from ..wording import shell_path, short_list
from .sample_picture import Panel, draw_panel, join_panels, labels_in

ImagesByClass = Mapping[str, Sequence[str]]  # the paths of some training images that have each

_PANELS, _MOST_PANELS = 12, 96  # more than a dozen only if the classes need them
_IMAGES_OF_A_CLASS = 8
_TRIES, _SECONDS = 300, 30  # for each class, and for all: a random crop may miss a rare one


def images_by_class(data: Data) -> ImagesByClass:
    """Return a few training images of each class, the rarest class first."""
    paths: dict[str, list[str]] = {}
    for image in data.splits['train']:
        for name in sorted(data.classes_in(image)):
            paths.setdefault(name, []).append(os.path.abspath(image.path))
    return {
        name: [found[index] for index in evenly_spaced(len(found), _IMAGES_OF_A_CLASS)]
        for name, found in sorted(paths.items(), key=lambda item: len(item[1]))
    }


class SamplesHook(Hook):
    """Draws a dozen samples from the training pipeline into one picture, with every class."""

    def __init__(self, images: ImagesByClass) -> None:
        self.images = images

    @master_only
    def before_train(self, runner: Runner) -> None:
        file = Path(runner.work_dir, SAMPLES)
        if runner.cfg.get('resume'):
            return
        try:
            with _own_random_numbers(), log_only():
                source = _Source(runner)
                panels = _choose_panels(source, self.images)
        except Exception as error:  # the user's own data set may hold anything
            log.warning(f'No picture of the training samples could be drawn: {error!r}')
            return
        with replacing(file) as partial:
            join_panels(panels, source.classes).save(partial, compress_level=1)
        log.info(f'Check the labels, as the model will get them: {shell_path(file)}')
        shown = {name for panel in panels for name in panel.names}
        missing = [name for name in self.images if name in source.classes and name not in shown]
        if missing:
            cause = 'every try was cropped elsewhere, or lost them at this --size'
            if len(panels) == _MOST_PANELS:
                cause = 'it has no room for more classes'
            log.warning(f'That picture lacks {short_list(missing)}: {cause}')


class _Source:
    """A copy of the training data set. Its transforms may keep a cache, as a mosaic's does."""

    def __init__(self, runner: Runner) -> None:
        dataset = runner.train_dataloader.dataset
        shared = {id(records): records for records in _records_in(dataset)}
        self.dataset = copy.deepcopy(dataset, shared)
        self.classes = tuple(classes_in(dataset.metainfo))
        pipeline = first_dataset(runner.cfg, 'train').get('pipeline')
        swaps_bands = (runner.cfg.model.get('data_preprocessor') or {}).get('bgr_to_rgb')
        self.is_bgr = bool(swaps_bands or dicts_of_type(pipeline, 'LoadImageFromFile'))

    def indices_of(self, paths: set[str]) -> dict[str, int]:
        """Return the index of each of these images that the data set has."""
        indices: dict[str, int] = {}
        for index in range(len(self.dataset)):
            if len(indices) == len(paths):
                break
            path = os.path.abspath(self.dataset.get_data_info(index).get('img_path') or '')
            if path in paths:
                indices[path] = index
        return indices

    def draw(self, packed: dict[str, Any]) -> Panel:
        return draw_panel(packed, self.classes, self.is_bgr)


def _choose_panels(source: _Source, images: ImagesByClass) -> list[Panel]:
    """Return panels that show each class, and then others from all over the data set."""
    index_of = source.indices_of({path for paths in images.values() for path in paths})
    panels: list[Panel] = []
    used, deadline = set(), time.monotonic() + _SECONDS
    for name, paths in images.items():
        is_shown = any(name in panel.names for panel in panels)
        if is_shown or name not in source.classes or len(panels) == _MOST_PANELS:
            continue
        indices = [index_of[path] for path in paths if path in index_of]
        for tries, index in enumerate(itertools.islice(itertools.cycle(indices), _TRIES)):
            if tries >= _IMAGES_OF_A_CLASS and time.monotonic() > deadline:
                break
            packed = source.dataset[index]
            if source.classes.index(name) in labels_in(packed):
                panels.append(source.draw(packed))
                used.add(index)
                break
    others = [index for index in evenly_spaced(len(source.dataset), _PANELS) if index not in used]
    room = max(_PANELS - len(panels), 0)
    return panels + [source.draw(source.dataset[index]) for index in others[:room]]


def _records_in(dataset: Any) -> Iterator[Any]:
    """Yield the labels that a data set and those within it hold. They are large, and only read."""
    attributes = vars(dataset)
    yield from (attributes[name] for name in ('data_list', 'data_bytes') if name in attributes)
    for inner in filter(None, [attributes.get('dataset'), *attributes.get('datasets', ())]):
        yield from _records_in(inner)


@contextmanager
def _own_random_numbers() -> Iterator[None]:
    """Leave the generators that transforms draw from as they were."""
    python_state, numpy_state = random.getstate(), np.random.get_state()
    try:
        with torch.random.fork_rng(devices=[]):
            yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)

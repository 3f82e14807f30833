"""Reading the data that a config's model is to be trained or tested on."""

from __future__ import annotations

from collections.abc import Sequence

from mmengine.config import Config

from ...errors import UsageError
from ...files import cache_folder
from ..data.classes import PreviousClasses
from ..data.cleaning import INSTANCES_OR_BOXES
from ..data.labels import Data
from ..data.mask_classes import with_classes
from ..data.reading import read_data
from ..request import Request
from ..wording import short_list
from .defined_data import read_defined_data
from .image_reader import ImageReader
from .load import scope_of
from .lookup import classes_in, is_segmenter, mask_loaders, only_dataset, splits_of
from .panoptic import learn_only_objects

_IGNORED_ZERO = '(ignored)'  # the name of the value 0 under `reduce_zero_label`


def read_data_for(
    cfg: Config,
    split: str,
    request: Request,
    *,
    held_out_from: str | None = None,
    trained_classes: Sequence[str] = (),
    previous: PreviousClasses | None = None,
) -> Data | None:
    """Return the data of `--data`, or else that which the config defines. None if it is unchecked.

    Only a panoptic config is edited, for `--data`: the labels that it loads decide what is read.

    Args:
        split: 'train' or 'test'.
        held_out_from, previous: As for `read_data`.
        trained_classes: Those of the checkpoint that is tested. The data's are matched to them.
    """
    if split not in splits_of(cfg):
        raise UsageError(f'the config {cfg.filename} has no {split}_dataloader')
    with scope_of(cfg):
        if not request.data:
            return read_defined_data(cfg, split) if cfg.get('check_data', True) else None
        learn_only_objects(cfg)
        dataset = only_dataset(cfg, split)
        reader = ImageReader(dataset.pipeline)

    model_classes = list(trained_classes) or classes_in(dataset.get('metainfo'))
    unknown = [name for name in request.classes if name not in model_classes]
    if trained_classes and unknown:
        raise UsageError(
            f'--classes names {short_list(unknown)}, '
            f'but the model knows {short_list(model_classes, 20)}'
        )

    ignores_zero = bool(dataset.get('reduce_zero_label'))

    def from_zero(classes: Sequence[str]) -> list[str]:
        """Return a name for each value in the masks, where the model has none for 0."""
        return [_IGNORED_ZERO, *classes] if ignores_zero and classes else list(classes)

    if previous:
        previous = previous._replace(classes=from_zero(previous.classes))
    model_classes = from_zero(model_classes)
    data = read_data(
        request.data,
        from_zero(request.classes),
        _task_of(cfg),
        flags=request.label_flags,
        config_classes=model_classes,
        previous=previous,
        own_loader=(lambda image: reader.load(image.path)) if reader.own_loader else None,
        for_test=split == 'test',
        held_out_from=held_out_from,
        may_be_binary=not ignores_zero,
        cache=cache_folder('images'),
    )
    can_match = data.has_masks or set(data.classes) <= set(model_classes)
    if split == 'test' and model_classes and can_match:
        return with_classes(data, model_classes)
    return data


def _task_of(cfg: Config) -> str:
    if is_segmenter(cfg):
        return 'semantic'
    if not mask_loaders(cfg):
        return 'boxes'
    can_drop_its_mask_head = bool(cfg.model.get('roi_head'))
    return INSTANCES_OR_BOXES if can_drop_its_mask_head else 'instances'

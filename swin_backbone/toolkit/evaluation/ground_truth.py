"""Looking up the labels of each image that a model has just predicted."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, TypeVar

from mmengine.dist import all_gather_object
from mmengine.structures import BaseDataElement, InstanceData

from ..config.lookup import classes_in
from ..prediction.results import from_sample
from .matching import Matches, match_objects

Result = TypeVar('Result')


class GroundTruth:
    """A data set's own labels for each image. A test pipeline may load none, or resize them."""

    def __init__(self, dataset: Any) -> None:
        self.dataset = dataset
        self.classes = tuple(classes_in(getattr(dataset, 'metainfo', None)))
        count = len(dataset) if hasattr(dataset, 'get_data_info') else 0
        self._indices = {dataset.get_data_info(i).get('img_path'): i for i in range(count)}
        if len(self._indices) < count:  # an image is listed several times, as for several prompts
            self._indices = {}

    def indexed(self, samples: Sequence[Any]) -> Iterator[tuple[int, BaseDataElement]]:
        """Yield the index of each sample's image in the data set, with the sample."""
        for sample in samples:
            if isinstance(sample, BaseDataElement) and sample.get('img_path', '') in self._indices:
                yield self._indices[sample.img_path], sample

    def match(self, index: int, sample: BaseDataElement, threshold: float) -> Matches | None:
        """Return the objects above `threshold`, matched with the labels. None without boxes."""
        if 'pred_instances' not in sample:
            return None
        instances = self.dataset.get_data_info(index).get('instances', ())
        if any(len(one.get('bbox', ())) != 4 or 'bbox_label' not in one for one in instances):
            return None
        objects = sample.pred_instances
        if 'bboxes' in objects and objects.bboxes.any():  # then masks need not leave the device
            objects = InstanceData(**{key: objects[key] for key in ('bboxes', 'scores', 'labels')})
        only_objects = BaseDataElement(pred_instances=objects)
        prediction = from_sample(only_objects, self.classes, sample.ori_shape, threshold)
        return match_objects(instances, prediction)


def from_all_ranks(by_image: dict[int, Result]) -> dict[int, Result]:
    """Join what each rank holds. An image that the sampler gave to two ranks counts once."""
    return {index: one for part in all_gather_object(by_image) for index, one in part.items()}

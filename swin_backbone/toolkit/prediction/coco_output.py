"""Predictions in COCO's formats: as results to evaluate, and as a data set to correct."""

from __future__ import annotations

import json
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path, PurePosixPath
from typing import Any

import cv2
import numpy as np

from ...errors import UsageError
from ..wording import short_list
from .results import Patch, Prediction, encode_rle


class CocoResults:
    """Collects the predictions of several images.

    Args:
        ids_file: An annotation file whose ids are used, matched by name. Without one, ids count
            from 1.
    """

    def __init__(
        self, images: Iterable[Path], classes: Sequence[str], ids_file: Path | None
    ) -> None:
        self.results: list[dict] = []
        self._images: list[dict] = []
        self._annotations: list[dict] = []
        self.image_ids = {image: i for i, image in enumerate(images, 1)}
        self.category_ids = {name: i for i, name in enumerate(classes, 1)}
        if ids_file:
            self._take_ids(ids_file)

    def add_results(self, image: Path, file_name: str, objects: Iterable[dict]) -> None:
        """Add an image's objects, as its own JSON lists them, to the results."""
        for one in objects:
            x1, y1, x2, y2 = one['box']
            result = dict(
                image_id=self.image_ids[image],
                file_name=file_name,
                score=one['score'],
                category_id=self.category_ids[one['name']],
                category_name=one['name'],
                bbox=[x1, y1, x2 - x1, y2 - y1],
            )
            if 'mask' in one:
                result['segmentation'] = one['mask']
            self.results.append(result)

    def add_labels(self, image: Path, file_name: str, prediction: Prediction) -> None:
        """Add an image to the data set, with the predicted objects as its labels."""
        image_id, (height, width) = self.image_ids[image], prediction.shape
        self._images.append(dict(id=image_id, file_name=file_name, width=width, height=height))
        for i, name in enumerate(prediction.names):
            x1, y1, x2, y2 = prediction.boxes[i].tolist()
            box = [round(value, 2) for value in (x1, y1, x2 - x1, y2 - y1)]
            annotation: dict[str, Any] = dict(
                id=len(self._annotations) + 1,
                image_id=image_id,
                bbox=box,
                iscrowd=0,
                category_id=self.category_ids[name],
                score=float(prediction.scores[i]),
                area=box[2] * box[3],
                segmentation=[],
            )
            patch = prediction.masks.patches[i] if prediction.masks else None
            if patch and patch.pixels.size:
                annotation['area'] = int(patch.pixels.sum())
                annotation['segmentation'] = _polygons(patch) or encode_rle(patch, prediction.shape)
            self._annotations.append(annotation)

    def dataset(self) -> dict:
        """Return the content of the data set's annotation file."""
        return dict(
            info=dict(description='Model-labelled by swin-backbone infer'),
            licenses=[],
            categories=[dict(id=i, name=name) for name, i in self.category_ids.items()],
            images=self._images,
            annotations=self._annotations,
        )

    def _take_ids(self, file: Path) -> None:
        listed = defaultdict(list)  # a file's name -> the parts of each such path, and its id
        try:
            content = json.loads(file.read_bytes())
            categories = {str(entry['name']): entry['id'] for entry in content['categories']}
            for entry in content['images']:
                parts = PurePosixPath(entry['file_name'].replace('\\', '/')).parts
                listed[parts[-1]].append((parts, entry['id']))
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
            raise UsageError(f'{file} is not a COCO annotation file: {error!r}') from error
        missing = [name for name in self.category_ids if name not in categories]
        if missing:
            raise UsageError(f'{file} has no category named {short_list(missing)}')
        self.category_ids = categories

        taken = set()
        for image in self.image_ids:
            entries = listed[image.name]
            if len(entries) > 1:  # they are told apart by their folders
                own = image.absolute().parts
                entries = [(parts, id) for parts, id in entries if own[-len(parts) :] == parts]
            if len(entries) != 1 or entries[0][0] in taken:
                raise UsageError(f'{file} must list the image {image} once, to give it an id')
            parts, self.image_ids[image] = entries[0]
            taken.add(parts)


def _polygons(patch: Patch) -> list[list[int]]:
    """Return a mask's outline to within a pixel, which tools can edit. Empty if it has a hole."""
    # OpenCV's contours run through pixels' middles. At twice the size, those round to the corners.
    doubled = patch.pixels.repeat(2, 0).repeat(2, 1).astype(np.uint8)
    contours, hierarchy = cv2.findContours(doubled, cv2.RETR_CCOMP, cv2.CHAIN_APPROX_SIMPLE)
    has_hole = (hierarchy[..., 3] >= 0).any()
    if has_hole:
        return []
    polygons = (cv2.approxPolyDP((contour + 1) // 2, 0.75, True) for contour in contours)
    return [(one + (patch.left, patch.top)).ravel().tolist() for one in polygons if len(one) >= 3]

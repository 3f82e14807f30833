"""Predictions in COCO's formats: as results to score, and as a data set to correct."""

from __future__ import annotations

import json
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path, PurePosixPath

import cv2
import numpy as np

from ...errors import UsageError
from ..data.folders import some
from .results import Patch, Prediction, encode


class CocoResults:
    """Collects results under the ids of an annotation file, matched by name, or else from 1 on."""

    def __init__(self, images: Iterable[Path], classes: Sequence[str], file: Path | None) -> None:
        self.results: list[dict] = []
        self._images: list[dict] = []
        self._annotations: list[dict] = []
        self.image_ids = {image: i for i, image in enumerate(images, 1)}
        self.category_ids = {name: i for i, name in enumerate(classes, 1)}
        if file:
            self._take_ids(file)

    def add(self, image: Path, file_name: str, objects: Iterable[dict]) -> None:
        """Add an image's objects, as its own JSON lists them."""
        for found in objects:
            name, (x1, y1, x2, y2) = found['name'], found['box']
            result = dict(image_id=self.image_ids[image], file_name=file_name, score=found['score'])
            result.update(category_id=self.category_ids[name], category_name=name)
            mask = dict(segmentation=found['mask']) if 'mask' in found else {}
            self.results.append(dict(result, bbox=[x1, y1, x2 - x1, y2 - y1], **mask))

    def add_labels(self, image: Path, file_name: str, found: Prediction) -> None:
        """Add an image to the data set, with what was found as its labels."""
        image_id, (height, width) = self.image_ids[image], found.shape
        self._images.append(dict(id=image_id, file_name=file_name, width=width, height=height))
        for i, (name, box) in enumerate(zip(found.names, found.boxes.tolist())):
            box = [round(x, 2) for x in (*box[:2], box[2] - box[0], box[3] - box[1])]
            label = dict(id=len(self._annotations) + 1, image_id=image_id, bbox=box, iscrowd=0)
            label.update(category_id=self.category_ids[name], score=float(found.scores[i]))
            label.update(area=box[2] * box[3], segmentation=[])
            if found.masks and (patch := found.masks.patches[i]).pixels.size:
                outline = _polygons(patch) or encode(patch, found.shape)
                label.update(area=int(patch.pixels.sum()), segmentation=outline)
            self._annotations.append(label)

    def dataset(self) -> dict:
        """The content of the data set's annotation file."""
        categories = [dict(id=i, name=name) for name, i in self.category_ids.items()]
        about = dict(info=dict(description='Model-labelled by swin-backbone infer'), licenses=[])
        return dict(
            about, categories=categories, images=self._images, annotations=self._annotations
        )

    def _take_ids(self, file: Path) -> None:
        by_name = defaultdict(list)
        try:
            content = json.loads(file.read_bytes())
            categories = {str(entry['name']): entry['id'] for entry in content['categories']}
            for entry in content['images']:
                parts = PurePosixPath(entry['file_name'].replace('\\', '/')).parts
                by_name[parts[-1]].append((parts, entry['id']))
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
            raise UsageError(f'{file} is not a COCO annotation file: {error!r}') from error
        if absent := [name for name in self.category_ids if name not in categories]:
            raise UsageError(f'{file} has no category named {some(absent)}')
        self.category_ids = categories
        owners: dict[tuple[str, ...], Path] = {}  # so that no two images take one entry
        for image in self.image_ids:
            entries = by_name[image.name]
            if len(entries) > 1:  # told apart by their folders
                entries = [e for e in entries if image.absolute().parts[-len(e[0]) :] == e[0]]
            if len(entries) != 1 or owners.setdefault(entries[0][0], image) != image:
                raise UsageError(f'{file} must list the image {image} once, to give it an id')
            self.image_ids[image] = entries[0][1]


def _polygons(patch: Patch) -> list[list[int]]:
    """A mask's outline to within a pixel, which tools can edit. Empty if the mask has a hole."""
    # OpenCV's contours run through pixels' middles. At twice the size, those round to the corners.
    doubled = patch.pixels.repeat(2, 0).repeat(2, 1).astype(np.uint8)
    contours, tree = cv2.findContours(doubled, cv2.RETR_CCOMP, cv2.CHAIN_APPROX_SIMPLE)
    if (tree[..., 3] >= 0).any():
        return []
    outlines = (cv2.approxPolyDP((contour + 1) // 2, 0.75, True) for contour in contours)
    return [(x + patch[:2]).ravel().tolist() for x in outlines if len(x) >= 3]

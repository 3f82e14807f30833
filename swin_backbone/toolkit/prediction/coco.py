"""Predictions in COCO's format for results."""

from __future__ import annotations

import json
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path, PurePosixPath

from ...errors import UsageError
from ..data.folders import some


class CocoResults:
    """Collects results under the ids of an annotation file, matched by name, or else from 1 on."""

    def __init__(self, images: Iterable[Path], classes: Sequence[str], file: Path | None) -> None:
        self.results: list[dict] = []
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

"""Predictions in COCO's format for results."""

from __future__ import annotations

import json
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path, PurePosixPath
from typing import Any

from ...errors import UsageError
from ..data.folders import some


class CocoResults:
    """Ids are those of an annotation file, matched by name. Without one, they count from 1."""

    def __init__(
        self, images: Sequence[Path], classes: Sequence[str], annotations: Path | None
    ) -> None:
        self.results: list[dict[str, Any]] = []
        self.image_ids: dict[Path, Any] = {image: i for i, image in enumerate(images, 1)}
        self.category_ids: dict[str, Any] = {name: i for i, name in enumerate(classes, 1)}
        if annotations:
            self._take_ids(annotations)

    def add(self, image: Path, objects: list[dict[str, Any]]) -> None:
        for found in objects:
            x1, y1, x2, y2 = found['box']
            self.results.append(
                dict(
                    image_id=self.image_ids[image],
                    file_name=image.name,
                    category_id=self.category_ids[found['name']],
                    category_name=found['name'],
                    bbox=[x1, y1, x2 - x1, y2 - y1],
                    score=found['score'],
                )
                | (dict(segmentation=found['mask']) if 'mask' in found else {})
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
        for image in self.image_ids:
            entries = by_name[image.name]
            if len(entries) > 1:  # told apart by their folders
                entries = [e for e in entries if image.absolute().parts[-len(e[0]) :] == e[0]]
            if len(entries) != 1:
                raise UsageError(f'{file} must list the image {image} once, to give it an id')
            self.image_ids[image] = entries[0][1]

"""What `infer` writes: for each image a picture and JSON, and on request COCO results."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from tqdm import tqdm

from ... import log
from ...errors import UsageError
from ...files import replacing
from ..data.folders import some
from ..runs.outputs import check_outputs
from . import pictures, tiles
from .coco import CocoResults
from .predictor import Predictor
from .results import Prediction, encode, patches_of

COCO_FILE = 'results.coco.json'


def write_predictions(
    predictor: Predictor,
    images: Sequence[Path],
    out: Path,
    *,
    features: bool = False,
    coco: bool = False,
    coco_ids: Path | None = None,
) -> list[str]:
    """Returns what was wrong with each image that had to be left out."""
    model = predictor._model
    if coco and model.is_segmenter:
        raise UsageError("--coco lists objects, and a segmenter's labels are in NAME.mask.png")
    suffixes = ['.png', '.json', *['.mask.png'] * model.is_segmenter, *['.features.png'] * features]
    names = [image.stem + suffix for image in images for suffix in suffixes] + [COCO_FILE] * coco
    _check(images, out, names, [model.cfg.filename, predictor._checkpoint, coco_ids])
    results = CocoResults(images, predictor.classes, coco_ids) if coco else None

    failures = []
    for image in tqdm(images, 'Predicting', leave=False, disable=None):
        try:
            pixels = model.read(image)
            layout = tiles.layout(pixels.shape[:2], predictor._tiling(pixels.shape[:2]))
            if len(layout) > 1:
                width, height = layout[0][2:]
                log.info(f'{image} is cut into {len(layout)} tiles of {width}x{height}')
            (found,) = predictor._predict([pixels])
        except UsageError as error:
            failures.append(str(error) if str(image) in str(error) else f'{image}: {error}')
            continue
        picture = predictor._draw(pixels, found)
        _save(picture, out / f'{image.stem}.png')
        if features:
            _save(_features(predictor, pixels, layout), out / f'{image.stem}.features.png')
        if found.label_map is not None and model.is_segmenter:
            _save(Image.fromarray(found.label_map), mask := out / f'{image.stem}.mask.png')
            listed = dict(mask=mask.name, segments=_segments(found.label_map, found.classes))
        else:
            listed = dict(objects=(objects := list(_objects(found))))
            if results:
                results.add(image, objects)
        _dump(dict(image=str(image), **listed), out / f'{image.stem}.json')
    if results:
        _dump(results.results, out / COCO_FILE)
    return failures


def _check(images: Sequence[Path], out: Path, names: list[str], inputs: list[Any]) -> None:
    if twins := [name for name, n in Counter(names).items() if n > 1]:
        raise UsageError(f'the results of several images would collide in {some(twins)}')
    if out.exists() and not out.is_dir():
        raise UsageError(f'--out-dir {out} is a file')
    for image in images:
        if image.parent.resolve() == out.resolve():
            raise UsageError(f'the output folder {out} holds {image}, which would be overwritten')
    check_outputs([out / name for name in names], [*images, *filter(None, inputs)])


def _objects(found: Prediction) -> Iterator[dict[str, Any]]:
    columns = found.labels.tolist(), found.names, found.scores.tolist(), found.boxes.tolist()
    for i, (label, name, score, box) in enumerate(zip(*columns)):
        entry = dict(label=label, name=name, score=score, box=box)
        if found.masks is not None:
            entry['mask'] = encode(patches_of(found.masks)[i], found.shape)
        yield entry


def _segments(label_map: np.ndarray, classes: Sequence[str]) -> list[dict[str, Any]]:
    counts = pictures.pixel_counts(label_map)
    return [dict(label=label, name=classes[label], pixels=n) for label, n in counts.items()]


def _features(predictor: Predictor, pixels: np.ndarray, layout: list[tiles.Tile]) -> Image.Image:
    """Of a tiled image, the tile nearest to its middle: the backbone never sees the whole."""
    middle = np.array(pixels.shape[1::-1] * 2) / 2
    x1, y1, x2, y2 = min(layout, key=lambda tile: np.square(tile - middle).sum())
    maps = predictor._model.feature_maps(pixels[y1:y2, x1:x2])
    return pictures.feature_panels(maps, (y2 - y1, x2 - x1))


def _save(picture: Image.Image, path: Path) -> None:
    with replacing(path) as partial:
        picture.save(partial, compress_level=1)  # the default takes seconds on a large image


def _dump(content: Any, path: Path) -> None:
    with replacing(path) as partial:
        partial.write_text(json.dumps(content))

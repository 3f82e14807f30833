"""What `infer` does: find the images, and write a picture and JSON for each."""

from __future__ import annotations

import json
import os
import shutil
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

from PIL import Image
from tqdm import tqdm

from ... import log
from ...errors import UsageError
from ...files import replacing
from ..data.folders import images_in, some
from ..runs.outputs import check_outputs
from . import pictures, tiles
from .coco_output import CocoResults
from .predictor import Predictor
from .results import Prediction, encode

COCO_FILE = 'results.coco.json'
# The layout that CVAT imports. The images are copied, or a tool would find our pictures instead.
COCO_LABELS, COCO_IMAGES = 'coco/annotations/instances_default.json', 'coco/images/default'


def find_images(paths: Sequence[str]) -> dict[Path, Path]:
    """Map each image to its path within the folder that was given, or else to its name.

    If two would then have one name, all are named from the folder that holds them all.
    """
    names: dict[Path, Path] = {}
    for path in (Path(text).expanduser() for text in paths):
        if not path.exists():
            raise UsageError(f'the image {path} does not exist')
        root, found = (path, images_in(path)) if path.is_dir() else (path.parent, [path])
        if not found:
            raise UsageError(f'the folder {path} has no images')
        names.update({image: image.relative_to(root) for image in found})
    if len({name.with_suffix('') for name in names.values()}) < len(names):
        common = os.path.commonpath([os.path.abspath(image.parent) for image in names])
        return {image: Path(os.path.relpath(image, common)) for image in names}
    return names


def write_predictions(
    predictor: Predictor,
    images: dict[Path, Path],
    out: Path,
    features: bool = False,
    coco: bool = False,
    coco_ids: Path | None = None,
) -> None:
    """Write each image's results into `out`, under the name that `find_images` gave it.

    Raises:
        UsageError: at the end, listing each image that could not be read or its results written.
    """
    model, has_results = predictor.model, coco or bool(coco_ids)
    if has_results and model.is_segmenter:
        raise UsageError("--coco lists objects, and a segmenter's labels are in NAME.mask.png")
    if out.exists() and not out.is_dir():
        raise UsageError(f'--out-dir {out} is a file')
    suffixes = ['.png', '.json', *['.mask.png'] * model.is_segmenter, *['.features.png'] * features]
    files = [out / name.with_suffix(suffix) for name in images.values() for suffix in suffixes]
    files += [out / COCO_FILE] * has_results
    files += [out / COCO_LABELS, *(out / COCO_IMAGES / name for name in images.values())] * coco
    if twins := [file for file, count in Counter(files).items() if count > 1]:
        raise UsageError(f'the results of several images would collide in {some(twins)}')
    for image, name in images.items():
        if image.parent.resolve() == (out / name).parent.resolve():
            raise UsageError(f'the output folder {out} holds {image}, which would be overwritten')
    check_outputs(files, [*images, model.cfg.filename, model.checkpoint, *filter(None, [coco_ids])])
    results = CocoResults(images, model.classes, coco_ids) if has_results else None

    failures = []
    for image, name in tqdm(images.items(), 'Predicting', leave=False, disable=None):
        try:
            found, objects = _write_results(predictor, image, out / name, features)
            if results and coco:
                with replacing(out / COCO_IMAGES / name) as partial:
                    shutil.copyfile(image, partial)
                results.add_labels(image, name.as_posix(), found)
            if results:
                results.add(image, name.as_posix(), objects)
        except UsageError as error:
            failures.append(str(error) if str(image) in str(error) else f'{image}: {error}')
        except OSError as error:
            failures.append(f'the results of {image} cannot be written: {error}')
    if results:
        _save(results.results, out / COCO_FILE)
    if results and coco:
        _save(results.dataset(), out / COCO_LABELS)
    if done := len(images) - len(failures):
        print(f'Wrote the results for {done} image{"s" * (done > 1)} to {out}')
    if failures:
        listed = ''.join(f'\n  {failure}' for failure in failures)
        raise UsageError(f'{len(failures)} of {len(images)} images were left out:{listed}')


def _write_results(
    predictor: Predictor, image: Path, target: Path, features: bool
) -> tuple[Prediction, list[dict]]:
    """Write an image's files, with their suffixes on `target`. Return its objects in both forms."""
    model = predictor.model
    pixels = model.read(image)
    view = predictor.view(pixels)
    x1, y1, x2, y2 = tiles.middle(view.tiles)
    if (count := len(view.tiles)) > 1 or view.scale != 1:
        how = f'in {count} tiles of {x2 - x1}x{y2 - y1}' if count > 1 else 'whole'
        log.info(f'{image} is seen at scale {view.scale:.3g}, {how}')
    (found,) = predictor.predict_views([pixels], [view])
    _save(pictures.draw(model.picture(pixels), found), target.with_suffix('.png'))
    if features:  # of the tile nearest to the middle, since the backbone never sees more than one
        maps = model.feature_maps(view.shrink(pixels)[y1:y2, x1:x2])
        _save(pictures.feature_panels(maps, x2 - x1, y2 - y1), target.with_suffix('.features.png'))
    listed: dict = dict(objects=list(_objects(found)))
    if found.label_map is not None and model.is_segmenter:
        _save(Image.fromarray(found.label_map), mask := target.with_suffix('.mask.png'))
        counts = pictures.label_counts(found.label_map).items()
        segments = [dict(label=label, name=found.classes[label], pixels=n) for label, n in counts]
        listed = dict(mask=mask.name, segments=segments)
    about = dict(image=str(image), scale=found.scale, tiles=found.tiles)
    _save(dict(about, **listed), target.with_suffix('.json'))
    return found, listed.get('objects', [])


def _objects(found: Prediction) -> Iterator[dict]:
    columns = found.labels.tolist(), found.names, found.scores.tolist(), found.boxes.tolist()
    for i, (label, name, score, box) in enumerate(zip(*columns)):
        mask = dict(mask=encode(found.masks.patches[i], found.shape)) if found.masks else {}
        yield dict(label=label, name=name, score=score, box=box, **mask)


def _save(content: Image.Image | dict | list, path: Path) -> None:
    with replacing(path) as partial:
        if isinstance(content, Image.Image):
            content.save(partial, compress_level=1)  # the default takes seconds on a large image
        else:
            partial.write_text(json.dumps(content))

"""`swin-backbone infer`: finding the images, and writing a picture and JSON for each."""

from __future__ import annotations

import json
import os
import shutil
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from PIL import Image
from tqdm import tqdm

from ... import log
from ...errors import UsageError
from ...files import replacing
from ..data.folders import images_in
from ..runs.outputs import check_outputs
from ..wording import count_of, short_list
from . import pictures, tiles
from .coco_output import CocoResults
from .model import TrainedModel
from .predictor import Predictor
from .results import Prediction, encode_rle

COCO_RESULTS = 'results.coco.json'
# The layout that CVAT imports. The images are copied, or a tool would find our pictures instead.
COCO_LABELS, COCO_IMAGES = 'coco/annotations/instances_default.json', 'coco/images/default'


@dataclass(frozen=True)
class Outputs:
    """What `infer` writes, and where. Each field is one of its flags."""

    out_dir: Path
    features: bool = False
    coco: bool = False
    coco_ids: Path | None = None

    @property
    def has_coco_results(self) -> bool:
        return self.coco or self.coco_ids is not None

    def files(self, names: Sequence[Path], is_segmenter: bool) -> list[Path]:
        """Return every file that is written for images of these names."""
        suffixes = ['.png', '.json']
        if is_segmenter:
            suffixes.append('.mask.png')
        if self.features:
            suffixes.append('.features.png')
        files = [name.with_suffix(suffix) for name in names for suffix in suffixes]
        if self.has_coco_results:
            files.append(Path(COCO_RESULTS))
        if self.coco:
            files += [Path(COCO_LABELS), *(COCO_IMAGES / name for name in names)]
        return [self.out_dir / file for file in files]


def find_images(paths: Sequence[str]) -> dict[Path, Path]:
    """Return each image's name: its path within the folder that was given, or its file name.

    If two would then have one name, all are named from the folder that holds them all.
    """
    names: dict[Path, Path] = {}
    for path in (Path(text).expanduser() for text in paths):
        if not path.exists():
            raise UsageError(f'the image {path} does not exist')
        root, images = (path, images_in(path)) if path.is_dir() else (path.parent, [path])
        if not images:
            raise UsageError(f'the folder {path} has no images')
        names.update({image: image.relative_to(root) for image in images})
    if len({name.with_suffix('') for name in names.values()}) < len(names):
        common = os.path.commonpath([os.path.abspath(image.parent) for image in names])
        return {image: Path(os.path.relpath(image, common)) for image in names}
    return names


def write_predictions(predictor: Predictor, images: dict[Path, Path], outputs: Outputs) -> None:
    """Write each image's results, under the name that `find_images` gave it.

    Raises:
        UsageError: at the end, listing each image that could not be read or its results written.
    """
    _check_outputs(predictor.model, images, outputs)
    out_dir, coco = outputs.out_dir, CocoResults(images, predictor.classes, outputs.coco_ids)
    failures = []
    for image, name in tqdm(images.items(), 'Predicting', leave=False, disable=None):
        try:
            prediction, objects = _write_one(predictor, image, out_dir / name, outputs.features)
            if outputs.coco:
                with replacing(out_dir / COCO_IMAGES / name) as partial:
                    shutil.copyfile(image, partial)
                coco.add_labels(image, name.as_posix(), prediction)
            if outputs.has_coco_results:
                coco.add_results(image, name.as_posix(), objects)
        except UsageError as error:
            failures.append(str(error) if str(image) in str(error) else f'{image}: {error}')
        except OSError as error:
            failures.append(f'the results of {image} cannot be written: {error}')
    if outputs.has_coco_results:
        _save_json(coco.results, out_dir / COCO_RESULTS)
    if outputs.coco:
        _save_json(coco.dataset(), out_dir / COCO_LABELS)

    if len(failures) < len(images):
        done = count_of(len(images) - len(failures), 'image')
        print(f'Wrote the results for {done} to {out_dir}')
    if failures:
        listed = ''.join(f'\n  {failure}' for failure in failures)
        raise UsageError(f'{len(failures)} of {len(images)} images were left out:{listed}')


def _check_outputs(model: TrainedModel, images: dict[Path, Path], outputs: Outputs) -> None:
    """Refuse, before any work, outputs that would replace an input or each other."""
    out_dir = outputs.out_dir
    if outputs.has_coco_results and model.is_segmenter:
        raise UsageError("--coco lists objects, and a segmenter's labels are in NAME.mask.png")
    if out_dir.exists() and not out_dir.is_dir():
        raise UsageError(f'--out-dir {out_dir} is a file')
    files = outputs.files(list(images.values()), model.is_segmenter)
    repeated = [file for file, count in Counter(files).items() if count > 1]
    if repeated:
        raise UsageError(f'the results of several images would collide in {short_list(repeated)}')
    for image, name in images.items():
        if image.parent.resolve() == (out_dir / name).parent.resolve():
            raise UsageError(
                f'the output folder {out_dir} holds {image}, which would be overwritten'
            )
    inputs = [*images, model.cfg.filename, model.checkpoint]
    if outputs.coco_ids:
        inputs.append(outputs.coco_ids)
    check_outputs(files, inputs)


def _write_one(
    predictor: Predictor, image: Path, target: Path, with_features: bool
) -> tuple[Prediction, list[dict]]:
    """Write an image's files, with their suffixes on `target`.

    Returns its prediction, and its objects as the JSON lists them.
    """
    model = predictor.model
    pixels = model.read(image)
    view = predictor.view(pixels)
    x1, y1, x2, y2 = tiles.middle(view.tiles)
    if len(view.tiles) > 1:
        tiling = f'{len(view.tiles)} tiles of {x2 - x1}x{y2 - y1}'
        log.info(f'{image} is seen at scale {view.scale:.3g}, in {tiling}')
    elif view.scale != 1:
        log.info(f'{image} is seen at scale {view.scale:.3g}, whole')

    (prediction,) = predictor.predict_views([pixels], [view])
    _save_picture(pictures.draw(model.picture(pixels), prediction), target.with_suffix('.png'))
    if with_features:  # of the middle tile, since the backbone never sees more than one
        maps = model.feature_maps(view.shrink(pixels)[y1:y2, x1:x2])
        panels = pictures.feature_panels(maps, x2 - x1, y2 - y1)
        _save_picture(panels, target.with_suffix('.features.png'))

    content: dict = dict(image=str(image), scale=prediction.scale, tiles=prediction.tiles)
    if model.is_segmenter and prediction.label_map is not None:
        mask_file = target.with_suffix('.mask.png')
        _save_picture(Image.fromarray(prediction.label_map), mask_file)
        content['mask'] = mask_file.name
        content['segments'] = [
            dict(label=label, name=prediction.classes[label], pixels=count)
            for label, count in pictures.label_counts(prediction.label_map).items()
        ]
    else:
        content['objects'] = _objects_as_json(prediction)
    _save_json(content, target.with_suffix('.json'))
    return prediction, content.get('objects', [])


def _objects_as_json(prediction: Prediction) -> list[dict]:
    objects = []
    for i, name in enumerate(prediction.names):
        label, score = prediction.labels[i].item(), prediction.scores[i].item()
        entry = dict(label=label, name=name, score=score, box=prediction.boxes[i].tolist())
        if prediction.masks:
            entry['mask'] = encode_rle(prediction.masks.patches[i], prediction.shape)
        objects.append(entry)
    return objects


def _save_picture(picture: Image.Image, path: Path) -> None:
    with replacing(path) as partial:
        picture.save(partial, compress_level=1)  # the default takes seconds on a large image


def _save_json(content: dict | list, path: Path) -> None:
    with replacing(path) as partial:
        partial.write_text(json.dumps(content))

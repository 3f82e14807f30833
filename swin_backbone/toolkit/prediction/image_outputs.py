"""The files that `infer` writes for one image: its pictures, its label map and its JSON."""

from __future__ import annotations

import json
from pathlib import Path

from PIL import Image

from ... import log
from ..overwriting import output_file, remove_output
from . import pictures, tiles
from .predictor import Predictor
from .results import Prediction, encode_rle

SUFFIXES = ('.json', '.mask.png', '.features.png', '.png')


def write_image_outputs(
    predictor: Predictor, image: Path, target: Path, with_features: bool
) -> tuple[Prediction, list[dict]]:
    """Write an image's files, with their suffixes on `target`, in place of all the earlier ones.

    Returns its prediction, and its objects as the JSON lists them.
    """
    for suffix in SUFFIXES:  # first, since they may be of another image of this name
        remove_output(target.with_suffix(suffix))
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
    save_json(content, target.with_suffix('.json'))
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
    with output_file(path) as partial:
        picture.save(partial, compress_level=1)  # the default takes seconds on a large image


def save_json(content: dict | list, path: Path) -> None:
    with output_file(path) as partial:
        partial.write_text(json.dumps(content))

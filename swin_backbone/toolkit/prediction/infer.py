"""`swin-backbone infer`: checking where the results go, and writing those of every image."""

from __future__ import annotations

import json
import os
import shutil
from collections import Counter
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from tqdm import tqdm

from ...errors import UsageError
from ...files import replacing, replacing_text
from ..devices import is_out_of_memory
from ..overwriting import output_folder, remove_output, require_replaceable
from ..runs.outputs import check_outputs
from ..wording import count_of, short_list
from .coco_output import CocoResults
from .image_outputs import SUFFIXES, save_json, write_image_outputs
from .model import TrainedModel
from .predictor import Predictor

COCO_RESULTS, COCO_DATASET = 'results.coco.json', 'coco'
# The layout that CVAT imports. The images are copied, or a tool would find our pictures instead.
COCO_LABELS, COCO_IMAGES = 'annotations/instances_default.json', 'images/default'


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
        """Return the files that are written for images of these names, but for the data set."""
        suffixes = ['.png', '.json']
        if is_segmenter:
            suffixes.append('.mask.png')
        if self.features:
            suffixes.append('.features.png')
        files = [name.with_suffix(suffix) for name in names for suffix in suffixes]
        if self.has_coco_results:
            files.append(Path(COCO_RESULTS))
        return [self.out_dir / file for file in files]

    def replaced(self, names: Sequence[Path]) -> list[Path]:
        """Return the earlier files that go: these names' results, and COCO's list of them."""
        files = [(self.out_dir / name).with_suffix(end) for name in names for end in SUFFIXES]
        files = [file for file in files if os.path.isfile(file)]
        results = self.out_dir / COCO_RESULTS
        if results.is_file() and (files or self.has_coco_results):
            files.append(results)
        return files


def write_predictions(predictor: Predictor, images: dict[Path, Path], outputs: Outputs) -> None:
    """Write each image's results, under the name that `find_images` gave it.

    Raises:
        UsageError: at the end, listing each image that has no results, and why.
    """
    _check_outputs(predictor.model, images, outputs)
    out_dir, coco = outputs.out_dir, CocoResults(images, predictor.classes, outputs.coco_ids)
    with ExitStack() as stack:
        dataset = None
        if outputs.coco:
            dataset = stack.enter_context(output_folder(out_dir / COCO_DATASET))
        if out_dir / COCO_RESULTS in outputs.replaced(list(images.values())):
            remove_output(out_dir / COCO_RESULTS)
            if not outputs.has_coco_results:
                print(f'Deleted {out_dir / COCO_RESULTS}, which lists results that are replaced')
        failures = _write_each(predictor, images, outputs, coco, dataset)
        if len(failures) == len(images):  # and an earlier data set stays
            raise _left_out_error(failures, len(images))
        if dataset:
            with replacing_text(dataset / COCO_LABELS) as stream:
                json.dump(coco.dataset(), stream)
    if outputs.has_coco_results:
        save_json(coco.results, out_dir / COCO_RESULTS)
    print(f'Wrote the results for {count_of(len(images) - len(failures), "image")} to {out_dir}')
    if failures:
        raise _left_out_error(failures, len(images))


def _write_each(
    predictor: Predictor,
    images: dict[Path, Path],
    outputs: Outputs,
    coco: CocoResults,
    dataset: Path | None,
) -> list[str]:
    """Write each image's files, and add it to `coco` and `dataset`. Returns why any was not."""
    failures = []
    for image, name in tqdm(images.items(), 'Predicting', leave=False, disable=None):
        try:
            target = outputs.out_dir / name
            prediction, objects = write_image_outputs(predictor, image, target, outputs.features)
            if dataset:
                with replacing(dataset / COCO_IMAGES / name) as partial:
                    shutil.copyfile(image, partial)
                coco.add_labels(image, name.as_posix(), prediction)
            if outputs.has_coco_results:
                coco.add_results(image, name.as_posix(), objects)
        except UsageError as error:
            if error.__cause__ and is_out_of_memory(error.__cause__):
                failures.append(f'{image} ran out of memory as it was read. Cut it into parts')
            else:
                failures.append(str(error) if str(image) in str(error) else f'{image}: {error}')
        except OSError as error:
            failures.append(f'the results of {image} cannot be written: {error}')
        except Exception as error:
            if not is_out_of_memory(error):
                raise
            failures.append(f'{image} ran out of memory. A smaller --tile or --scale needs less')
    return failures


def _left_out_error(failures: list[str], total: int) -> UsageError:
    listed = ''.join(f'\n  {failure}' for failure in failures)
    return UsageError(f'{len(failures)} of {total} images were left out:{listed}')


def _check_outputs(model: TrainedModel, images: dict[Path, Path], outputs: Outputs) -> None:
    """Refuse, before any work, outputs that would replace an input, each other, or changes."""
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
    replaced = outputs.replaced(list(images.values()))
    if outputs.coco:
        dataset = out_dir / COCO_DATASET
        for file in [*inputs, *files]:
            if Path(file).resolve().is_relative_to(dataset.resolve()):
                raise UsageError(
                    f'{file} is in {dataset}, which --coco replaces. Choose another --out-dir'
                )
        replaced.append(dataset)
    check_outputs([*files, *replaced], inputs)
    require_replaceable(replaced)

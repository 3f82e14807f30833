"""Hooks that stop `test` from giving wrong metrics, or writing over anyone's files."""

from __future__ import annotations

from collections import Counter
from contextlib import suppress
from pathlib import Path
from typing import Any

from mmengine.dist import barrier
from mmengine.hooks import Hook
from mmengine.runner import Runner

from ...errors import UsageError
from ..config.lookup import is_segmenter, is_text_prompted, leaf_datasets
from ..overwriting import record_output, require_replaceable
from ..runs.checkpoints import require_same_classes, require_whole_model
from ..runs.outputs import check_outputs
from ..wording import short_list


class WholeModelGuard(Hook):
    """Refuses a checkpoint that lacks a head, or has other classes. mmengine would accept it."""

    def after_load_checkpoint(self, runner: Runner, checkpoint: dict) -> None:
        require_whole_model(runner.model, checkpoint, runner.cfg.load_from)
        if not is_text_prompted(runner.cfg):
            metainfo = getattr(runner.test_dataloader.dataset, 'metainfo', None)
            require_same_classes(metainfo, checkpoint, runner.cfg.load_from)


class OutputFolderGuard(Hook):
    """Refuses output folders that hold data or changed files, and records what is written there.

    The toolboxes name a picture after its image, as labels are named.
    """

    def __init__(self, folders: list[Path]) -> None:
        self.folders = folders

    def before_test(self, runner: Runner) -> None:
        if not self.folders:
            return
        dataset = runner.test_dataloader.dataset
        infos = map(dataset.get_data_info, range(len(dataset)))
        keys = ('img_path', 'seg_map_path')
        inputs = [Path(info[key]) for info in infos for key in keys if info.get(key)]
        names = {name for file in inputs for name in (file.name, f'{file.stem}.png')}
        check_outputs((folder / name for folder in self.folders for name in names), inputs)
        loaders = (runner.cfg[key] for key in runner.cfg if key.endswith('_dataloader'))
        for loader in filter(None, loaders):
            for leaf in leaf_datasets(loader.dataset):
                root, prefixes = leaf.get('data_root') or '', leaf.get('data_prefix') or {}
                check_outputs(self.folders, [Path(root, prefix) for prefix in prefixes.values()])

        images = {dataset.get_data_info(i)['img_path'] for i in range(len(dataset))}
        outputs = [file for image in sorted(images) for file in _outputs_of(runner, Path(image))]
        repeated = [file for file, count in Counter(outputs).items() if count > 1]
        if repeated:
            raise UsageError(
                f'the results of several images would collide in {short_list(repeated)}. '
                'swin-backbone infer keeps their folders'
            )
        require_replaceable(outputs)
        barrier()  # so that no rank writes while another checks

    def after_test_iter(self, runner: Runner, outputs: Any = (), **_: Any) -> None:
        if not self.folders:
            return
        for sample in outputs:
            for file in filter(Path.is_file, _outputs_of(runner, Path(sample.img_path))):
                with suppress(FileNotFoundError):  # another rank records the same image
                    record_output(file)


def _outputs_of(runner: Runner, image: Path) -> list[Path]:
    """Return the label map and the picture that the toolbox writes for an image, if it does."""
    drawing = runner.cfg.get('default_hooks', {}).get('visualization') or {}
    if not is_segmenter(runner.cfg):
        folder = drawing.get('test_out_dir')
        return [Path(runner.work_dir, runner.timestamp, folder, image.name)] if folder else []
    folders = (getattr(metric, 'output_dir', None) for metric in runner.test_evaluator.metrics)
    files = [Path(folder, f'{image.stem}.png') for folder in folders if folder]
    folder = (runner.cfg.get('visualizer') or {}).get('save_dir')
    if folder and drawing.get('draw'):
        files.append(Path(folder, 'vis_data/vis_image', f'test_{image.name}_{runner.iter}.png'))
    return files

"""Hooks that stop `test` from giving a wrong score, or writing over the data."""

from __future__ import annotations

from pathlib import Path

from mmengine.hooks import Hook
from mmengine.runner import Runner

from ..config.lookup import leaf_datasets, reads_classes_as_text
from ..runs.checkpoints import require_same_classes, require_whole_model
from ..runs.outputs import check_outputs


class WholeModelGuard(Hook):
    """Refuses a checkpoint that lacks a head, or has other classes. mmengine would score it."""

    def after_load_checkpoint(self, runner: Runner, checkpoint: dict) -> None:
        require_whole_model(runner.model, checkpoint, runner.cfg.load_from)
        if not reads_classes_as_text(runner.cfg):
            metainfo = getattr(runner.test_dataloader.dataset, 'metainfo', None)
            require_same_classes(metainfo, checkpoint, runner.cfg.load_from)


class PicturesGuard(Hook):
    """Refuses output folders that hold data: a picture is named after its image, as labels are."""

    def __init__(self, folders: list[Path]) -> None:
        self.folders = folders

    def before_test(self, runner: Runner) -> None:
        if not self.folders:
            return
        dataset = runner.test_dataloader.dataset
        items = map(dataset.get_data_info, range(len(dataset)))
        files = [Path(i[key]) for i in items for key in ('img_path', 'seg_map_path') if i.get(key)]
        names = {name for file in files for name in (file.name, f'{file.stem}.png')}
        check_outputs((folder / name for folder in self.folders for name in names), files)
        for loader in (runner.cfg[key] for key in runner.cfg if key.endswith('_dataloader')):
            for leaf in leaf_datasets(loader.dataset) if loader else ():
                prefixes = (leaf.get('data_prefix') or {}).values()
                check_outputs(
                    self.folders, [Path(leaf.get('data_root') or '', p) for p in prefixes]
                )

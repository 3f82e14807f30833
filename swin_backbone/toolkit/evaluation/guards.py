"""Hooks that stop `test` from giving wrong metrics, or writing over the data."""

from __future__ import annotations

from pathlib import Path

from mmengine.hooks import Hook
from mmengine.runner import Runner

from ..config.lookup import is_text_prompted, leaf_datasets
from ..runs.checkpoints import require_same_classes, require_whole_model
from ..runs.outputs import check_outputs


class WholeModelGuard(Hook):
    """Refuses a checkpoint that lacks a head, or has other classes. mmengine would accept it."""

    def after_load_checkpoint(self, runner: Runner, checkpoint: dict) -> None:
        require_whole_model(runner.model, checkpoint, runner.cfg.load_from)
        if not is_text_prompted(runner.cfg):
            metainfo = getattr(runner.test_dataloader.dataset, 'metainfo', None)
            require_same_classes(metainfo, checkpoint, runner.cfg.load_from)


class OutputFolderGuard(Hook):
    """Refuses output folders that hold data: a picture is named after its image, as labels are."""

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

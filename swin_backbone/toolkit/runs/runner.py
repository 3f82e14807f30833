"""mmengine's Runner, made to work without GPUs, to name faults, and to survive being killed."""

from __future__ import annotations

import traceback
from pathlib import Path
from typing import Any

from mmengine.device import get_device
from mmengine.dist import is_main_process, master_only
from mmengine.hooks import CheckpointHook
from mmengine.model import MMDistributedDataParallel, revert_sync_batchnorm
from mmengine.optim import OptimWrapperDict
from mmengine.runner import EpochBasedTrainLoop, IterBasedTrainLoop, Runner
from torch import nn

from ...errors import CheckpointError, UsageError
from ...files import replacing
from ..config_tree import leaf_datasets
from ..data.checks import check_built
from .hooks import CurvesHook, SafeCheckpointHook, SameStatisticsHook, WholeModelHook
from .resume import ResumedEpochLoop, ResumedIterLoop

_RESUMED_LOOPS = {
    'IterBasedTrainLoop': ResumedIterLoop,
    IterBasedTrainLoop: ResumedIterLoop,
    'EpochBasedTrainLoop': ResumedEpochLoop,
    EpochBasedTrainLoop: ResumedEpochLoop,
}


class SwinRunner(Runner):
    """It swaps classes as it builds them, so the config that it saves still runs on stock tools."""

    @property
    def checkpoint_hooks(self) -> list[CheckpointHook]:
        return [hook for hook in self.hooks if isinstance(hook, CheckpointHook)]

    def build_model(self, model: Any) -> nn.Module:
        try:
            return super().build_model(model)
        except (TypeError, ValueError, KeyError) as error:
            place = traceback.extract_tb(error.__traceback__)[-1]
            raise UsageError(
                f'the model of {self.cfg.filename} cannot be built: {error} '
                f'({Path(place.filename).name}, line {place.lineno})'
            ) from error

    def wrap_model(self, model_wrapper_cfg: Any, model: nn.Module) -> nn.Module:
        if not self.distributed or get_device() != 'cpu':
            return super().wrap_model(model_wrapper_cfg, model)
        options = {
            'broadcast_buffers': False,
            'find_unused_parameters': self.cfg.get('find_unused_parameters', False),
            **(model_wrapper_cfg or {}),
        }
        if (
            kind := options.pop('type', 'MMDistributedDataParallel')
        ) != 'MMDistributedDataParallel':
            raise UsageError(f'model_wrapper_cfg of type {kind} needs GPUs')
        return MMDistributedDataParallel(module=revert_sync_batchnorm(model), **options)

    def build_optim_wrapper(self, optim_wrapper: Any) -> Any:
        built = super().build_optim_wrapper(optim_wrapper)
        # With a paramwise_cfg, mmengine's groups are ConfigDicts, on which torch.compile fails.
        for wrapper in built.values() if isinstance(built, OptimWrapperDict) else [built]:
            groups = wrapper.optimizer.param_groups
            groups[:] = map(dict, groups)
        return built

    def register_hooks(self, default_hooks: Any = None, custom_hooks: Any = None) -> None:
        super().register_hooks(default_hooks, custom_hooks)
        for hook in self.checkpoint_hooks:
            if type(hook) is CheckpointHook:
                hook.__class__ = SafeCheckpointHook
        self.register_hook(CurvesHook(), 'LOW')
        if self.distributed and get_device() == 'cpu':
            self.register_hook(SameStatisticsHook(), 'HIGHEST')

    @staticmethod
    def build_dataloader(dataloader: Any, seed: Any = None, diff_rank_seed: bool = False) -> Any:
        try:
            built = Runner.build_dataloader(dataloader, seed, diff_rank_seed)
        except ValueError as error:
            if 'need at least one array' not in str(error):  # how an empty data set fails
                raise
            leaf = leaf_datasets(dataloader['dataset'])[0]
            where = Path(leaf.get('data_root') or '', leaf.get('ann_file') or '')
            raise UsageError(
                f'the data set in {where} is empty: check its classes, img_suffix and filter_cfg'
            ) from error
        if is_main_process():
            check_built(built.dataset)
        return built

    def build_train_loop(self, loop: Any) -> Any:
        if self._resume and isinstance(loop, dict):
            loop = dict(loop)
            if 'by_epoch' in loop and 'type' not in loop:
                loop['type'] = EpochBasedTrainLoop if loop.pop('by_epoch') else IterBasedTrainLoop
            loop['type'] = _RESUMED_LOOPS.get(loop['type'], loop['type'])
        return super().build_train_loop(loop)

    def test(self) -> dict:
        self.register_hook(WholeModelHook(), 'LOWEST')
        return super().test()

    def resume(self, filename: str, *args: Any, **kwargs: Any) -> None:
        try:
            super().resume(filename, *args, **kwargs)
        except ValueError as error:
            if 'parameter group' not in str(error):
                raise
            raise CheckpointError(
                f"{filename} cannot be resumed: its optimizer's groups differ from this run's. "
                'SwinBackbone leaves frozen stages (frozen_stages) and unused ones (out_indices) '
                'out of the optimizer, where stock keeps them. Resume with the backbone and '
                'paramwise_cfg that began the run, or give the file as load_from'
            ) from error

    @master_only
    def save_checkpoint(self, out_dir: str, filename: str, *args: Any, **kwargs: Any) -> None:
        if not all(parameter.isfinite().all() for parameter in self.model.parameters()):
            raise UsageError(
                f'training has diverged: some weights are NaN or infinite, so {filename} is not '
                'written. Lower the learning rate, or set clip_grad'
            )
        if '://' in out_dir:  # an object store replaces whole files by itself
            return super().save_checkpoint(out_dir, filename, *args, **kwargs)
        path = Path(out_dir, filename)
        try:
            with replacing(path) as partial:
                super().save_checkpoint(str(partial.parent), partial.name, *args, **kwargs)
        except OSError as error:
            raise UsageError(
                f'{path} cannot be written: {error.strerror}. '
                'The checkpoint before it is whole, and --resume continues from there'
            ) from error

    @master_only
    def dump_config(self) -> None:
        # A resumed run is often given this very file.
        with replacing(Path(self.work_dir, Path(self.cfg.filename).name)) as partial:
            self.cfg.dump(str(partial))

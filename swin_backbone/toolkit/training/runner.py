"""mmengine's Runner, made to work without GPUs, to explain errors, and to survive being killed."""

from __future__ import annotations

import copy
import traceback
from pathlib import Path
from typing import Any

from mmengine.device import get_device
from mmengine.dist import master_only
from mmengine.evaluator import Evaluator
from mmengine.hooks import CheckpointHook
from mmengine.model import MMDistributedDataParallel, revert_sync_batchnorm
from mmengine.optim import OptimWrapperDict
from mmengine.registry import DATASETS, METRICS
from mmengine.runner import EpochBasedTrainLoop, IterBasedTrainLoop, Runner
from torch import nn

from ...errors import UsageError
from ...files import replacing
from ..autocast import mix_precision
from ..config.defined_checks import empty_dataset_error
from ..config.lookup import class_of, dicts_in, is_user_defined, leaf_datasets, type_name
from ..evaluation.metrics import QuietEvaluator
from ..runs.checkpoints import warn_of_unloaded_weights
from ..runs.directory import STOPPED, RunDirectory
from ..terminal import log_only, take_over_logger
from .children import shield_workers
from .divergence import require_finite_weights
from .hooks import SameStatisticsHook
from .loops import ResumedEpochLoop, ResumedIterLoop
from .optimizer import merge_steps
from .precision import choose_dtype, wrapper_for
from .safe_checkpoints import SafeCheckpointHook

_CLASSWISE_METRICS = dict(  # by name, so that only the toolbox in use is imported
    CocoMetric='swin_backbone.toolkit.data.for_mmdet.ClasswiseCocoMetric',
    VOCMetric='swin_backbone.toolkit.evaluation.mmdet_metrics.ClasswiseVOCMetric',
    IoUMetric='swin_backbone.toolkit.evaluation.mmseg_metrics.ClasswiseIoUMetric',
)
_CHECKPOINT_HOOKS = (CheckpointHook, 'CheckpointHook', 'mmengine.CheckpointHook')
_RESUMED_LOOPS = {
    'IterBasedTrainLoop': ResumedIterLoop,
    IterBasedTrainLoop: ResumedIterLoop,
    'EpochBasedTrainLoop': ResumedEpochLoop,
    EpochBasedTrainLoop: ResumedEpochLoop,
}


class SwinRunner(Runner):
    """Swaps in our classes as it builds, so the saved config still runs on the toolboxes' tools."""

    @property
    def checkpoint_hooks(self) -> list[CheckpointHook]:
        return [hook for hook in self.hooks if isinstance(hook, CheckpointHook)]

    def build_model(self, model: Any) -> nn.Module:
        self.mixed_dtype = choose_dtype(self.cfg)
        try:
            built = super().build_model(model)
        except (TypeError, ValueError, KeyError) as error:
            frame = traceback.extract_tb(error.__traceback__)[-1]
            raise UsageError(
                f'the model of {self.cfg.filename} cannot be built: {error} '
                f'({Path(frame.filename).name}, line {frame.lineno})'
            ) from error
        if self.mixed_dtype:
            mix_precision(built, get_device(), self.mixed_dtype)
        return built

    def wrap_model(self, model_wrapper_cfg: Any, model: nn.Module) -> nn.Module:
        if not self.distributed or get_device() != 'cpu':
            return super().wrap_model(model_wrapper_cfg, model)
        options = {
            'broadcast_buffers': False,
            'find_unused_parameters': self.cfg.get('find_unused_parameters', False),
            **(model_wrapper_cfg or {}),
        }
        kind = options.pop('type', 'MMDistributedDataParallel')
        if kind != 'MMDistributedDataParallel':
            raise UsageError(f'model_wrapper_cfg of type {kind} needs GPUs')
        return MMDistributedDataParallel(module=revert_sync_batchnorm(model), **options)

    def build_optim_wrapper(self, optim_wrapper: Any) -> Any:
        if isinstance(optim_wrapper, dict):
            optim_wrapper = wrapper_for(self.cfg, optim_wrapper, self.mixed_dtype)
        with log_only():  # it warns of each frozen parameter
            built = super().build_optim_wrapper(optim_wrapper)
        # With a paramwise_cfg, mmengine's groups are ConfigDicts, on which torch.compile fails.
        for wrapper in built.values() if isinstance(built, OptimWrapperDict) else [built]:
            groups = wrapper.optimizer.param_groups
            groups[:] = map(dict, groups)
            merge_steps(wrapper.optimizer)
        return built

    def build_logger(self, *args: Any, **kwargs: Any) -> Any:
        logger = super().build_logger(*args, **kwargs)
        take_over_logger(logger)
        return logger

    def build_evaluator(self, evaluator: Any) -> Any:
        evaluator = copy.deepcopy(evaluator)
        for metric in dicts_in(evaluator):
            classwise = _CLASSWISE_METRICS.get(type_name(metric))
            if classwise and not is_user_defined(class_of(self.cfg, METRICS, metric['type'])):
                metric['type'] = classwise
        with log_only():
            built = super().build_evaluator(evaluator)
        return QuietEvaluator(built.metrics) if type(built) is Evaluator else built

    def register_hook(self, hook: Any, priority: Any = None) -> None:
        if isinstance(hook, dict) and hook.get('type') in _CHECKPOINT_HOOKS:
            hook = dict(hook, type=SafeCheckpointHook)
        super().register_hook(hook, priority)

    def register_hooks(self, default_hooks: Any = None, custom_hooks: Any = None) -> None:
        super().register_hooks(default_hooks, custom_hooks)
        if self.distributed and get_device() == 'cpu':
            self.register_hook(SameStatisticsHook(), 'HIGHEST')

    @staticmethod
    def build_dataloader(dataloader: Any, seed: Any = None, diff_rank_seed: bool = False) -> Any:
        with log_only(warnings=False):
            try:
                built = Runner.build_dataloader(dataloader, seed, diff_rank_seed)
            except ValueError:
                _refuse_if_empty(dataloader['dataset'])
                raise
        if built is not dataloader:
            shield_workers(built)
        return built

    def build_train_loop(self, loop: Any) -> Any:
        if self.cfg.get('resume') and isinstance(loop, dict):
            loop = dict(loop)
            if 'by_epoch' in loop and 'type' not in loop:
                loop['type'] = EpochBasedTrainLoop if loop.pop('by_epoch') else IterBasedTrainLoop
            loop['type'] = _RESUMED_LOOPS.get(loop['type'], loop['type'])
        return super().build_train_loop(loop)

    def load_checkpoint(self, filename: str, *args: Any, **kwargs: Any) -> Any:
        with log_only():  # mmengine prints every key that does not match
            content = super().load_checkpoint(filename, *args, **kwargs)
        warn_of_unloaded_weights(self.model, content, filename)
        return content

    def resume(self, filename: str, *args: Any, **kwargs: Any) -> None:
        # On a GPU, AdamW's step counts would cost two synchronisations for each parameter.
        with log_only():  # `differences.py` has compared the classes, of which it would warn
            super().resume(filename, *args, **{'map_location': 'cpu', **kwargs})

    @master_only
    @log_only(prints=False)  # it uses a class that mmengine has deprecated
    def save_checkpoint(self, out_dir: str, filename: str, *args: Any, **kwargs: Any) -> None:
        require_finite_weights(self.model, filename)
        if '://' in out_dir:  # an object store replaces whole files by itself
            return super().save_checkpoint(out_dir, filename, *args, **kwargs)
        path = Path(out_dir, filename)
        try:
            with replacing(path) as partial:
                super().save_checkpoint(str(partial.parent), partial.name, *args, **kwargs)
        except OSError as error:
            remedy = 'the run has no checkpoint yet. Free some space, and start it again'
            if RunDirectory(self.work_dir).checkpoints():
                remedy = 'the checkpoint before it is whole. Free some space, and give --resume'
            raise UsageError(f'{path} cannot be written ({error.strerror}): {remedy}') from error
        if kwargs.get('save_optimizer', True) and filename != STOPPED:  # which it outdates
            Path(self.work_dir, STOPPED).unlink(missing_ok=True)

    def dump_config(self) -> None:
        """Save nothing: `Claim` saves a run's config, and `test` saves none."""


def _refuse_if_empty(dataset: Any) -> None:
    """Name an empty data set, on which mmengine fails with a message about arrays."""
    for leaf in leaf_datasets(dataset):
        if len(DATASETS.build(dict(leaf, serialize_data=False))) == 0:
            raise empty_dataset_error(leaf)

"""Training and scoring a config, from start to end."""

from __future__ import annotations

import copy
import os
import tempfile
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

from mmengine import dist
from mmengine.config import Config
from mmengine.device import get_device
from mmengine.hooks import Hook
from mmengine.registry import RUNNERS

from ...errors import UsageError
from ..config import require_toolbox
from .claim import Claim
from .config_text import ExactConfig
from .hooks import CurvesHook, WholeModelHook
from .launch import process_group
from .planning import Amend, Plan, plan_run, plan_test
from .progress import ProgressHook
from .ranks import copy_to_other_machines, on_first_rank
from .resume import ResumeHook, choose_checkpoint
from .runner import SwinRunner
from .scores import ScoresHook
from .stopping import StopHook
from .summary import summarise_test, summarise_training
from .terminal import quiet_terminal, quieten


def train(
    cfg: Config,
    resume: str | None = None,
    data: Any = None,
    classes: Sequence[str] | None = None,
    amend: Amend | None = None,
) -> Any:
    """Returns the finished Runner.

    Args:
        resume: 'auto', a checkpoint, or a run's directory.
        data: A path, or what `read_data` made of one.
        amend: Called on the first rank, once the config points at its data.
    """
    if not cfg.get('train_dataloader'):
        raise UsageError(f'the config {cfg.filename} has no train_dataloader')
    if get_device() == 'cpu' and 'AmpOptimWrapper' in str(cfg.optim_wrapper.get('type')):
        raise UsageError(
            "--amp, or optim_wrapper.type='AmpOptimWrapper', needs a GPU and finds none"
        )
    with quiet_terminal(), process_group(cfg), ExitStack() as stack:
        require_toolbox(cfg)
        restarts = dist.all_gather_object(int(os.environ.get('TORCHELASTIC_RESTART_COUNT', 0)))
        claim = Claim(cfg.work_dir)

        def plan() -> Plan:
            stack.enter_context(claim)
            file = choose_checkpoint(claim.run, cfg, resume, any(restarts))
            return plan_run(cfg, claim, file, data, classes, amend)

        saved, annotations, meta, resumption = on_first_rank(plan)
        copy_to_other_machines(annotations)
        live = resumption.applied_to(saved) if resumption else copy.deepcopy(saved)
        live.resume = resumption is not None

        def begin() -> Path:
            return on_first_rank(
                lambda: claim.begin(saved, resumption.file if resumption else None)
            )

        if 'runner_type' in live:  # it saves its config as it is built
            runner = _build_runner(live, str(begin()))
            runner.register_hook(_BeginHook(meta), 'HIGHEST')
        else:
            runner = _build_runner(live)
            runner.register_hook(_BeginHook(meta, begin), 'HIGHEST')
        scores = ScoresHook()
        closed = [stack.enter_context(closing(hook)) for hook in (ProgressHook(), StopHook())]
        resumed = [ResumeHook(resumption)] if resumption else []
        for hook in (scores, CurvesHook(), *closed, *resumed):
            runner.register_hook(hook, 'LOWEST')
        runner.train()
        if dist.is_main_process():
            summarise_training(runner, scores)
    return runner


def test(
    cfg: Config,
    data: Path | None = None,
    classes: Sequence[str] | None = None,
    amend: Amend | None = None,
    hooks: Sequence[Hook] = (),
) -> dict[str, float]:
    """Writes only a folder of logs in `cfg.work_dir`. `amend` is as in `train`."""
    with quiet_terminal(), process_group(cfg), ExitStack() as stack:
        require_toolbox(cfg)

        def plan() -> Plan:
            scratch = Path(stack.enter_context(tempfile.TemporaryDirectory()))
            return plan_test(cfg, scratch / 'annotations', data, classes, amend)

        live, annotations, *_ = on_first_rank(plan)
        copy_to_other_machines(annotations)
        runner = _build_runner(
            live, f'{Path(live.filename).stem}-tested.py' if 'runner_type' in live else None
        )
        for hook in (WholeModelHook(), stack.enter_context(closing(ProgressHook())), *hooks):
            runner.register_hook(hook, 'LOWEST')
        metrics = runner.test()
        summarise_test(runner, metrics)
    return metrics


class _BeginHook(Hook):
    """By `before_train` the data, the model and any checkpoint have proved to fit each other."""

    def __init__(self, meta: dict[str, Any], begin: Callable[[], Any] | None = None) -> None:
        self.meta, self.begin = meta, begin

    def before_train(self, runner: Any) -> None:
        if self.begin:
            self.begin()

    def before_save_checkpoint(self, runner: Any, checkpoint: dict) -> None:
        checkpoint['meta'].update(self.meta)


def _build_runner(cfg: Config, filename: str | None = None) -> Any:
    exact = ExactConfig.of(cfg, filename)
    if 'runner_type' not in cfg:
        return SwinRunner.from_cfg(exact)
    runner = RUNNERS.build(exact)
    quieten(runner.logger)
    return runner

"""Building the Runner for a finished config, with our hooks, and running it."""

from __future__ import annotations

import copy
from contextlib import closing
from pathlib import Path

from mmengine.config import Config
from mmengine.hooks import Hook
from mmengine.registry import RUNNERS
from mmengine.runner import Runner

from ...openmmlab.internals import config_as
from ..config.load import require_toolbox
from ..config.text import ExactConfig
from ..evaluation.crowded import CrowdedMasksHook
from ..evaluation.guards import PicturesGuard, WholeModelGuard
from ..evaluation.mistakes import MistakesHook
from ..runs.claim import Claim
from ..runs.resume import Plan
from ..terminal import quieten
from .class_matching import ContinuingHook
from .divergence import FiniteLossHook
from .hooks import AccelerateHook, CurvesHook, DeterminismHook
from .progress import ProgressHook
from .ranks import Ranks
from .resuming import ResumeHook
from .runner import SwinRunner
from .setups import edit_for_resuming
from .stopping import StopHook
from .summary import summarise_scoring, summarise_training
from .validation import ScoresHook


def run_training(plan: Plan, ranks: Ranks, claim: Claim | None) -> Runner:
    """Train as planned, and return the finished Runner. Only the first rank has a `claim`."""
    ranks.copy_to_other_machines(plan.annotations)
    cfg = copy.deepcopy(plan.cfg)
    edit_for_resuming(cfg, plan.resumed, plan.seed)
    start, scores = _StartHook(plan, ranks, claim), ScoresHook()
    # Another Runner than ours saves its config as it is built, so the run must start before.
    runner = _build_runner(cfg, start.start() if 'runner_type' in cfg else cfg.filename)
    runner.register_hook(start, 'HIGHEST')
    runner.register_hook(FiniteLossHook(), 'NORMAL')  # before a checkpoint is saved
    runner.register_hook(ContinuingHook(), 'HIGHEST')  # before an average reads the checkpoint
    runner.register_hook(CrowdedMasksHook())
    with closing(ProgressHook()) as progress, closing(StopHook()) as stop:
        resuming = [ResumeHook(plan.resumed, plan.has_new_schedule)] if plan.resumed else []
        for hook in (scores, CurvesHook(), progress, stop, *resuming):
            runner.register_hook(hook, 'LOWEST')
        runner.train()
    if ranks.is_first:
        summarise_training(runner, scores)
    return runner


def run_scoring(cfg: Config, picture_folders: list[Path]) -> dict[str, float]:
    """Score the config's checkpoint, and return its metrics."""
    other_name = f'{Path(cfg.filename).stem}-tested.py'  # under which another Runner may save it
    runner = _build_runner(cfg, other_name if 'runner_type' in cfg else cfg.filename)
    runner.register_hook(CrowdedMasksHook())
    mistakes = MistakesHook()
    with closing(ProgressHook()) as progress:
        for hook in (WholeModelGuard(), PicturesGuard(picture_folders), mistakes, progress):
            runner.register_hook(hook, 'LOWEST')
        metrics = runner.test()
    summarise_scoring(runner, metrics)
    mistakes.report(runner)
    return metrics


class _StartHook(Hook):
    """Starts the run in its directory once data, model and checkpoint have proved to fit."""

    def __init__(self, plan: Plan, ranks: Ranks, claim: Claim | None) -> None:
        self.plan, self.ranks, self.claim = plan, ranks, claim
        self.saved_config: str | None = None

    def start(self) -> str:
        """Returns the file of the saved config."""
        with self.ranks.waiting_for_first():
            if self.claim and not self.saved_config:
                self.saved_config = str(self.claim.begin(self.plan.cfg, self.plan.resumed))
        return self.ranks.from_first(self.saved_config)

    def before_train(self, runner: Runner) -> None:
        self.start()

    def before_save_checkpoint(self, runner: Runner, checkpoint: dict) -> None:
        checkpoint['meta'].update(self.plan.meta)


def _build_runner(cfg: Config, filename: str) -> Runner:
    require_toolbox(cfg)
    exact = config_as(ExactConfig, cfg, filename)
    if 'runner_type' in cfg:
        runner = RUNNERS.build(exact)
        quieten(runner.logger)
    else:
        runner = SwinRunner.from_cfg(exact)
    runner.register_hook(AccelerateHook(), 'HIGHEST')
    runner.register_hook(DeterminismHook(), 'HIGHEST')
    return runner

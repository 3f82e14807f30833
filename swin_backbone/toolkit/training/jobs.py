"""Building the Runner for a finished config, with our hooks, and running it."""

from __future__ import annotations

from contextlib import closing
from pathlib import Path

from mmengine.config import Config
from mmengine.hooks import Hook
from mmengine.registry import RUNNERS
from mmengine.runner import Runner

from ...files import replacing_text
from ...openmmlab.internals import config_as, last_checkpoint_opened_by
from ..config.load import require_toolbox
from ..config.text import ExactConfig
from ..config.text_prompted import require_language_model
from ..evaluation.crowded import CrowdedMasksHook
from ..evaluation.guards import OutputFolderGuard, WholeModelGuard
from ..evaluation.mistakes import MistakesHook
from ..runs.claim import Claim
from ..terminal import take_over_logger
from .class_matching import ClassMatchingHook
from .curves import CurvesHook
from .divergence import FiniteLossHook
from .failures import naming_missing_packages
from .hooks import AccelerateHook, DeterminismHook, FrozenStatisticsHook
from .plan import Plan
from .progress import ProgressHook
from .prompt_check import PromptCheckHook
from .ranks import Ranks
from .resuming import ResumeHook
from .runner import SwinRunner
from .samples import SamplesHook
from .stopping import StopHook
from .summary import summarise_test, summarise_training
from .validation import FirstWeightsHook, ValidationHook


def run_training(plan: Plan, ranks: Ranks, claim: Claim | None) -> Runner:
    """Train as planned, and return the finished Runner. Only the first rank has a `claim`."""
    ranks.copy_to_other_machines(plan.annotations)
    cfg = plan.runner_config()
    start, validation = _StartHook(plan, ranks, claim), ValidationHook()
    # Another Runner than ours saves its config as it is built, so the run must begin before.
    runner = _build_runner(cfg, start.begin_run() if 'runner_type' in cfg else cfg.filename)
    runner.register_hook(start, 'HIGHEST')
    runner.register_hook(FiniteLossHook(), 'NORMAL')  # before a checkpoint is saved
    runner.register_hook(ClassMatchingHook(), 'HIGHEST')  # before EMAHook reads the checkpoint
    runner.register_hook(FrozenStatisticsHook(), 'HIGHEST')
    runner.register_hook(PromptCheckHook())
    runner.register_hook(SamplesHook(plan.images_by_class))
    runner.register_hook(CrowdedMasksHook())
    with closing(ProgressHook()) as progress, closing(StopHook()) as stop:
        for hook in (validation, CurvesHook(), progress, stop):
            runner.register_hook(hook, 'LOWEST')
        if plan.resumed:
            runner.register_hook(ResumeHook(plan.resumed, plan.has_new_schedule), 'LOWEST')
        runner.register_hook(FirstWeightsHook(), 'LOWEST')  # when all others are ready
        with last_checkpoint_opened_by(replacing_text):  # and not in the locale's encoding
            runner.train()
    if ranks.is_first:
        summarise_training(runner, validation)
    return runner


@naming_missing_packages()
def run_test(cfg: Config, output_folders: list[Path]) -> dict[str, float]:
    """Evaluate the config's checkpoint, and return its metrics.

    Args:
        output_folders: Those that get a picture or a label map for each image.
    """
    other_name = f'{Path(cfg.filename).stem}-tested.py'  # under which another Runner may save it
    runner = _build_runner(cfg, other_name if 'runner_type' in cfg else cfg.filename)
    runner.register_hook(CrowdedMasksHook())
    mistakes = MistakesHook()
    with closing(ProgressHook()) as progress:
        for hook in (WholeModelGuard(), OutputFolderGuard(output_folders), mistakes, progress):
            runner.register_hook(hook, 'LOWEST')
        metrics = runner.test()
    summarise_test(runner, metrics)
    mistakes.report(runner)
    return metrics


class _StartHook(Hook):
    """Begins the run in its directory, once data, model and checkpoint have proved to fit."""

    def __init__(self, plan: Plan, ranks: Ranks, claim: Claim | None) -> None:
        self.plan, self.ranks, self.claim = plan, ranks, claim
        self.saved_config: str | None = None

    def begin_run(self) -> str:
        """Return the file of the saved config. Only the first call saves it."""
        with self.ranks.waiting_for_first():
            if self.claim and not self.saved_config:
                self.saved_config = str(self.claim.begin(self.plan.cfg, self.plan.resumed))
        return self.ranks.from_first(self.saved_config)

    def before_train(self, runner: Runner) -> None:
        self.begin_run()

    def before_save_checkpoint(self, runner: Runner, checkpoint: dict) -> None:
        checkpoint['meta'].update(self.plan.stamp.to_meta())


def _build_runner(cfg: Config, filename: str) -> Runner:
    require_toolbox(cfg)
    require_language_model(cfg)
    exact = config_as(ExactConfig, cfg, filename)
    if 'runner_type' in cfg:
        runner = RUNNERS.build(exact)
        take_over_logger(runner.logger)
    else:
        runner = SwinRunner.from_cfg(exact)
    runner.register_hook(AccelerateHook(), 'HIGHEST')
    runner.register_hook(DeterminismHook(), 'HIGHEST')
    return runner

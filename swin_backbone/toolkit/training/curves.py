"""Drawing a run's loss and its validation metrics, in `curves.png`."""

from __future__ import annotations

from pathlib import Path

import numpy as np
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from mmengine.dist import master_only
from mmengine.hooks import Hook
from mmengine.runner import Runner

from ...files import replacing
from ..runs.directory import CURVES
from .validation import validation_history

_MOST_POINTS = 200  # of the loss; each is the mean of several steps
_MOST_METRICS = 10


class CurvesHook(Hook):
    """Draws both curves when training ends. They are in the message hub, and survive a resume."""

    @master_only
    @rc_context({'text.parse_math': False})
    def after_train(self, runner: Runner) -> None:
        figure = Figure(figsize=(11, 4), layout='constrained')
        loss_axes, metric_axes = figure.subplots(1, 2)
        _draw_loss(loss_axes, runner)
        _draw_metrics(metric_axes, runner)
        with replacing(Path(runner.work_dir, CURVES)) as partial:
            figure.savefig(partial)


def _draw_loss(axes: Axes, runner: Runner) -> None:
    axes.set(title='Training loss', xlabel='step')
    history = runner.message_hub.log_scalars.get('train/loss')
    if history is None:
        return
    losses = history.data[0]
    first_step = runner.iter - len(losses) + 1
    groups = np.array_split(np.arange(len(losses)), min(len(losses), _MOST_POINTS))
    axes.plot([first_step + one.mean() for one in groups], [losses[one].mean() for one in groups])


def _draw_metrics(axes: Axes, runner: Runner) -> None:
    axes.set(title='Validation metrics', xlabel='step', xlim=(0, runner.iter * 1.05))
    history = validation_history(runner)
    if not history:
        return
    _, latest = history[-1]
    for name in list(latest)[:_MOST_METRICS]:
        points = [(step, metrics[name]) for step, metrics in history if name in metrics]
        axes.plot(*zip(*points), marker='o', label=name)
        axes.legend()

"""The first and last lines of a job: what was chosen, the scores, and what to run next."""

from __future__ import annotations

from mmengine.config import Config
from mmengine.runner import Runner

from ... import log
from ..data.labels import Data
from ..recipes.settings import Settings
from ..runs.directory import BEST, CURVES, RunDirectory, shell_path
from .validation import ScoresHook, class_tables, in_words, main_scores

_MODELS = dict(
    boxes='Faster R-CNN, for boxes',
    instances="Mask R-CNN, for each object's outline",
    semantic="UPerNet, for each pixel's class",
)
_MIRRORING = {
    True: 'half of the training images, left to right',
    False: 'none. If a mirrored object keeps its class, --flip may raise the scores',
}
_LEAST_VISIBLE = 8  # pixels: two tokens of the first stage


def announce(cfg: Config, data: Data, settings: Settings) -> None:
    """Say what was chosen for a recipe."""
    model, steps = cfg.model, cfg.train_cfg.max_iters
    others = ' and '.join(f'--task {task}' for task in data.other_tasks)
    initial = (model.backbone.get('init_cfg') or {}).get('checkpoint')
    size = (
        f'{settings.size} px on the longer side'
        if settings.size
        else 'doubled, as objects are small'
    )
    width = model.decode_head.channels if 'decode_head' in model else model.neck.out_channels
    lines = dict(
        Model=_MODELS[data.task] + (f' (the labels also allow {others})' if others else ''),
        Weights=(cfg.get('load_from') or initial or 'random')
        + ', with the settings that they depend on' * settings.is_continued,
        Images=size + (f'; trained on crops of {settings.crop} px' if settings.is_cropped else ''),
        Mirroring=_MIRRORING[settings.flip],
        Layers=f'{len(model.backbone.out_indices)} stages of Swin; heads {width} wide',
    )
    if 'rpn_head' in model:
        anchors = model.rpn_head.anchor_generator
        sizes = [scale * stride for scale in anchors.scales for stride in anchors.strides]
        most = max(max(anchors.ratios), round(1 / min(anchors.ratios), 1))
        shape = f'up to {most:.3g} times as long as wide'
        lines['Anchors'] = f'{min(sizes):.0f} to {max(sizes):.0f} px, {shape}'
        lines['Detections'] = f'at most {model.test_cfg.rcnn.max_per_img} in an image'
    warm_up, epochs = cfg.param_scheduler[0], steps / settings.steps_per_epoch
    lines['Schedule'] = (
        f'{steps} steps of {settings.batch} images ({epochs:.1f} epochs), '
        f'{warm_up.end if warm_up.get("start_factor", 1) < 1 else 0} of them warm-up; '
        f'learning rate {cfg.optim_wrapper.optimizer.lr:g}'
    )
    device = 'GPU' if settings.budget.is_gpu else 'CPU'
    listed = ''.join(f'\n  {name + ":":12}{text}' for name, text in lines.items())
    log.info(f'Chosen for this data, on a {device}:{listed}')
    if settings.small < _LEAST_VISIBLE and settings.size:
        log.warning(
            f'At this size the small objects are {settings.small:.0f} px across, and may be '
            'missed. Give a larger --size, or cut the images into tiles'
        )


def summarise_training(runner: Runner, scores: ScoresHook) -> None:
    """Give the best validation, the run's files, and the commands to run next."""
    run, lines = RunDirectory(runner.work_dir), [f'\nTrained for {runner.iter} steps.']
    if found := scores.best or scores.last:
        kind = 'Best' if scores.best else 'Last'
        lines += [f'{kind} validation, at step {found["step"]}: {in_words(found["scores"])}']
        lines += [*_copies(runner.cfg, 'val'), *found['tables']]
    if not scores.kept_threshold and (threshold := (scores.best or {}).get('score_thr')):
        lines += [f'Predictions will keep scores above {threshold:g}, which gave the best F1 there']
    weights = run.path / BEST if scores.best else next(iter(run.checkpoints()), None)
    files = dict(Weights=weights, Curves=run.path / CURVES, Log=runner.logger.log_file)
    lines += [f'{name + ":":9}{shell_path(file)}' for name, file in files.items() if file]
    if weights:
        lines += ['Next:', f'  swin-backbone infer {shell_path(run.path)} IMAGE_OR_FOLDER']
    if weights and runner.cfg.get('test_dataloader'):
        lines += [f'  swin-backbone test {shell_path(run.path)}']
    log.info('\n'.join(lines))


def _copies(cfg: Config, split: str) -> list[str]:
    count = cfg.get('copies_of_train', {}).get(split)
    line = f'These scores are too high: copies of training images are scored too ({count})'
    return [line] if count else []


def summarise_scoring(runner: Runner, metrics: dict[str, float]) -> None:
    """Give the scores, overall and for each class."""
    lines = [f'Scores of {runner.cfg.load_from}: {in_words(main_scores(metrics))}']
    lines += [*_copies(runner.cfg, 'test'), *class_tables(runner.test_loop.evaluator)]
    if runner.logger.log_file:
        lines.append(f'Log: {shell_path(runner.logger.log_file)}')
    log.info('\n'.join(lines))

"""Score a trained model on its test set, or on other data."""

from __future__ import annotations

import argparse
from pathlib import Path
from typing import Any

from ..errors import UsageError
from ..toolkit.config_tree import is_segmenter, leaf_datasets, type_name
from .options import add_job_options, job_data, place_job

EXAMPLE = 'swin-backbone test work_dirs/cells --data data/more-cells'


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = '%(prog)s (RUN | CONFIG CHECKPOINT) [options]'
    parser.add_argument('config', metavar='RUN | CONFIG', help="a run's directory, or a config")
    # With nargs='?', argparse would not let options stand between the two.
    parser.add_argument(
        'checkpoint', metavar='CHECKPOINT', help='for a run, by default its best'
    ).required = False
    parser.add_argument(
        '--out', type=_path, help="save predictions: a detector's .pkl, or a segmenter's folder"
    )
    parser.add_argument('--show', action='store_true', help='show each prediction in a window')
    parser.add_argument(
        '--show-dir',
        type=_path,
        help="save pictures here; a detector's go beside the log, unless this is an absolute path",
    )
    parser.add_argument('--wait-time', type=float, default=2, help='seconds for each, with --show')
    parser.add_argument('--tta', action='store_true', help='test-time augmentation')
    add_job_options(parser, 'for the log (default: work_dirs/CONFIG, or work_dirs/RUN_test)')


def run(args: argparse.Namespace) -> None:
    from ..toolkit.runs import jobs
    from ..toolkit.runs.directory import RunDirectory
    from ..toolkit.runs.outputs import PicturesGuard, check_outputs
    from ..toolkit.runs.trained import open_trained

    cfg, checkpoint = open_trained(args.config, args.checkpoint, args.cfg_options)
    if not cfg.get('test_dataloader'):
        raise UsageError(f'the config {args.config} has no test_dataloader')
    cfg.load_from, cfg.resume = checkpoint, False
    place_job(cfg, args)
    home = RunDirectory(cfg.work_dir)
    if home.own_files() and not (args.work_dir or 'work_dir' in (args.cfg_options or {})):
        is_within = Path.cwd().is_relative_to(home.path)
        cfg.work_dir = str(
            (home.path.parent if is_within else Path('work_dirs')) / f'{home.path.name}_test'
        )

    folders = [args.show_dir] if args.show_dir else []
    if args.out and is_segmenter(cfg):
        folders.append(args.out)
    elif args.out:
        check_outputs([args.out], [cfg.filename, checkpoint])

    def amend(cfg: Any) -> None:
        if args.out:
            _save_predictions(cfg, str(args.out))
        if args.show or args.show_dir:
            _draw(cfg, args)
        if args.tta:
            _augment(cfg)

    jobs.test(cfg, **job_data(args), amend=amend, hooks=[PicturesGuard(folders)] if folders else [])


def _path(text: str) -> Path:
    return Path(text).expanduser()


def _save_predictions(cfg: Any, out: str) -> None:
    metrics = cfg.test_evaluator if isinstance(cfg.test_evaluator, list) else [cfg.test_evaluator]
    if is_segmenter(cfg):
        metrics[0]['output_dir'] = out
    elif out.endswith(('.pkl', '.pickle')):
        cfg.test_evaluator = [*metrics, dict(type='DumpDetResults', out_file_path=out)]
    else:
        raise UsageError(f'--out must be a .pkl file for a detector, got {out}')


def _draw(cfg: Any, args: argparse.Namespace) -> None:
    steps = leaf_datasets(cfg.test_dataloader.dataset)[0].get('pipeline', ())
    if any(type_name(step) == 'ScaleBands' and 'low' in step for step in steps):
        raise UsageError(
            f'--show{"-dir" * bool(args.show_dir)}: mmdet and mmseg draw only on 8-bit grey or '
            'colour images, and this model takes others. Draw them with: swin-backbone infer'
        )
    kind = 'SegVisualizationHook' if is_segmenter(cfg) else 'DetVisualizationHook'
    hook = cfg.setdefault('default_hooks', {}).get('visualization') or dict(type=kind)
    hook.update(draw=True, show=args.show, wait_time=args.wait_time)
    if args.show_dir and is_segmenter(cfg):
        hook.setdefault('interval', 1)
        cfg.visualizer['save_dir'] = str(args.show_dir)
    elif args.show_dir:
        hook['test_out_dir'] = str(args.show_dir)
    cfg.default_hooks['visualization'] = hook


def _augment(cfg: Any) -> None:
    """The config's `tta_model` and `tta_pipeline`; without them, a horizontal flip."""
    dataset = leaf_datasets(cfg.test_dataloader.dataset)[0]
    *steps, pack = dataset['pipeline']
    wrapper: dict[str, Any] = dict(type='SegTTAModel')
    if not is_segmenter(cfg):
        merging = dict(nms=dict(type='nms', iou_threshold=0.5), max_per_img=100)
        wrapper = dict(type='DetTTAModel', tta_cfg=merging)
        keys = 'img_id img_path ori_shape img_shape scale_factor flip flip_direction'.split()
        pack = dict(pack, meta_keys=keys)
        if (cfg.model.get('roi_head') or {}).get('mask_head') or 'panoptic_head' in cfg.model:
            raise UsageError('--tta: mmdet cannot merge the masks of an instance segmenter')
    flips = [dict(type='RandomFlip', prob=prob) for prob in (0.0, 1.0)]
    labels = [step for step in steps if is_segmenter(cfg) and step['type'] == 'LoadAnnotations']
    augment = dict(type='TestTimeAug', transforms=[flips, *([step] for step in labels), [pack]])
    default = [*(step for step in steps if step not in labels), augment]
    dataset['pipeline'] = cfg.get('tta_pipeline') or default
    cfg.model = dict(cfg.get('tta_model') or wrapper, module=cfg.model)

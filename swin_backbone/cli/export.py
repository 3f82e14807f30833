"""Write a backbone, or a whole model, as an ONNX file for any image size, and check it."""

from __future__ import annotations

import argparse
from pathlib import Path
from typing import Any

from ..errors import UsageError
from .infer import find_images
from .options import add_cfg_options

EXAMPLE = 'swin-backbone export work_dirs/cells cells.onnx --whole-model'


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = '%(prog)s (RUN | CONFIG CHECKPOINT) OUT [options]'
    parser.add_argument('config', metavar='RUN | CONFIG', help="a run's directory, or a config")
    # With nargs='?', argparse would not let options stand between the three.
    parser.add_argument(
        'checkpoint',
        metavar='CHECKPOINT',
        help='of the whole model, or of the backbone in any format; for a run, by default its best',
    )
    parser.add_argument('out', metavar='OUT', help='a .onnx file').required = False
    parser.add_argument(
        '--whole-model',
        action='store_true',
        help='Faster R-CNN, Mask R-CNN or UPerNet, from pixels to answers, not only the backbone',
    )
    parser.add_argument(
        '--precision',
        choices=['fp32', 'int8'],
        default='fp32',
        help='of a whole model; int8 is scored and timed beside fp32',
    )
    parser.add_argument(
        '--images',
        nargs='+',
        metavar='IMAGE',
        help="files or folders that check a whole model and calibrate int8 (default: the run's)",
    )
    parser.add_argument('--prefix', help='which backbone, if the checkpoint has several')
    add_cfg_options(parser)


def run(args: argparse.Namespace) -> None:
    from ..toolkit.engine.terminal import quiet_terminal

    with quiet_terminal():
        _export(args)


def _export(args: argparse.Namespace) -> None:
    from ..toolkit.runs.opening import load_config, open_trained
    from ..toolkit.runs.outputs import check_outputs

    checkpoint, name = (args.checkpoint, args.out) if args.out else (None, args.checkpoint)
    out = Path(name).expanduser()
    if out.suffix != '.onnx' or out.is_dir():
        raise UsageError(f'the output {out} must end in .onnx, and be a file')
    if not args.whole_model and (args.images or args.precision != 'fp32'):
        raise UsageError('--images and --precision need --whole-model')
    if args.whole_model and args.prefix:
        raise UsageError('--prefix picks a backbone, so it does not go with --whole-model')
    if args.whole_model or checkpoint is None or Path(args.config).is_dir():
        cfg, checkpoint = open_trained(args.config, checkpoint, args.cfg_options)
    else:  # the backbone's own reader knows more places and formats
        cfg = load_config(args.config, args.cfg_options)
    check_outputs([out], [cfg.filename, checkpoint])
    if args.whole_model:
        from ..toolkit.export.deploy import export_whole_model

        export_whole_model(cfg, checkpoint, out, find_images(args.images or []), args.precision)
    else:
        _export_backbone(cfg, checkpoint, args.prefix, out)


def _export_backbone(cfg: Any, checkpoint: str, prefix: str | None, out: Path) -> None:
    from ..toolkit.config.load import build_backbone
    from ..toolkit.export.backbone import CHECKED_SHAPES, export_onnx

    weights = dict(type='Pretrained', checkpoint=checkpoint, prefix=prefix)
    backbone = build_backbone(cfg, init_cfg=weights, backend='auto')
    backbone.init_weights()
    print('Exporting. This can take a few minutes.', flush=True)
    error = export_onnx(backbone, out)
    shapes = ', '.join('x'.join(map(str, shape)) for shape in CHECKED_SHAPES)
    print(f'Wrote {out}. ONNX Runtime agrees within {error:.1e} at {shapes}.')

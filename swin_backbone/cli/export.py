"""Write a backbone, or a whole model, as an ONNX file for any image size, and check it."""

from __future__ import annotations

import argparse
from pathlib import Path

from ..errors import UsageError
from .options import add_cfg_options

EXAMPLE = 'swin-backbone export work_dirs/cells cells.onnx --whole-model'
_MAX_DROP = 5


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    parser.usage = '%(prog)s (RUN | CONFIG CHECKPOINT) OUT [options]'
    add('config', metavar='RUN | CONFIG', help="a run's directory, or a config")
    # With nargs='?', argparse would not let options stand between the three.
    weights = "of the whole model, or of the backbone in any format (default: the run's best)"
    add('checkpoint', metavar='CHECKPOINT', help=weights)
    add('out', metavar='OUT', help='the .onnx file to write').required = False
    whole = 'export a Faster R-CNN, Mask R-CNN or UPerNet from pixels to answers, not its backbone'
    add('--whole-model', action='store_true', help=whole)
    precision = 'of a whole model; int8 is evaluated and timed beside fp32'
    add('--precision', choices=['fp32', 'int8'], default='fp32', help=precision)
    drop = f'by how much of its value a metric may fall in int8 (default: {_MAX_DROP})'
    add('--max-drop', type=float, metavar='PERCENT', help=drop)
    images = "files or folders that check a whole model and calibrate int8 (default: the run's)"
    add('--images', nargs='+', metavar='IMAGE', help=images)
    add('--prefix', help='which backbone, if the checkpoint has several')
    add_cfg_options(parser)


def run(args: argparse.Namespace) -> None:
    from ..toolkit.terminal import quiet_terminal

    checkpoint, name = (args.checkpoint, args.out) if args.out else (None, args.checkpoint)
    out = Path(name).expanduser()
    if out.suffix != '.onnx' or out.is_dir():
        raise UsageError(f'the output {out} must end in .onnx, and be a file')
    if not args.whole_model and (args.images or args.precision != 'fp32'):
        raise UsageError('--images and --precision need --whole-model')
    if args.whole_model and args.prefix:
        raise UsageError('--prefix picks a backbone, so it does not go with --whole-model')
    if args.max_drop is not None and args.precision != 'int8':
        raise UsageError('--max-drop needs --precision int8')
    max_drop = _MAX_DROP if args.max_drop is None else args.max_drop
    if not 0 <= max_drop <= 100:
        raise UsageError(f'--max-drop is a percentage from 0 to 100, got {max_drop:g}')
    model = args.config, checkpoint, args.cfg_options
    with quiet_terminal():
        if args.whole_model:
            from ..toolkit.export.whole_model import export_whole_model

            export_whole_model(*model, out, args.images or [], args.precision, max_drop)
        else:  # which needs none of the toolboxes
            from ..toolkit.export.backbone import export_backbone

            export_backbone(*model, out, args.prefix)

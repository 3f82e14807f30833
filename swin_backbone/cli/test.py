"""Evaluate a trained model on its test set, or on other data."""

from __future__ import annotations

import argparse

from ..toolkit.request import EvaluationRequest
from .options import add_job_options, path, request_from

EXAMPLE = 'swin-backbone test work_dirs/cells --data data/more-cells'


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = '%(prog)s (RUN | CONFIG CHECKPOINT) [options]'
    parser.add_argument('config', metavar='RUN | CONFIG', help="a run's directory, or a config")
    # With nargs='?', argparse would not let options stand between the two.
    parser.add_argument(
        'checkpoint', metavar='CHECKPOINT', help='for a run, by default its best'
    ).required = False
    parser.add_argument(
        '--out', type=path, help="save predictions: a detector's .pkl, or a segmenter's folder"
    )
    parser.add_argument('--show', action='store_true', help='show each prediction in a window')
    parser.add_argument(
        '--show-dir',
        type=path,
        help="save pictures here; a detector's go beside the log, unless this is an absolute path",
    )
    parser.add_argument('--wait-time', type=float, default=2, help='seconds for each, with --show')
    parser.add_argument('--tta', action='store_true', help='test-time augmentation')
    add_job_options(parser, 'for the log (default: work_dirs/CONFIG, or work_dirs/RUN_test)')


def run(args: argparse.Namespace) -> None:
    from ..toolkit.evaluate import evaluate

    evaluate(request_from(args, EvaluationRequest))

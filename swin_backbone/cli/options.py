"""Options that several subcommands share."""

from __future__ import annotations

import argparse
import os
import re
from pathlib import Path
from typing import Any

from ..errors import UsageError

_LAYOUT = re.compile(r'(?<=[=,\[(]) +| +(?=[=,\])]|$)')  # spaces that are no part of a value


class _ConfigOptions(argparse.Action):
    """mmengine's DictAction, imported late. Unlike it, a repeated flag adds to the earlier one."""

    def __call__(self, parser: Any, namespace: Any, values: Any, option: Any = None) -> None:
        from mmengine.config import DictAction

        earlier = getattr(namespace, self.dest) or {}
        # It deletes every space, even in a path or a name. No argument can hold a NUL.
        guarded = [_LAYOUT.sub('', pair).replace(' ', '\0') for pair in values]
        try:
            DictAction(self.option_strings, self.dest)(parser, namespace, guarded)
        except (ValueError, AssertionError):
            parser.error(f'{option} takes KEY=VALUE pairs, got {values}')
        given = {key: _with_spaces(value) for key, value in getattr(namespace, self.dest).items()}
        setattr(namespace, self.dest, {**earlier, **given})


def _with_spaces(value: Any) -> Any:
    if isinstance(value, (list, tuple)):
        return type(value)(map(_with_spaces, value))
    return value.replace('\0', ' ') if isinstance(value, str) else value


def add_cfg_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        '--cfg-options',
        nargs='+',
        action=_ConfigOptions,
        metavar='KEY=VALUE',
        help='override settings of the config',
    )


def add_job_options(
    parser: argparse.ArgumentParser,
    work_dir: str = 'for logs and checkpoints (default: work_dirs/CONFIG)',
) -> None:
    parser.add_argument('--work-dir', help=work_dir)
    parser.add_argument('--data', type=Path, help='a folder of labelled images, or one COCO file')
    parser.add_argument('--classes', nargs='+', metavar='NAME', help='the classes of --data')
    add_cfg_options(parser)
    parser.add_argument(
        '--launcher',
        choices=['none', 'pytorch', 'slurm', 'mpi'],
        default='none',
        help='what started the ranks; the scripts in tools/ set this',
    )
    parser.add_argument('--local_rank', '--local-rank', type=int, help=argparse.SUPPRESS)


def job_config(args: argparse.Namespace) -> Any:
    from ..toolkit.config import load_config

    cfg = load_config(args.config, args.cfg_options)
    place_job(cfg, args)
    return cfg


def place_job(cfg: Any, args: argparse.Namespace) -> None:
    cfg.launcher = args.launcher
    folder = args.work_dir or cfg.get('work_dir') or f'work_dirs/{Path(cfg.filename).stem}'
    cfg.work_dir = os.path.expanduser(str(folder))


def job_data(args: argparse.Namespace) -> dict[str, Any]:
    """`--classes a b`, `--classes a,b` and `--classes a, b` all name two."""
    given = args.classes or []
    names = given[0].split(',') if len(given) == 1 else [name.rstrip(',') for name in given]
    classes = [name.strip() for name in names if name.strip()]
    return dict(data=args.data and args.data.expanduser(), classes=classes)


def positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f'expected a whole number above 0, got {text!r}')
    return int(text)


def parse_device(name: str | None) -> Any:
    import torch

    try:
        device = torch.device(name or ('cuda' if torch.cuda.is_available() else 'cpu'))
        torch.empty(1, device=device)
    except (RuntimeError, AssertionError, ImportError) as error:
        raise UsageError(f'--device {name} cannot be used: {str(error).splitlines()[0]}') from error
    return device

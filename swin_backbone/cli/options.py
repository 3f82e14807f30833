"""Options that several subcommands share."""

from __future__ import annotations

import argparse
import re
from dataclasses import fields
from pathlib import Path
from typing import Any, TypeVar

from ..toolkit.request import Request

AnyRequest = TypeVar('AnyRequest', bound=Request)
_PADDING = re.compile(r'(?<=[=,\[(]) +| +(?=[=,\])]|$)')  # spaces that are no part of a value


class _ConfigOptions(argparse.Action):
    """mmengine's DictAction, imported late. Unlike it, a repeated flag adds to the earlier one."""

    def __call__(self, parser: Any, namespace: Any, values: Any, option: Any = None) -> None:
        from mmengine.config import DictAction

        earlier = getattr(namespace, self.dest) or {}
        # It deletes every space, even in a path or a name. No argument can hold a NUL.
        protected = [_PADDING.sub('', pair).replace(' ', '\0') for pair in values]
        try:
            DictAction(self.option_strings, self.dest)(parser, namespace, protected)
        except (ValueError, AssertionError):
            parser.error(f'{option} takes KEY=VALUE pairs, got {values}')
        given = {key: _with_spaces(value) for key, value in getattr(namespace, self.dest).items()}
        setattr(namespace, self.dest, {**earlier, **given})


def _with_spaces(value: Any) -> Any:
    if isinstance(value, (list, tuple)):
        return type(value)(map(_with_spaces, value))
    return value.replace('\0', ' ') if isinstance(value, str) else value


class _Classes(argparse.Action):
    """Takes `a b`, `a,b` and `a, b` for the same two names."""

    def __call__(self, parser: Any, namespace: Any, values: Any, option: Any = None) -> None:
        names = values[0].split(',') if len(values) == 1 else [name.rstrip(',') for name in values]
        setattr(namespace, self.dest, [name.strip() for name in names if name.strip()])


def add_cfg_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        '--cfg-options',
        nargs='+',
        action=_ConfigOptions,
        metavar='KEY=VALUE',
        help='override settings of the config',
    )


def add_device(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        '--device', help='such as cpu or cuda:1 (default: cuda if it starts, or cpu)'
    )


def add_amp(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        '--amp',
        action=argparse.BooleanOptionalAction,
        help='mixed precision: bf16, or fp16 on an older GPU '
        "(default: the config's; a recipe mixes on a GPU)",
    )


def add_job_options(parser: argparse.ArgumentParser, work_dir: str) -> None:
    """Add the flags that `train` and `test` share. `work_dir` is that flag's help."""
    parser.add_argument('--work-dir', help=work_dir)
    parser.add_argument(
        '--data',
        type=path,
        action='append',
        help='a folder of labelled images, or one COCO file. Repeat it to merge several',
    )
    parser.add_argument(
        '--classes', nargs='+', action=_Classes, metavar='NAME', help='the classes to use of --data'
    )
    _add_label_flags(parser)
    add_cfg_options(parser)
    add_device(parser)
    add_amp(parser)
    parser.add_argument('--verbose', action='store_true', help="show mmengine's whole log")
    parser.add_argument(
        '--launcher',
        choices=['none', 'pytorch', 'slurm', 'mpi'],
        help='what started the ranks (default: torchrun, srun or mpirun, if one started several)',
    )
    parser.add_argument('--local_rank', '--local-rank', type=int, help=argparse.SUPPRESS)


def _add_label_flags(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group('only if a message asks how to read --data')
    group.add_argument(
        '--labels',
        action='append',
        metavar='NAME',
        help='the folder or the format of the labels, of several. It may be repeated',
    )
    group.add_argument(
        '--mask-values',
        choices=['classes', 'objects', 'foreground'],
        help='whether each value in a mask is a class, or an object, or all but 0 are one class',
    )
    group.add_argument(
        '--yolo-columns',
        choices=['box', 'polygon'],
        help="what follows the class in YOLO's rows. Further columns are left out",
    )


def request_from(args: argparse.Namespace, kind: type[AnyRequest]) -> AnyRequest:
    """Return a request with the value of each flag that was given."""
    names = {field.name for field in fields(kind)}
    return kind(**{k: value for k, value in vars(args).items() if k in names and value is not None})


def path(text: str) -> Path:
    return Path(text).expanduser()


def positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f'expected a whole number above 0, got {text!r}')
    return int(text)

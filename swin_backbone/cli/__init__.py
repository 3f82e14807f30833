"""The `swin-backbone` command. Each subcommand is a module with `add_arguments` and `run`.

Those modules import torch and OpenMMLab only within `run`, so that `doctor` and `setup` start in
an environment that is broken.
"""

from __future__ import annotations

import argparse
import importlib
import subprocess
import sys
import warnings
from collections.abc import Sequence

from .. import __version__
from ..errors import UsageError, remedy_for

COMMANDS = 'train test infer inspect convert export benchmark demo configs setup doctor'.split()


class _Help(argparse.RawDescriptionHelpFormatter):
    """Adds each default that is a value. One that depends on something is told in the text."""

    def _get_help_string(self, action: argparse.Action) -> str:
        text, default = action.help or '', action.default
        if default is None or default is False or default == argparse.SUPPRESS or 'default' in text:
            return text
        shown = ' '.join(map(str, default)) if isinstance(default, (list, tuple)) else str(default)
        return f'{text} (default: {shown.replace("%", "%%")})'


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog='swin-backbone')
    parser.add_argument('--version', action='version', version=__version__)
    commands = parser.add_subparsers(dest='command', required=True, metavar='COMMAND')
    for name in COMMANDS:
        module = importlib.import_module(f'{__name__}.{name}')
        command = commands.add_parser(
            name,
            help=module.__doc__,
            description=module.__doc__,
            epilog=f'example:\n  {module.EXAMPLE}',
            formatter_class=_Help,
        )
        command.set_defaults(run=module.run)
        module.add_arguments(command)
    return parser


def main(argv: Sequence[str] | None = None) -> None:
    if sys.platform == 'win32':  # whose pipes take a code page, which cannot hold every path
        for stream in (sys.stdout, sys.stderr):
            stream.reconfigure(encoding='utf-8')
    # What OpenMMLab does with newer libraries is nothing that a user can change.
    warnings.filterwarnings('ignore', category=FutureWarning)
    warnings.filterwarnings('ignore', 'pkg_resources is deprecated')
    args = build_parser().parse_args(argv)
    try:
        args.run(args)
    except (UsageError, OSError, subprocess.CalledProcessError) as error:
        sys.exit(f'swin-backbone {args.command}: {error}')
    except ModuleNotFoundError as error:
        package = str(error.name).partition('.')[0]
        remedy = 'swin-backbone setup' if package == 'torchvision' else remedy_for(package)
        sys.exit(f'swin-backbone {args.command} needs {package}. Run: {remedy}')
    except ImportError as error:
        sys.exit(f'swin-backbone {args.command}: {error}. For a remedy, run: swin-backbone doctor')
    except KeyboardInterrupt:
        sys.exit(130)

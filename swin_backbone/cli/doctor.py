"""Show what is installed, whether it works, and the remedy for each fault."""

from __future__ import annotations

import argparse
import sys

from .. import __version__
from ..toolkit.install.diagnosis import examine


def add_arguments(parser: argparse.ArgumentParser) -> None:
    pass


def run(args: argparse.Namespace) -> None:
    print(f'swin-backbone {__version__}')
    faults = 0
    for subject, works, detail, remedy in examine():
        print(f'{"ok" if works else "FAULT":6}{subject}{": " * bool(detail)}{detail}', flush=True)
        if not works:
            faults += 1
            print(f'      remedy: {remedy}')
    if faults:
        sys.exit(1)

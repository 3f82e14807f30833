"""The core's imports run one way, as the table in `docs/architecture.md` has them."""

import ast
import re
import sys
from graphlib import TopologicalSorter

import pytest

from .helpers import ROOT

PACKAGE = ROOT / 'swin_backbone'
PARTS = {folder.parent.name for folder in PACKAGE.glob('*/__init__.py')}
MAY_IMPORT = dict(
    openmmlab={'model', 'checkpoint'},
    hosts={'model', 'fusion', 'backends'},
    model={'fusion', 'checkpoint', 'backends'},
    fusion={'backends'},
    checkpoint=set(),
    backends=set(),
)


def imported_parts(file):
    """The package's folders from which a file imports, at its top or within a function."""
    for node in ast.walk(ast.parse(file.read_text())):
        if (
            isinstance(node, ast.ImportFrom)
            and node.level
            and file.parents[node.level - 1] == PACKAGE
        ):
            names = [node.module] if node.module else [alias.name for alias in node.names]
            yield from PARTS.intersection(name.partition('.')[0] for name in names)


@pytest.mark.parametrize('part', MAY_IMPORT)
def test_a_part_imports_only_those_below_it(part):
    found = {name for file in (PACKAGE / part).rglob('*.py') for name in imported_parts(file)}
    assert found - {part} == MAY_IMPORT[part]


def test_no_header_includes_itself_through_others():
    headers = (PACKAGE / 'backends/native/csrc').glob('*.h')
    graph = {file.name: re.findall(r'#include "(.*)"', file.read_text()) for file in headers}
    assert next(TopologicalSorter(graph).static_order()) == 'call.h'


def test_no_module_for_old_pickles_hides_one_of_today():
    names = [name for name in sys.modules if name.startswith('swin_backbone.')]
    supplied = [name for name in names if sys.modules[name].__spec__ is None]
    paths = [ROOT.joinpath(*name.split('.')) for name in supplied]
    assert paths
    assert not [p for p in paths if (p / '__init__.py').exists() or p.with_suffix('.py').exists()]

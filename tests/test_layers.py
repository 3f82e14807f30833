"""Imports run one way, as `docs/architecture.md` and `docs/toolkit-architecture.md` have them."""

import ast
import re
import sys
from collections import Counter
from graphlib import TopologicalSorter
from importlib.util import resolve_name

import pytest

from .helpers import ROOT

PACKAGE = ROOT / 'swin_backbone'
TOOLKIT = PACKAGE / 'toolkit'
MAY_IMPORT = dict(
    openmmlab={'model', 'checkpoint'},
    hosts={'model', 'fusion', 'backends', 'mmcv_ops'},
    mmcv_ops={'backends'},
    model={'fusion', 'checkpoint', 'backends'},
    fusion={'backends'},
    checkpoint=set(),
    backends=set(),
)
# The toolkit's folders and top-level files, lowest first. Each may import only from earlier rows.
TOOLKIT_LAYERS = [
    {
        'acceleration',
        'autocast',
        'devices',
        'iterables',
        'request',
        'runtimes',
        'tables',
        'terminal',
        'wording',
    },
    {'data', 'install', 'overwriting'},
    {'config'},
    {'recipes'},
    {'runs'},
    {'prediction'},
    {'evaluation'},
    {'training', 'export', 'convert'},
    {'benchmark', 'copy_configs', 'demo', 'evaluate', 'inspection'},
]
LEVELS = {part: level for level, parts in enumerate(TOOLKIT_LAYERS) for part in parts}


def module_name(file):
    return '.'.join(file.relative_to(ROOT).with_suffix('').parts)


def imports_of(file):
    """The dotted name of all that a file imports, at its top or within a function."""
    package = module_name(file).rpartition('.')[0]
    for node in ast.walk(ast.parse(file.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            module = resolve_name('.' * node.level + (node.module or ''), package)
            yield from (f'{module}.{alias.name}' for alias in node.names)


def parts_imported_by(part, folder):
    """The other folders and files directly in `folder` that one of them imports from."""
    prefix = f'{module_name(folder)}.'
    files = (folder / part).rglob('*.py') if (folder / part).is_dir() else [folder / f'{part}.py']
    names = (name for file in files for name in imports_of(file) if name.startswith(prefix))
    return {name.removeprefix(prefix).partition('.')[0] for name in names} - {part}


def packages_in(folder):
    return {file.parent.relative_to(folder) for file in folder.rglob('__init__.py')}


@pytest.mark.parametrize('part', MAY_IMPORT)
def test_a_part_imports_only_those_below_it(part):
    folders = {file.parent.name for file in PACKAGE.glob('*/__init__.py')}
    assert parts_imported_by(part, PACKAGE) & folders == MAY_IMPORT[part]


def test_every_part_of_the_toolkit_has_a_layer():
    folders = {file.parent.name for file in TOOLKIT.glob('*/__init__.py')}
    assert folders | {file.stem for file in TOOLKIT.glob('[!_]*.py')} == set(LEVELS)


@pytest.mark.parametrize('part', sorted(LEVELS))
def test_a_part_of_the_toolkit_imports_only_those_below_it(part):
    imported = parts_imported_by(part, TOOLKIT)
    assert [other for other in imported if LEVELS[other] >= LEVELS[part]] == []


def test_the_toolkit_does_not_import_the_command_line():
    assert 'cli' not in parts_imported_by('toolkit', PACKAGE)


def test_no_file_of_the_toolkit_imports_itself_through_others():
    files = {module_name(file): file for file in TOOLKIT.rglob('[!_]*.py')}
    graph = {
        module: {one for name in imports_of(file) for one in (name, name.rpartition('.')[0])}
        for module, file in files.items()
    }
    assert 'swin_backbone.toolkit.data.labels' in graph['swin_backbone.toolkit.data.reading']
    TopologicalSorter(graph).prepare()  # which raises if there is a cycle


def test_no_two_files_of_the_toolkit_share_a_name():
    names = Counter(file.name for file in TOOLKIT.rglob('[!_]*.py'))
    assert [name for name, count in names.items() if count > 1] == []


def test_the_toolkits_tests_have_the_folders_of_its_source():
    tests = ROOT / 'tests/toolkit'
    assert packages_in(tests) == packages_in(TOOLKIT)
    assert all(any((tests / folder).glob('test_*.py')) for folder in packages_in(tests))


def test_no_header_includes_itself_through_others():
    headers = (PACKAGE / 'backends/native/csrc').glob('*.h')
    graph = {file.name: re.findall(r'#include "(.*)"', file.read_text()) for file in headers}
    assert any(graph.values())
    TopologicalSorter(graph).prepare()  # which raises if there is a cycle


def test_no_module_for_old_pickles_hides_one_of_today():
    names = [name for name in sys.modules if name.startswith('swin_backbone.')]
    supplied = [name for name in names if sys.modules[name].__spec__ is None]
    paths = [ROOT.joinpath(*name.split('.')) for name in supplied]
    assert paths
    assert not [p for p in paths if (p / '__init__.py').exists() or p.with_suffix('.py').exists()]

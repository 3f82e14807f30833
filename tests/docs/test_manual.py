"""The manual as a whole: its links, its commands, and the examples of its reference pages."""

import re
import shlex

import pytest
import torch
from mmengine.registry import MODELS

from swin_backbone import SwinBackbone, cli

from ..helpers import SMALL, assert_maps_close, command, stock
from .pages import ROOT, run_python

PAGES = [ROOT / 'README.md', *sorted(ROOT.glob('docs/*.md'))]


def anchors(page):
    headings = re.findall(r'^#+ (.*)$', page.read_text(), re.MULTILINE)
    return {re.sub(r'[^\w\- ]', '', heading).lower().replace(' ', '-') for heading in headings}


@pytest.mark.parametrize('page', PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r'\]\((?!http)([^)#]*)#?([^)]*)\)', page.read_text()):
        target = page.parent / file if file else page
        assert target.exists() and (not anchor or anchor in anchors(target)), (file, anchor)


def test_the_readme_lists_every_page():
    assert [
        page.name for page in PAGES[1:] if f'docs/{page.name}' not in PAGES[0].read_text()
    ] == []


def parse(line):
    return cli.build_parser().parse_args(shlex.split(line, comments=True)[1:])


def test_every_command_in_the_manual_has_flags_that_exist():
    text = '\n'.join(page.read_text() for page in PAGES).replace('\\\n', ' ')
    lines = re.findall(r'^swin-backbone .*$', text, re.MULTILINE)
    assert {parse(line).command for line in lines} >= set(cli.COMMANDS) - {'demo'}


@pytest.mark.parametrize('name', cli.COMMANDS)
def test_help_explains_each_flag_and_gives_an_example(name, capsys):
    with pytest.raises(SystemExit):
        command(name, '--help')
    flags, _, example = capsys.readouterr().out.partition('\nexample:\n')
    assert parse(example.strip().splitlines()[0]).command == name
    assert not re.findall(r'^  --?[\w-]+(?: [^ \n]+)*\n(?=  --|\n)', flags, re.MULTILINE)


@pytest.mark.parametrize('page', ['README.md', 'switching.md'])
def test_switching_is_one_word(page):
    ours = MODELS.build(dict(run_python(page, only=[0])['model']['backbone'], **SMALL))
    theirs, image = stock(**SMALL), torch.randn(1, 3, 50, 70)
    ours.load_state_dict(theirs.state_dict())
    theirs.eval()
    assert type(ours) is SwinBackbone
    assert_maps_close(ours.eval()(image), theirs(image))


def test_the_arguments_page():
    maps = run_python('api.md')['maps']
    assert [x.shape[1:] for x in maps] == [(96, 57, 84), (192, 29, 42), (384, 15, 21), (768, 8, 11)]

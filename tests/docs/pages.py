"""The examples in the manual, taken from its pages so that tests run what users read."""

import re
import shlex
import textwrap
from pathlib import Path

ROOT = Path(__file__).parents[2]


def blocks(page, language='python'):
    """The fenced blocks of one language in README.md, or in a page under docs/."""
    text = (ROOT / ('.' if page == 'README.md' else 'docs') / page).read_text()
    fences = re.findall(r'^ *```(\w*)\n(.*?)^ *```$', text, re.MULTILINE | re.DOTALL)
    found = [textwrap.dedent(code) for name, code in fences if name == language]
    assert found, f'{page} has no {language} block'
    return found


def run_python(page, replace=None, only=None, **names):
    """Run a page's Python blocks in turn, and return their variables.

    Args:
        replace: Texts to swap first, such as a file's name. Each must be there.
        only: The indices of the blocks to run; all by default.
        names: Variables that the page takes for granted.
    """
    code = '\n'.join(x for i, x in enumerate(blocks(page)) if only is None or i in only)
    for old, new in (replace or {}).items():
        assert old in code, f'{page} no longer has {old!r}'
        code = code.replace(old, str(new))
    names['__name__'] = '__page__'
    exec(compile(code, page, 'exec'), names)
    return names


def commands(page, language='bash'):
    """The arguments of each `swin-backbone` command on a page."""
    lines = '\n'.join(blocks(page, language)).replace('\\\n', ' ').splitlines()
    return [shlex.split(x, comments=True)[1:] for x in lines if x.startswith('swin-backbone ')]

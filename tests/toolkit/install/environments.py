"""New environments that borrow the large packages of this one, and cannot change them."""

import importlib.metadata
import sysconfig
import venv
from pathlib import Path

from packaging.requirements import Requirement

from ...helpers import run

PACKAGES = Path(sysconfig.get_path('purelib'))


class Environment:
    def __init__(self, root, borrowed):
        """`borrowed` names files and folders of our site-packages. pip sees them as outside."""
        venv.create(root, symlinks=True)
        self.root, self.packages = root, next(root.glob('lib/*/site-packages'))
        (root / 'borrowed').mkdir()
        for name in borrowed:
            (root / 'borrowed' / name).symlink_to(PACKAGES / name)
        (self.packages / 'borrowed.pth').write_text(str(root / 'borrowed'))

    def python(self, *arguments, env=(), **options):
        env = dict(env, PIP_COMPILE='no')  # most of the bytecode would never be used
        return run(self.root / 'bin/python', *arguments, cwd=self.root, env=env, **options)

    def pip(self, *arguments, **options):
        return self.python('-m', 'pip', *arguments, **options)

    def command(self, *arguments, **options):
        return self.python('-m', 'swin_backbone', *arguments, **options)

    def installed(self):
        """The distributions of its own."""
        return {path.name.partition('-')[0] for path in self.packages.glob('*.dist-info')}


def all_but(*prefixes):
    """Everything in our site-packages but this project, and what begins with one of these."""
    left_out = *prefixes, 'swin_backbone'
    return [path.name for path in PACKAGES.iterdir() if not path.name.startswith(left_out)]


def only(*names):
    """What belongs to these distributions, and to those that they require."""
    waiting, found = [Requirement(name) for name in names], set()
    while waiting:
        requirement = waiting.pop()
        distribution = importlib.metadata.distribution(requirement.name)
        found |= {file.parts[0] for file in distribution.files} - {'..'}
        extras = [dict(extra=extra) for extra in requirement.extras or ['']]
        needs = map(Requirement, distribution.requires or [])
        waiting += [n for n in needs if not n.marker or any(map(n.marker.evaluate, extras))]
    return found

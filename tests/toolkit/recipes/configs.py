import copy
import tempfile
from functools import cache
from pathlib import Path

from mmengine.config import Config
from mmengine.utils import get_installed_path

from swin_backbone.toolkit.recipes.budget import CPU
from swin_backbone.toolkit.request import TrainRequest
from swin_backbone.toolkit.training.setups import RecipeSetup

from ...helpers import ROOT


def load(name):
    """One of our configs, or a toolbox's as 'mmdet::NAME'. Each is read once, which is slow."""
    return copy.deepcopy(_read(name))


@cache
def _read(name):
    package, _, path = name.rpartition('::')
    folder = f'{get_installed_path(package)}/.mim/configs' if package else ROOT / 'configs'
    return Config.fromfile(f'{folder}/{path}.py')


def fitted_to(root, scratch, budget=CPU, **flags):
    """The config that `train --data ROOT` arrives at, and its data with all the notes on it."""
    request = TrainRequest(data=root if isinstance(root, list) else [root], **flags)
    setup = RecipeSetup(request, budget)
    setup.edit(Path(tempfile.mkdtemp(dir=scratch)), resumed=None)
    return setup.cfg, setup.data.with_notes(setup.notes)

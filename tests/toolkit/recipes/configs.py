import copy
from functools import cache

from mmengine.config import Config
from mmengine.utils import get_installed_path

from ...helpers import ROOT


def load(name):
    """One of our configs, or a toolbox's as 'mmdet::NAME'. Each is read once, which is slow."""
    return copy.deepcopy(_read(name))


@cache
def _read(name):
    package, _, path = name.rpartition('::')
    folder = f'{get_installed_path(package)}/.mim/configs' if package else ROOT / 'configs'
    return Config.fromfile(f'{folder}/{path}.py')

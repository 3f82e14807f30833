import copy
import tempfile
from functools import cache
from pathlib import Path

from mmengine.config import Config
from mmengine.utils import get_installed_path

from swin_backbone.toolkit.config.load import recipe_file
from swin_backbone.toolkit.data.annotations import write_annotations
from swin_backbone.toolkit.data.reading import read_data
from swin_backbone.toolkit.recipes.data_statistics import measure
from swin_backbone.toolkit.recipes.settings import CPU, choose_settings
from swin_backbone.toolkit.request import TrainRequest
from swin_backbone.toolkit.training.setups import edit_for_training

from ...helpers import ROOT


def load(name):
    """One of our configs, or a toolbox's as 'mmdet::NAME'. Each is read once, which is slow."""
    return copy.deepcopy(_read(name))


@cache
def _read(name):
    package, _, path = name.rpartition('::')
    folder = f'{get_installed_path(package)}/.mim/configs' if package else ROOT / 'configs'
    return Config.fromfile(f'{folder}/{path}.py')


def fitted_to(root, scratch, device=CPU, **flags):
    """The config and the data that `train --data ROOT` arrives at."""
    request = TrainRequest(data=root if isinstance(root, list) else [root], **flags)
    data = read_data(request.data, request.classes, request.task)
    cfg = load(f'finetune/{recipe_file(data.task).stem}')
    annotations = write_annotations(data, Path(tempfile.mkdtemp(dir=scratch)))
    settings = choose_settings(data.task, measure(data), device, request)
    edit_for_training(cfg, request, data, annotations, settings)
    return cfg, data

"""Each fails when the part of OpenMMLab that it relies on has moved."""

import ast
import contextlib

import torch
from mmengine.config import Config
from mmengine.device import get_device
from mmengine.runner import EpochBasedTrainLoop, checkpoint, load_checkpoint
from torch.utils.data import DataLoader

from swin_backbone.openmmlab import internals, loaders

from ..helpers import ROOT


def test_the_loader_of_a_location():
    assert internals.loader_for('a.pth') is loaders.load_from_local
    assert internals.loader_for('hf-hub:a/b') is loaders.load_from_huggingface


def test_loading_into_a_model():
    model = torch.nn.Linear(1, 1)
    internals.load_into(model, dict(state_dict={'module.weight': torch.full((1, 1), 7.0)}))
    assert model.weight == 7


def test_a_context_is_entered_while_mmengine_loads_a_file_and_only_then(save, monkeypatch):
    monkeypatch.setattr(checkpoint, 'load_state_dict', checkpoint.load_state_dict)
    model, seen = torch.nn.Linear(1, 1), []
    internals.around_each_load(lambda state: contextlib.nullcontext(seen.append(list(state))))
    model.load_state_dict(model.state_dict())
    load_checkpoint(model, save(model.state_dict()))
    assert seen == [['weight', 'bias']]


def test_the_zoo(monkeypatch):
    monkeypatch.setenv('MMENGINE_HOME', str(ROOT))
    assert internals.zoo_folder() == str(ROOT)
    content = dict(state_dict={'backbone.a': 1, 'head.b': 2})
    assert internals.backbone_of_classifier(content) == dict(state_dict=dict(a=1))


def test_the_default_device():
    usual = get_device()
    with internals.default_device('meta'):
        assert get_device() == 'meta'
    assert get_device() == usual


def test_a_config_under_another_class_and_name():
    kind, cfg = type('Mine', (Config,), {}), Config(dict(a=1))
    copy = internals.config_as(kind, cfg, 'other.py')
    copy.a = 2
    assert (type(copy), copy.filename, cfg.a, cfg.filename) == (kind, 'other.py', 1, None)


def test_counting_an_epoch():
    loop = EpochBasedTrainLoop(None, DataLoader([0]), max_epochs=2)
    internals.count_epoch(loop)
    assert loop.epoch == 1


def test_no_other_module_imports_a_private_name_or_a_mock_or_walks_the_stack():
    may_mock = ('torch_internals.py', 'birefnet.py')  # the second, for imports that it never uses
    for file in set(ROOT.glob('swin_backbone/**/*.py')) - {ROOT / internals.__file__}:
        is_tracer = file.parent.name == 'tracing'  # which reads the frames of the code that it runs
        for node in ast.walk(ast.parse(file.read_text())):
            if isinstance(node, ast.ImportFrom) and not node.level:
                names = [*node.module.split('.'), *(alias.name for alias in node.names)]
                is_private = any(name.startswith('_') for name in names)
                assert not (node.module.startswith('mm') and is_private), file
                assert names[0] != 'unittest' or file.name in may_mock, file
            elif isinstance(node, ast.Attribute) and not is_tracer:
                assert node.attr not in ('currentframe', '_getframe', 'f_back'), file


def test_mmseg_is_found_under_another_distributions_name(monkeypatch, tmp_path):
    monkeypatch.setitem(internals.MODULE2PACKAGE, 'mmseg', 'not-installed')
    monkeypatch.setattr(internals, 'is_installed', lambda name: False)
    (tmp_path / 'mine.py').write_text("_base_ = 'mmseg::_base_/default_runtime.py'")
    internals.find_forks_of_mmseg()
    assert Config.fromfile(tmp_path / 'mine.py').default_scope == 'mmseg'

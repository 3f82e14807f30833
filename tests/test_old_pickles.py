"""Whole models that earlier releases pickled open today, and compute what they did then.

Run as a script, with a release's own code on the path, this file writes that release's pickles.
"""

import copy
import sys
from pathlib import Path

import pytest
import torch

import swin_backbone

SHAPE = dict(embed_dims=16, depths=(2, 2), num_heads=(1, 2), window_size=4, drop_path_rate=0.4)
V1 = dict(SHAPE, out_indices=(0, 1), use_abs_pos_embed=True, pretrain_img_size=32, frozen_stages=0)
V2 = dict(SHAPE, out_indices=(1,), version=2, with_cp=True, backend='portable')
OURS = {
    'SwinBackbone-v1': ('SwinBackbone', V1),
    'SwinBackbone-v2': ('SwinBackbone', V2),
    'Swin-v1': ('Swin', V1),
    'Swin-v2': ('Swin', V2),
}
HOSTS = ['timm', 'timm-v2', 'torchvision', 'transformers', 'transformers-v2', 'mmdet']
PICKLED = {'c6b8cc7': ['SwinBackbone-v1', 'SwinBackbone-v2'], '8d9f72b': [*OURS, *HOSTS]}
CASES = [(release, name) for release in PICKLED for name in PICKLED[release]]
pytestmark = pytest.mark.slow
IMAGE = torch.randn(3, 3, 36, 44, generator=torch.Generator().manual_seed(0))


def write_pickles(names):
    """Into the working directory, each with a training step's results. `tests` is the release's."""
    assert Path.cwd() in Path(swin_backbone.__file__).parents
    from tests.helpers import randomise, step

    for name in names:
        if name in OURS:
            kind, options = OURS[name]
            model = randomise(getattr(swin_backbone, kind)(**options)).train()
        else:
            from tests.hosts.models import build

            options = dict(head='Model') if 'transformers' in name else {}  # no Backbone pickles
            model = swin_backbone.accelerate(build(name, **options))
        torch.save((model, step(copy.deepcopy(model), IMAGE)), f'{name}.pth')


if __name__ == '__main__':
    sys.exit(write_pickles(sys.argv[1:]))

from .helpers import assert_steps_close, python, step  # noqa: E402
from .hosts.conftest import steps, warnings  # noqa: E402, F401
from .releases import unpack  # noqa: E402


@pytest.fixture(scope='module')
def opened(tmp_path_factory):
    """A function from a release and a model's name to that model, and to its results then."""
    roots = {}

    def opened(release, name):
        if release not in roots:
            root = tmp_path_factory.mktemp(release)
            unpack(release, root)
            script = root / 'write_pickles.py'
            script.write_text(Path(__file__).read_text())
            python(script, *PICKLED[release], cwd=root, env=dict(PYTHONPATH=root))
            roots[release] = root
        return torch.load(roots[release] / f'{name}.pth', weights_only=False)

    return opened


@pytest.mark.parametrize('release, name', CASES)
def test_it_gives_the_same_results_and_is_fused(release, name, opened, steps, warnings):  # noqa: F811
    model, then = opened(release, name)
    assert_steps_close(step(model, IMAGE), then)
    assert steps.count('Branch') == 8 and not warnings


@pytest.mark.parametrize('release, name', [case for case in CASES if case[1] in OURS])
def test_our_own_is_in_every_way_a_model_of_today(release, name, opened):
    def anatomy(model):
        return [(type(module), sorted(vars(module))) for module in model.modules()]

    (kind, options), (model, then) = OURS[name], opened(release, name)
    new = getattr(swin_backbone, kind)(**options)
    assert anatomy(model) == anatomy(new)
    assert (model.channels, model.strides) == (new.channels, new.strides)
    assert model.stages[0].blocks[0].backend == model.backend == new.backend
    new.load_state_dict(model.state_dict())
    model.load_state_dict(new.state_dict())
    assert_steps_close(step(copy.deepcopy(model).train(), IMAGE), then)

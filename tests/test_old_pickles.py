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
COPIES = ["the authors' detector", 'SwinIR']  # of Swin, which no adapter knew by their classes
PICKLED = {
    1: ['SwinBackbone-v1', 'SwinBackbone-v2'],
    2: [*OURS, *HOSTS],
    3: [*OURS, *HOSTS, *COPIES],
}
CASES = [(version, name) for version in PICKLED for name in PICKLED[version]]
COPY_MODULE = 'copy_0'  # the name under which the release's tests load their first copy


def write_pickles(names):
    """Into the working directory, each with a training step's results. `tests` is the release's."""
    assert Path.cwd() in Path(swin_backbone.__file__).parents
    from tests.helpers import randomise, step

    for name in names:
        image = torch.randn(3, 3, 36, 44, generator=torch.Generator().manual_seed(0))
        if name in OURS:
            kind, options = OURS[name]
            model = randomise(getattr(swin_backbone, kind)(**options)).train()
        elif name in HOSTS:
            from tests.hosts.models import build

            options = dict(head='Model') if 'transformers' in name else {}  # no Backbone pickles
            model = swin_backbone.accelerate(build(name, **options))
        else:
            from tests.hosts import copies

            model, image = copies.spandrel(name) if name == 'SwinIR' else copies.detector()
            model = swin_backbone.accelerate(model)
        torch.save((model, image, step(copy.deepcopy(model), image)), f'{name}.pth')


if __name__ == '__main__':
    sys.exit(write_pickles(sys.argv[1:]))

from .helpers import assert_steps_close, python, step  # noqa: E402
from .hosts import copies  # noqa: E402
from .hosts.conftest import steps, warnings  # noqa: E402, F401
from .releases import FORMATS, unpack  # noqa: E402


@pytest.fixture(scope='module')
def opened(tmp_path_factory):
    """A function from a format version and a name to that model, an image, and its results then."""
    roots = {}

    def opened(version, name):
        if version not in roots:
            root = tmp_path_factory.mktemp(FORMATS[version])
            unpack(FORMATS[version], root)
            script = root / 'write_pickles.py'
            script.write_text(Path(__file__).read_text())
            python(script, *PICKLED[version], cwd=root, env=dict(PYTHONPATH=root))
            roots[version] = root
        return torch.load(roots[version] / f'{name}.pth', weights_only=False)

    return opened


@pytest.mark.parametrize('version, name', CASES)
def test_it_gives_the_same_results_and_is_fused(
    version,
    name,
    opened,
    steps,  # noqa: F811
    warnings,  # noqa: F811
    monkeypatch,
):
    if name == "the authors' detector":
        monkeypatch.setitem(sys.modules, COPY_MODULE, copies.detector_code())
    model, image, then = opened(version, name)
    assert_steps_close(step(model, image), then)
    blocks = 2 if name == 'SwinIR' else 4
    assert steps.count('Branch') == 2 * blocks and not warnings


@pytest.mark.parametrize('version, name', [case for case in CASES if case[1] in OURS])
def test_our_own_is_in_every_way_a_model_of_today(version, name, opened):
    def anatomy(model):
        return [(type(module), sorted(vars(module))) for module in model.modules()]

    (kind, options), (model, image, then) = OURS[name], opened(version, name)
    new = getattr(swin_backbone, kind)(**options)
    assert anatomy(model) == anatomy(new)
    assert (model.channels, model.strides) == (new.channels, new.strides)
    assert model.stages[0].blocks[0].backend == model.backend == new.backend
    new.load_state_dict(model.state_dict())
    model.load_state_dict(new.state_dict())
    assert_steps_close(step(copy.deepcopy(model).train(), image), then)

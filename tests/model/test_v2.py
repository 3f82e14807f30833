import pytest
import torch

from swin_backbone import SwinBackbone
from swin_backbone.checkpoint import find_backbone

from .. import peers
from ..helpers import CPU_PATHS, SMALL, assert_steps_close, small, step


@pytest.mark.parametrize('backend', CPU_PATHS)
@pytest.mark.parametrize(
    'build, options, size',
    [
        (peers.timm, dict(window_size=4), (256, 256)),
        (
            peers.timm,
            dict(window_size=(8, 4, 8, 4), pretrained_window_sizes=(6, 6, 6, 3)),
            (256, 256),
        ),
        (peers.torchvision, dict(window_size=4), (148, 180)),
    ],
    ids=['timm', 'timm-windows', 'torchvision-padded'],
)
def test_outputs_and_gradients_follow_the_peers(build, options, size, backend):
    peer, image = build(version=2, **options), torch.randn(2, 3, *size)
    peer.model.get_parameter(
        next(n for n, _ in peer.model.named_parameters() if 'logit_scale' in n)
    ).data.fill_(5)
    ours = SwinBackbone(**SMALL, **options, version=2, drop_path_rate=0.0, backend=backend)
    ours.load_state_dict(peer.model.state_dict(), strict=False)
    for i in range(4):
        setattr(ours, f'norm{i}', torch.nn.Identity())

    maps, gradients = step(peer, image)
    theirs = {name.removeprefix('model.'): gradient for name, gradient in gradients.items()}
    renamed = {'image': theirs['image'], **find_backbone(theirs, 'gradients').tensors}
    assert_steps_close(step(ours, image), (maps, renamed), gradients=2e-3)


@pytest.mark.parametrize('options', [{}, dict(qkv_bias=False, patch_norm=False, with_cp=True)])
def test_the_portable_path_follows_the_reference(options):
    image = torch.randn(3, 3, 61, 83)
    options = dict(options, version=2, window_size=(8, 5, 3, 2), drop_path_rate=0.4)
    assert_steps_close(
        *(step(small(**options, backend=b), image) for b in ('portable', 'reference'))
    )


@pytest.mark.skipif(torch.__version__ < '2.2', reason='this torch has no fp16 on the CPU')
@pytest.mark.parametrize('backend', ['auto', 'reference'])
@pytest.mark.parametrize('autocast', [False, True])
def test_is_finite_in_fp16_on_a_padded_map(autocast, backend):
    model, image = small(version=2, window_size=8, backend=backend), torch.randn(1, 3, 44, 52)
    for name, parameter in model.named_parameters():
        if name.endswith('q_bias'):  # as at the start of training: padded queries are zero too
            parameter.data.zero_()
    maps, gradients = (
        step(model, image, autocast=torch.float16) if autocast else step(model.half(), image.half())
    )
    assert all(x.isfinite().all() for x in [*maps, *gradients.values()])

"""Small randomised models from the real peers. Each returns its maps before any output norm."""

import pytest
from torch import nn

from .helpers import randomise

SHAPE = dict(embed_dim=32, depths=[2, 2, 2, 2], num_heads=[1, 2, 4, 8])


class Peer(nn.Module):
    def __init__(self, model, stages):
        super().__init__()
        self.model, self.stages = randomise(model).eval(), stages

    def forward(self, x):
        return [(x := stage(x)).permute(0, 3, 1, 2) for stage in self.stages]


def timm(version=1, window_size=4, **options):
    models = pytest.importorskip('timm.models')
    kind = models.SwinTransformer if version == 1 else models.SwinTransformerV2
    model = kind(
        img_size=256,
        window_size=window_size,
        always_partition=True,
        num_classes=5,
        **SHAPE,
        **options,
    )
    return Peer(model, [nn.Sequential(model.patch_embed, model.layers[0]), *model.layers[1:]])


def torchvision(version=1, window_size=4):
    swin = pytest.importorskip('torchvision.models.swin_transformer')
    v2 = dict(block=swin.SwinTransformerBlockV2, downsample_layer=swin.PatchMergingV2)
    model = swin.SwinTransformer(
        [4, 4],
        window_size=[window_size] * 2,
        num_classes=5,
        **SHAPE,
        **(v2 if version == 2 else {}),
    )
    return Peer(model, [model.features[i : i + 2] for i in range(0, 8, 2)])


def transformers(kind, **options):
    library = pytest.importorskip('transformers')
    config = library.Swinv2Config if 'v2' in kind else library.SwinConfig
    if kind.startswith('MaskFormer'):
        config = library.MaskFormerSwinConfig
    options = dict(SHAPE, image_size=256, window_size=4, out_indices=[1, 2, 3, 4], **options)
    return randomise(getattr(library, kind)(config(**options))).eval()


def as_the_authors_write(timm_state):
    """The authors' code is no package. Its names are timm's, with each merge a stage earlier."""
    renamed = {}
    for key, value in timm_state.items():
        parts = key.replace('head.fc.', 'head.').split('.')
        if 'downsample' in parts:
            parts[1] = str(int(parts[1]) - 1)
        renamed['.'.join(parts)] = value
    return renamed

"""What is resized, what is reported, and what is refused."""

import copy
import logging
import re

import pytest
import torch
import torch.nn.functional as F
from mmengine.config import ConfigDict
from mmengine.runner import load_checkpoint

from swin_backbone import CheckpointError, SwinBackbone

from .. import peers
from ..helpers import SMALL, assert_maps_close, messages, small, stock
from .loading import assert_same_weights, loaded, prefixed

FIVE = dict(
    depths=(2, 2, 2, 2, 1), num_heads=(1, 2, 4, 8, 16), strides=(4, 2, 2, 2, 2), out_indices=(1, 4)
)


def test_tables_are_resized_as_stock_resizes_them(save, log):
    state = prefixed('backbone.', small().state_dict())
    without_index = save({k: v for k, v in state.items() if 'index' not in k}, 'for_stock.pth')
    init_cfg = ConfigDict(type='Pretrained', checkpoint=without_index)
    theirs = type(stock(**SMALL))(**SMALL, window_size=12, init_cfg=init_cfg)
    theirs.init_weights()
    assert_same_weights(loaded(save(state), window_size=12), theirs)
    assert 'resized: bias tables, window 7 to 12 (8)' in messages(log)


@pytest.mark.parametrize('channels', [1, 6])
def test_an_adapted_stem_answers_as_the_original(channels, save):
    source = small().eval()
    image = torch.randn(1, 1 if channels == 1 else 3, 32, 32)
    ours = loaded(save(source.state_dict()), in_channels=channels)
    assert_maps_close(
        ours(image.repeat(1, channels // image.shape[1], 1, 1)), source(image.expand(1, 3, 32, 32))
    )


def test_the_position_embedding_is_resized(save):
    source = small(use_abs_pos_embed=True, pretrain_img_size=32)
    ours = loaded(save(source.state_dict()), use_abs_pos_embed=True, pretrain_img_size=(48, 64))
    expected = F.interpolate(
        source.absolute_pos_embed.mT.reshape(1, 32, 8, 8), (12, 16), mode='bicubic'
    )
    assert torch.allclose(ours.absolute_pos_embed, expected.flatten(2).mT, atol=1e-6)


def test_v2_at_another_window_says_how_to_keep_its_bias(save, log):
    location = save(small(version=2, window_size=(8, 8, 8, 4)).state_dict())
    loaded(location, version=2, window_size=12, pretrained_window_sizes=(8, 8, 8, 4))
    assert 'caution' not in messages(log)
    ours = loaded(location, version=2, window_size=12)
    assert 'set pretrained_window_sizes=(8, 8, 8, 4)' in messages(log)
    assert all(map(torch.equal, ours.buffers(), small(version=2, window_size=12).buffers()))


def test_v2_stops_where_its_config_json_states_other_windows(tmp_path, log):
    transformers = pytest.importorskip('transformers')
    sizes = dict(
        embed_dim=SMALL['embed_dims'], depths=SMALL['depths'], num_heads=SMALL['num_heads']
    )
    config = transformers.Swinv2Config(window_size=16, image_size=256, **sizes)
    transformers.Swinv2Model(config).save_pretrained(tmp_path)
    with pytest.raises(CheckpointError, match=r'needs pretrained_window_sizes=\(16, 16, 16, 8\)'):
        loaded(str(tmp_path), version=2, window_size=8)
    loaded(str(tmp_path), version=2, window_size=8, pretrained_window_sizes=(16, 16, 16, 8))
    assert 'caution' not in messages(log)


@pytest.mark.parametrize('through', ['init_cfg', 'load_from'])
@pytest.mark.parametrize(
    'theirs, advice',
    [
        (dict(depths=(2, 2, 4, 2)), 'depths=(2, 2, 4, 2)'),
        (dict(depths=(2, 1, 2, 2)), 'depths=(2, 1, 2, 2)'),
        (dict(embed_dims=48), 'embed_dims=48'),
        (dict(num_heads=(2, 4, 8, 16)), 'num_heads=(2, 4, 8, 16)'),
        (dict(version=2), 'version=2'),
        (dict(mlp_ratio=2.5), 'mlp_ratio=2.5'),
        (dict(qkv_bias=False), 'qkv_bias=False'),
        (dict(patch_norm=False), 'patch_norm=False'),
        (dict(patch_size=2, strides=(2, 2, 2, 2)), 'patch_size=2'),
    ],
    ids=str,
)
def test_a_mismatch_stops_before_any_weight_changes(theirs, advice, through, save):
    location = save(
        dict(state_dict=prefixed('backbone.', small(**theirs).state_dict())), 'other.pth'
    )
    model = SwinBackbone(**SMALL, pretrained=location)
    before = copy.deepcopy(model)
    with pytest.raises(
        CheckpointError, match=rf'other\.pth does not fit.*file needs {re.escape(advice)}'
    ):
        if through == 'init_cfg':
            model.init_weights()
        else:
            load_checkpoint(torch.nn.ModuleDict(dict(backbone=model)), location)
    assert_same_weights(model, before)


@pytest.mark.parametrize(
    'change, complaint',
    [
        (
            lambda s: s.pop('stages.2.blocks.1.norm2.bias'),
            'the file lacks stages.2.blocks.1.norm2.bias',
        ),
        (
            lambda s: s.update({'stages.0.blocks.0.gamma': torch.ones(32)}),
            'the model lacks stages.0.blocks.0.gamma',
        ),
        (
            lambda s: s.update({'stages.1.downsample.norm.bias': torch.ones(256).char()}),
            'torch.int8',
        ),
        (
            lambda s: s.update({'patch_embed.projection.weight': torch.ones(3)}),
            'shapes that no Swin has',
        ),
    ],
)
def test_one_wrong_tensor_is_named(change, complaint, save):
    state = small().state_dict()
    change(state)
    with pytest.raises(CheckpointError, match=complaint):
        loaded(save(state))


@pytest.mark.parametrize('file, model, line', [({}, FIVE, 'left fresh'), (FIVE, {}, 'dropped')])
def test_a_whole_stage_more_or_less_is_only_reported(file, model, line, save, log):
    source = small(**file)
    assert_same_weights(loaded(save(source.state_dict()), **model).stages[2], source.stages[2])
    assert re.search(rf'{line}: stages.3.downsample \(3\), stages.4 \(13\)', messages(log))
    assert [record.levelno for record in log] == [logging.WARNING]


def test_a_partial_load_is_explicit(save, log):
    source = small()
    ours = loaded(save(source.state_dict()), depths=(2, 2, 4, 2), allow_partial_load=True)
    assert_same_weights(ours.stages[2].blocks[1], source.stages[2].blocks[1])
    assert 'left fresh: stages.2 (26)' in messages(log) and 'a partial load' in messages(log)


def test_load_from_with_nothing_for_the_backbone(save):
    detector = torch.nn.ModuleDict(dict(backbone=SwinBackbone(**SMALL)))
    with pytest.raises(CheckpointError, match=r'imagenet\.pth has no weights.*init_cfg'):
        load_checkpoint(detector, save(dict(model=peers.timm().model.state_dict()), 'imagenet.pth'))


def test_plain_load_state_dict_keeps_its_meaning():
    source, model = small(), SwinBackbone(**SMALL, out_indices=(1, 2, 3))
    with pytest.raises(RuntimeError, match='Unexpected key.*norm0.weight'):
        model.load_state_dict(source.state_dict())
    with pytest.raises(RuntimeError, match='Unexpected key.*head.bias'):
        source.load_state_dict(source.state_dict() | {'head.bias': torch.ones(1)})
    result = model.load_state_dict({'norm1.bias': torch.ones(64)}, strict=False)
    assert model.norm1.bias.eq(1).all() and 'norm1.weight' in result.missing_keys


def renamed(old, new):
    state = peers.as_the_authors_write(peers.timm().model.state_dict())
    return {key.replace(old, new): value for key, value in state.items()}


def from_timm(name, **options):
    return pytest.importorskip('timm').create_model(name, **options).state_dict()


@pytest.mark.parametrize(
    'make, cause',
    [
        (lambda: from_timm('resnet18'), 'ResNet'),
        (lambda: from_timm('vit_tiny_patch16_224', depth=1), 'no Swin'),
        (lambda: from_timm('swinv2_cr_tiny_224', **peers.SHAPE), 'no Swin'),
        (lambda: pytest.importorskip('torchvision').models.mobilenet_v2().state_dict(), 'no Swin'),
        (lambda: renamed('attn.qkv', 'spatial_mlp'), 'Swin-MLP'),
        (lambda: renamed('.norm2.', '.norm3.'), 'huge or giant'),
        (
            lambda: renamed('', '') | {'patch_embed.proj.weight': torch.ones(32, 3, 2, 4, 4)},
            'video Swin',
        ),
        (lambda: dict(epoch=1), 'no tensors'),
        (lambda: [torch.ones(1)], 'holds a list'),
    ],
)
def test_look_alikes(make, cause, save):
    with pytest.raises(CheckpointError, match=rf'alike\.pth .*{cause}'):
        loaded(save(make(), 'alike.pth'), allow_partial_load=True)

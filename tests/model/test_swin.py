"""`Swin` as an ordinary module of torch."""

import json

import pytest
import torch
from torch import nn

from swin_backbone import CheckpointError, Swin

from .. import peers
from ..checkpoint.loading import assert_same_weights
from ..helpers import CPU_PATHS, ROOT, SMALL, assert_maps_close, photograph, python, randomise


def swin(**options):
    return randomise(Swin(**{**SMALL, **options})).eval()


def test_it_runs_where_mmengine_cannot_be_imported(save):
    code = """
import sys, warnings
sys.modules.update(dict.fromkeys(['mmengine', 'mmcv', 'mmdet', 'mmseg']))
import torch
warnings.simplefilter('error')
import swin_backbone
model = swin_backbone.Swin.from_pretrained(sys.argv[1])
out = model(torch.ones(1, 3, 40, 40))[3]
out.sum().backward()
try:
    swin_backbone.SwinBackbone
except ImportError as error:
    print(error, out[0, 0, 0, 0].item())
"""
    *message, value = python('-c', code, save(swin().state_dict()), cwd=ROOT).split()
    assert message[-3:] == ['Run:', 'swin-backbone', 'setup']
    assert float(value) == pytest.approx(
        swin()(torch.ones(1, 3, 40, 40))[3][0, 0, 0, 0].item(), abs=1e-4
    )


@pytest.mark.parametrize(
    'options, channels, strides',
    [
        ({}, (32, 64, 128, 256), (4, 8, 16, 32)),
        (dict(out_indices=(3, 1), patch_size=2, strides=(2, 2, 1, 2)), (64, 256), (4, 8)),
    ],
)
def test_channels_and_strides_describe_the_maps(options, channels, strides):
    model = swin(**options)
    assert (model.channels, model.strides) == (channels, strides)
    shapes = [x.shape[1:] for x in model(torch.randn(1, 3, 64, 96))]
    assert shapes == [(c, 64 // s, 96 // s) for c, s in zip(channels, strides)]


def test_a_new_one_is_ready_to_train():
    layer = Swin(**SMALL).stages[3].blocks[0].ffn.layers[1]
    assert layer.weight.std().item() == pytest.approx(0.02, rel=0.05) and not layer.bias.any()


def test_the_backend_can_be_changed_later(log):
    model = swin()
    model.backend = 'reference'
    model(torch.randn(1, 3, 8, 8))
    assert not log
    with pytest.raises(ValueError, match='backend must be one of'):
        model.backend = 'cuda'


@pytest.mark.parametrize(
    'options',
    [
        dict(window_size=(7, 7, 14, 7), mlp_ratio=2.6, qkv_bias=False, in_channels=1),
        dict(use_abs_pos_embed=True, pretrain_img_size=64, out_indices=(1, 2)),
        dict(version=2, window_size=(16, 16, 16, 8), pretrained_window_sizes=(12, 12, 12, 6)),
    ],
    ids=str,
)
def test_from_pretrained_reads_the_architecture(options, save):
    source = swin(**options)
    model = Swin.from_pretrained(save(source.state_dict()))
    assert_same_weights(model, source)
    assert not model.training


def test_from_pretrained_takes_overrides(save):
    file = save(swin(version=2, window_size=8).state_dict())
    model = Swin.from_pretrained(file, window_size=12, in_channels=1, out_indices=(2,))
    attention = model.stages[0].blocks[0].attn.w_msa
    assert (attention.window, attention.pretrained_window, model.channels) == (12, 8, (128,))
    with pytest.raises(TypeError, match='use embed_dims'):
        Swin.from_pretrained(file, embed_dim=32)


@pytest.mark.parametrize('family', ['timm', 'torchvision'])
@pytest.mark.parametrize('version', [1, 2])
def test_from_pretrained_follows_the_peers(family, version, save):
    peer, image, window = getattr(peers, family)(version), torch.randn(1, 3, 256, 256), {}
    file = save(peer.model.state_dict())
    if (family, version) == ('timm', 2):
        with pytest.raises(CheckpointError, match=r'does not reveal its window_size'):
            Swin.from_pretrained(file)
        window = dict(window_size=4)
    right = peer.model.norm(peer(image)[3].permute(0, 2, 3, 1)).permute(0, 3, 1, 2)
    assert_maps_close(Swin.from_pretrained(file, **window)(image)[3:], [right])


@pytest.mark.parametrize(
    'kind, options',
    [
        ('SwinModel', dict(hidden_act='relu', layer_norm_eps=0.1)),
        ('Swinv2Model', dict(pretrained_window_sizes=[6, 6, 6, 3])),
    ],
)
def test_from_pretrained_reads_what_only_transformers_config_shows(kind, options, tmp_path):
    peer, image = peers.transformers(kind, **options), torch.randn(1, 3, 256, 256)
    peer.save_pretrained(tmp_path)
    ours = Swin.from_pretrained(tmp_path)(image)[3].flatten(2).mT
    assert_maps_close([ours], [peer(image).last_hidden_state])


def test_from_pretrained_reads_v2s_windows_from_timms_name(save, tmp_path):
    save(peers.timm(2).model.state_dict(), 'pytorch_model.bin')
    name = 'swinv2_base_window12to16_192to256'
    (tmp_path / 'config.json').write_text(json.dumps(dict(architecture=name)))
    parts = [stage.blocks[0].attn.w_msa for stage in Swin.from_pretrained(tmp_path).stages]
    assert [(p.window, p.pretrained_window) for p in parts] == [(16, 12)] * 3 + [(8, 6)]


def test_the_released_weights_give_transformers_last_map(imagenet, imagenet_folder):
    image = photograph()  # at 224 px, a classifier would drop the last stage's shift
    theirs = pytest.importorskip('transformers').SwinModel.from_pretrained(imagenet_folder)
    with torch.no_grad():
        ours = Swin.from_pretrained(imagenet)(image)[3].flatten(2).mT
        assert (ours - theirs(image).last_hidden_state).abs().max() < 1e-4


def test_a_missing_key_is_returned():
    state = swin().state_dict()
    del state['stages.1.blocks.0.norm1.bias']
    model = Swin(**SMALL)
    assert model.load_state_dict(state, strict=False) == (['stages.1.blocks.0.norm1.bias'], [])
    assert_same_weights(model.stages[0], swin().stages[0])
    with pytest.raises(RuntimeError, match='stages.1.blocks.0.norm1.bias'):
        model.load_state_dict(state)


@pytest.mark.parametrize('window', [7, 5])
def test_a_block_that_has_gained_a_parameter(window):
    model, name = Swin(**SMALL, window_size=window), 'stages.0.blocks.1.gamma'
    model.stages[0].blocks[1].gamma = nn.Parameter(torch.ones(1))
    model.adapter = nn.Linear(1, 1, bias=False)
    result = model.load_state_dict(swin().state_dict(), strict=False)
    assert result == ([name, 'adapter.weight'], [])
    assert swin().load_state_dict(model.state_dict(), strict=False) == (
        [],
        ['adapter.weight', name],
    )
    extras = {name: torch.zeros(1), 'adapter.weight': torch.zeros(1, 1)}
    model.load_state_dict(swin().state_dict() | extras)
    assert not model.adapter.weight.any() and not model.get_parameter(name).any()


def test_another_models_keys_are_returned():
    result = swin().load_state_dict(nn.Linear(1, 1).state_dict(), strict=False)
    assert result == (list(swin().state_dict()), ['weight', 'bias'])


def test_foreign_keys_load_within_a_larger_model():
    peer, model = peers.timm(), nn.ModuleDict(dict(encoder=Swin(**SMALL, window_size=4)))
    state = {f'encoder.{key}': value for key, value in peer.model.state_dict().items()}
    assert not model.load_state_dict(state, strict=False).unexpected_keys
    assert torch.equal(model.encoder.norm3.weight, peer.model.norm.weight)


@pytest.mark.parametrize('version', [1, 2])
@pytest.mark.parametrize('backend', CPU_PATHS)
@pytest.mark.slow
def test_geometry_never_comes_from_a_file_or_from_memory(backend, version):
    source, image = swin(version=version), torch.randn(1, 3, 40, 50)
    state = source.state_dict()
    model = swin(version=version, backend=backend)
    model.load_state_dict({k: v if v.is_floating_point() else v * 0.3 for k, v in state.items()})
    assert all(map(torch.equal, model.buffers(), source.buffers()))
    for buffer in model.buffers():
        buffer.fill_(3)
    assert_maps_close(model(image), source(image))
    assert_maps_close(torch.jit.trace(model, image)(image), source(image))
    assert_same_weights(model, source)


@pytest.mark.parametrize('version', [1, 2])
def test_built_on_meta_and_then_initialised(version):
    with torch.device('meta'):
        model = Swin(**SMALL, version=version, use_abs_pos_embed=True)
    for tensor in model.to_empty(device='cpu').state_dict(keep_vars=True).values():
        tensor.data.fill_(torch.nan if tensor.is_floating_point() else -1)
    model.init_weights()
    assert all(parameter.isfinite().all() for parameter in model.parameters())
    assert all(map(torch.equal, model.buffers(), Swin(**SMALL, version=version).buffers()))


def test_built_on_meta_and_then_assigned():
    with torch.device('meta'):
        model = Swin(**SMALL).eval()
    model.load_state_dict(swin().state_dict(), assign=True)
    image = torch.randn(1, 3, 30, 30)
    assert_maps_close(model(image), swin()(image))


@pytest.mark.parametrize(
    'options', [{}, dict(version=2, use_abs_pos_embed=True, with_cp=True)], ids=str
)
def test_torch_fx_traces_it_for_any_size(options):
    model = swin(**options)
    traced = torch.fx.symbolic_trace(model)
    for image in (torch.randn(2, 3, 40, 50), torch.randn(1, 3, 131, 9)):
        assert_maps_close(traced(image), model(image))


def test_torchvisions_feature_extractor():
    extraction = pytest.importorskip('torchvision.models.feature_extraction')
    model, image = swin(), torch.randn(1, 3, 40, 50)
    found = extraction.create_feature_extractor(model, {'norm1': 'map'})(image)['map']
    assert_maps_close([found.permute(0, 3, 1, 2)], [model(image)[1]])


def test_the_position_embedding_is_not_resized_at_its_own_size():
    model, image = swin(use_abs_pos_embed=True, pretrain_img_size=32), torch.randn(1, 3, 32, 32)
    with torch.profiler.profile() as profile:
        model(image)
    assert not any('bicubic' in event.name for event in profile.events())

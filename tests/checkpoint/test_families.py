"""Files from each family give that family's feature maps."""

import argparse
import pickle

import pytest
import torch
import torch.nn.functional as F
from mmengine.config import ConfigDict
from mmengine.logging import HistoryBuffer

from swin_backbone import CheckpointError, SwinBackbone

from .. import peers
from ..helpers import SMALL, assert_maps_close, messages, randomise, small, stock
from .loading import assert_same_weights, loaded, prefixed

IMAGE = torch.randn(1, 3, 256, 256, generator=torch.Generator().manual_seed(0))


def normed(maps, final=None):
    """A classifier's maps as ours gives them: fresh output norms, and its own for the last."""
    tokens = [x.permute(0, 2, 3, 1) for x in maps]
    result = [F.layer_norm(x, x.shape[3:]) for x in tokens]
    if final is not None:
        result[-1] = final(tokens[-1])
    return [x.permute(0, 3, 1, 2) for x in result]


def assert_reproduces(peer, location, version=1, prefix=None):
    with torch.no_grad():
        ours = loaded(location, prefix, window_size=4, version=version)(IMAGE)
        assert_maps_close(ours, normed(peer(IMAGE), peer.model.norm))


@pytest.mark.parametrize('version', [1, 2])
@pytest.mark.parametrize('family', ['timm', 'torchvision'])
def test_classifiers(family, version, save, log):
    peer = getattr(peers, family)(version)
    assert_reproduces(peer, save(peer.model.state_dict()), version)
    assert f'(V{version}, {family} layout)' in messages(log)
    assert 'dropped: head (2)' in messages(log)
    assert 'left fresh: norm0 (2), norm1 (2), norm2 (2)' in messages(log)


def test_timm_features_only(save):
    timm = pytest.importorskip('timm')
    options = dict(peers.SHAPE, img_size=256, window_size=4, features_only=True)
    model = randomise(timm.create_model('swin_tiny_patch4_window7_224', **options)).eval()
    expected = normed([x.permute(0, 3, 1, 2) for x in model(IMAGE)])
    assert_maps_close(loaded(save(model.state_dict()), window_size=4)(IMAGE), expected)


def test_timm_hub_folder(tmp_path):
    peer = peers.timm()
    peer.model.pretrained_cfg = dict(architecture='swin_tiny', input_size=(3, 256, 256))
    pytest.importorskip('timm.models._hub').save_for_hf(
        peer.model, tmp_path, safe_serialization=True
    )
    assert_reproduces(peer, tmp_path)
    assert_reproduces(peer, tmp_path / 'model.safetensors')


def test_timm_training_file_and_its_average(save, log):
    peer, average = peers.timm(), peers.timm()
    randomise(average.model, seed=5)
    content = dict(
        state_dict=peer.model.state_dict(),
        state_dict_ema=prefixed('module.', average.model.state_dict()),
        args=argparse.Namespace(lr=0.1),
    )
    assert_reproduces(peer, save(content))
    assert "prefix='state_dict_ema.module.'" in messages(log)
    assert_reproduces(average, save(content), prefix='state_dict_ema')


@pytest.mark.parametrize('how', ['folder', 'shards', 'state_dict'])
@pytest.mark.parametrize('kind', ['SwinBackbone', 'Swinv2Backbone'])
def test_transformers_backbones(kind, how, tmp_path, save):
    """In transformers 5, `save_pretrained` writes version 4's names, and `state_dict` new ones."""
    model, version = peers.transformers(kind), 2 if 'v2' in kind else 1
    model.save_pretrained(tmp_path, max_shard_size='1MB' if how == 'shards' else '1GB')
    location = save(model.state_dict(), 'model.bin') if how == 'state_dict' else tmp_path
    image = IMAGE[..., :150, :203]
    expected = model(image).feature_maps
    ours = loaded(location, window_size=4, version=version)(image)
    assert_maps_close(ours, normed(expected) if version == 2 else expected)


@pytest.mark.parametrize('kind', ['SwinForImageClassification', 'Swinv2ForMaskedImageModeling'])
def test_transformers_models_with_heads(kind, tmp_path):
    model = peers.transformers(kind)
    model.save_pretrained(tmp_path)
    ours = loaded(tmp_path, window_size=4, version=2 if 'v2' in kind else 1)(IMAGE)
    assert_maps_close([ours[3].flatten(2).mT], [model.base_model(IMAGE).last_hidden_state])


def test_transformers_maskformer_backbone(save):
    model = peers.transformers('MaskFormerSwinBackbone')
    location = save(prefixed('model.pixel_level_module.encoder.', model.state_dict()))
    assert_maps_close(loaded(location, window_size=4)(IMAGE), model(IMAGE).feature_maps)


@pytest.mark.parametrize('kind', ['SwinModel', 'Swinv2Model'])
def test_transformers_position_embedding(kind, save):
    state = peers.transformers(kind, use_absolute_embeddings=True).state_dict()
    options = dict(use_abs_pos_embed=True, pretrain_img_size=256, version=2 if 'v2' in kind else 1)
    ours = loaded(save(state), window_size=4, **options).absolute_pos_embed
    assert torch.equal(ours, state['embeddings.position_embeddings'][:, -64 * 64 :])


@pytest.mark.parametrize('convert_weights', [False, True])
def test_the_authors_classifier_as_stock_converts_it(convert_weights, save):
    state = peers.as_the_authors_write(peers.timm().model.state_dict())
    state['layers.0.blocks.1.attn_mask'] = torch.zeros(256, 16, 16)
    config = pytest.importorskip('yacs.config').CfgNode(dict(MODEL=dict(TYPE='swin')))
    init_cfg = ConfigDict(type='Pretrained', checkpoint=save(dict(model=state), 'plain.pth'))
    options = dict(SMALL, window_size=4, init_cfg=init_cfg)
    theirs = type(stock(**SMALL))(**options, convert_weights=True)
    theirs.init_weights()
    theirs.norm3.load_state_dict(dict(weight=state['norm.weight'], bias=state['norm.bias']))
    location = save(dict(model=state, config=config, epoch=3))
    assert_same_weights(loaded(location, window_size=4, convert_weights=convert_weights), theirs)


def test_simmim(save):
    peer = peers.timm(version=2)
    state = peers.as_the_authors_write(peer.model.state_dict())
    state = {key.replace('cpb_mlp', 'rpe_mlp'): value for key, value in state.items()}
    extras = {'encoder.mask_token': torch.zeros(1, 1, 32), 'decoder.0.weight': torch.zeros(3)}
    assert_reproduces(peer, save(dict(model=prefixed('encoder.', state) | extras)), version=2)


def test_moby_needs_a_prefix(save):
    peer = peers.timm()
    state = peers.as_the_authors_write(peer.model.state_dict())
    momentum = {key: value * 2 for key, value in state.items()}
    location = save(dict(model=prefixed('encoder.', state) | prefixed('encoder_k.', momentum)))
    with pytest.raises(CheckpointError, match=r"several backbones.*'encoder\.', 'encoder_k\.'"):
        loaded(location)
    with pytest.raises(CheckpointError, match=r"prefix='student'.*'encoder\.', 'encoder_k\.'"):
        loaded(location, 'student')
    for prefix in ('encoder', 'encoder.'):
        assert_reproduces(peer, location, prefix=prefix)


@pytest.mark.parametrize('protocol', [2, 4, 5])
@pytest.mark.parametrize('prefix, as_arrays', [('backbone.bottom_up.', True), ('backbone.', False)])
def test_detectron2_and_mask2former(prefix, as_arrays, protocol, tmp_path):
    peer = peers.timm()
    state = peers.as_the_authors_write(peer.model.state_dict())
    state = {
        key.replace('norm.', 'norm3.') if key.startswith('norm.') else key: value.numpy()
        if as_arrays
        else value
        for key, value in state.items()
    }
    content = dict(
        model=prefixed(prefix, state), __author__='third_party', matching_heuristics=True
    )
    (tmp_path / 'model.pkl').write_bytes(pickle.dumps(content, protocol))
    assert_reproduces(peer, tmp_path / 'model.pkl')


def test_the_authors_detector_position_embedding(save):
    grid = torch.randn(1, 32, 6, 10)
    state = peers.as_the_authors_write(peers.timm().model.state_dict()) | dict(
        absolute_pos_embed=grid
    )
    ours = loaded(save(state), window_size=4, use_abs_pos_embed=True, pretrain_img_size=(24, 40))
    assert torch.equal(ours.absolute_pos_embed[0, 13], grid[0, :, 1, 3])


@pytest.mark.parametrize('prefix', ['', 'backbone.', 'module.backbone.', 'backbone.0.', 'a.b.c.'])
def test_openmmlab_under_any_prefix(prefix, save):
    theirs = stock(**SMALL)
    state = prefixed(prefix, theirs.state_dict()) | {'neck.weight': torch.zeros(1)}
    content = dict(
        state_dict=state, message_hub=dict(log_scalars=dict(loss=HistoryBuffer([1.0], [1])))
    )
    model = SwinBackbone(**SMALL, pretrained=save(content))
    model.init_weights()
    assert_same_weights(model, theirs)


def test_mmpretrain_v2_numbers_its_merges_from_1(save):
    source = small(version=2)
    state = {
        f'stages.{int(key[7]) + 1}{key[8:]}' if 'downsample' in key else key: value
        for key, value in source.state_dict().items()
    }
    assert_same_weights(
        loaded(save(dict(state_dict=prefixed('backbone.', state))), version=2), source
    )


@pytest.mark.parametrize('dtype', [torch.float16, torch.bfloat16])
@pytest.mark.parametrize('zipped', [True, False])
def test_half_precision_and_the_old_container(dtype, zipped, save):
    source = small().to(dtype)
    location = save(source.state_dict(), _use_new_zipfile_serialization=zipped)
    assert_same_weights(loaded(location), source.float())


@pytest.mark.slow
def test_a_released_file_by_name():
    transformers = pytest.importorskip('transformers')
    name, image = 'microsoft/swin-tiny-patch4-window7-224', torch.randn(1, 3, 448, 448)
    try:
        theirs = transformers.SwinModel.from_pretrained(name).eval()
    except OSError as error:
        pytest.skip(f'{name} cannot be reached: {error}')
    ours = SwinBackbone(pretrained=f'hf-hub:{name}').eval()
    ours.init_weights()
    assert_maps_close([ours(image)[3].flatten(2).mT], [theirs(image).last_hidden_state])

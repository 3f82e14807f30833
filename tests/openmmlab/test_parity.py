"""The same arguments, weights and numbers as stock."""

import inspect

import pytest
import torch
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from swin_backbone import SwinBackbone
from swin_backbone.backends.portable import chunk_attention, chunks
from swin_backbone.toolkit.benchmark.contenders import MODELS

from ..helpers import CPU_PATHS, SMALL, assert_steps_close, randomise, step, stock


@st.composite
def architectures(draw):
    stages, patch = draw(st.integers(1, 4)), draw(st.sampled_from([2, 3, 4]))

    def per_stage(values):
        return draw(st.lists(values, min_size=stages, max_size=stages))

    return dict(
        in_channels=draw(st.integers(1, 4)),
        embed_dims=draw(st.sampled_from([12, 24])),
        patch_size=patch,
        window_size=draw(st.integers(1, 9)),
        mlp_ratio=draw(st.integers(1, 4)),
        depths=per_stage(st.integers(1, 3)),
        num_heads=per_stage(st.integers(1, 3)),
        strides=[patch, *per_stage(st.sampled_from([2, 2, 1, 3]))[1:]],
        out_indices=draw(st.lists(st.integers(0, stages - 1), min_size=1, unique=True)),
        qkv_bias=draw(st.booleans()),
        qk_scale=draw(st.sampled_from([None, 0.3])),
        patch_norm=draw(st.booleans()),
        drop_rate=draw(st.sampled_from([0.0, 0.0, 0.0, 0.1])),
        attn_drop_rate=draw(st.sampled_from([0.0, 0.0, 0.0, 0.1])),
        drop_path_rate=draw(st.sampled_from([0.0, 0.4])),
        act_cfg=dict(type=draw(st.sampled_from(['GELU', 'GELU', 'GELU', 'SiLU']))),
        norm_cfg=dict(type='LN', eps=draw(st.sampled_from([1e-5, 1e-2]))),
        with_cp=draw(st.booleans()),
        frozen_stages=draw(st.integers(-1, stages - 1)),
    )


def assert_like_stock(options, image, backends=CPU_PATHS):
    theirs = stock(**options)
    expected = step(theirs, image)
    for backend in backends:
        ours = SwinBackbone(**options, backend=backend)
        ours.load_state_dict(theirs.state_dict(), strict=True)
        assert_steps_close(step(ours, image), expected)


@settings(
    max_examples=100, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck)
)
@given(architectures(), st.integers(1, 3), st.integers(1, 70), st.integers(1, 70))
def test_outputs_and_gradients_follow_stock(options, batch, height, width):
    torch.manual_seed(0)
    assert_like_stock(options, torch.randn(batch, options['in_channels'], height, width))


def test_swin_t_follows_stock_on_an_image_of_many_chunks():
    assert_like_stock(dict(drop_path_rate=0.3), torch.randn(2, 3, 290, 371), ['portable'])


def test_the_result_does_not_depend_on_how_work_is_divided(monkeypatch):
    monkeypatch.setattr(chunks, '_ELEMENTS', 1)
    monkeypatch.setattr(chunks, '_MIN_TOKENS', 120)
    monkeypatch.setattr(chunk_attention, '_CPU_LOGITS', 1)
    assert_like_stock(dict(SMALL, drop_path_rate=0.5), torch.randn(3, 3, 75, 110), ['portable'])


def test_absolute_position_embedding_follows_stock():
    options = dict(SMALL, use_abs_pos_embed=True, pretrain_img_size=(32, 48))
    assert_like_stock(options, torch.randn(2, 3, 32, 48))


@pytest.mark.parametrize('name', MODELS)
def test_shapes(name):
    width = MODELS[name]['embed_dims']
    with torch.no_grad():
        maps = SwinBackbone(**MODELS[name]).eval()(torch.randn(1, 3, 64, 96))
    assert isinstance(maps, list) and all(x.is_contiguous() for x in maps)
    assert [x.shape for x in maps] == [(1, width << i, 16 >> i, 24 >> i) for i in range(4)]


@pytest.mark.parametrize('options', [{}, dict(use_abs_pos_embed=True, out_indices=(3, 1))])
def test_state_dict_and_parameters_are_stocks_in_stocks_order(options):
    theirs, ours = stock(**SMALL, **options), SwinBackbone(**SMALL, **options)
    assert list(ours.state_dict()) == list(theirs.state_dict())
    assert list(dict(ours.named_parameters())) == list(dict(theirs.named_parameters()))
    for name, buffer in theirs.named_buffers():
        assert torch.equal(ours.get_buffer(name), buffer)
    theirs.load_state_dict(ours.state_dict(), strict=True)


def test_arguments_are_stocks_with_stocks_defaults():
    theirs = inspect.signature(type(stock(**SMALL))).parameters.values()
    ours = inspect.signature(SwinBackbone).parameters.values()
    assert [(p.name, p.default) for p in theirs] == [(p.name, p.default) for p in ours][
        : len(theirs)
    ]


def test_follows_mmsegs_swin_too():
    backbones = pytest.importorskip('mmseg.models.backbones')
    options = dict(SMALL, mlp_ratio=2.6)
    theirs, ours = randomise(backbones.SwinTransformer(**options)), SwinBackbone(**options)
    ours.load_state_dict(theirs.state_dict(), strict=True)
    image = torch.randn(2, 3, 50, 61)
    assert_steps_close(step(ours, image), step(theirs, image))
    assert {*inspect.signature(type(theirs)).parameters} <= {
        *inspect.signature(SwinBackbone).parameters
    }


def test_one_seed_gives_stocks_initial_weights_and_leaves_the_same_random_state():
    results = []
    for kind in (type(stock(**SMALL)), SwinBackbone):
        torch.manual_seed(3)
        model = kind(**SMALL, use_abs_pos_embed=True)
        model.init_weights()
        results.append((model.state_dict(), torch.rand(1)))
    (theirs, their_next), (ours, our_next) = results
    assert their_next == our_next
    assert all(torch.equal(ours[key], theirs[key]) for key in ours if 'bias_table' not in key)


@pytest.mark.parametrize('frozen', range(-1, 5))
def test_freezes_what_stock_freezes_but_from_the_start(frozen):
    options = dict(SMALL, frozen_stages=frozen, use_abs_pos_embed=True)
    theirs, ours = stock(**options), SwinBackbone(**options)
    assert [p.requires_grad for p in ours.parameters()] == [
        p.requires_grad for p in theirs.parameters()
    ]
    assert [s.training for s in ours.train().stages] == [s.training for s in theirs.stages]

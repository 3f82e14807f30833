"""An accelerated model gives its host's results, by its host's rules."""

import copy

import pytest
import torch

from swin_backbone.hosts import accelerate

from ..helpers import assert_maps_close, assert_steps_close, step
from .models import (
    HOSTS,
    all_fused,
    assert_accelerates,
    assert_alike,
    build,
    every_host,
    every_library,
    images,
)

# With patches and windows of 4, the first stage has 9x11, 3x13 and 1x2 tokens.
SIZES = {'padded': (36, 44), 'flat': (12, 52), 'tiny': (4, 8)}


@pytest.fixture(scope='module', params=HOSTS)
def pair(request):
    return request.param, build(request.param)


@pytest.mark.parametrize(
    'backend', ['native', 'native avx2', 'portable', 'portable as on a GPU'], indirect=True
)
def test_every_back_end_on_padded_flat_and_tiny_maps(pair, backend, steps, warnings):
    model = copy.deepcopy(pair[1]).to(backend.device)
    fast = accelerate(copy.deepcopy(model), backend=backend.name)
    for size in SIZES.values():
        assert_alike(fast, model, images(*size).to(backend.device))
    assert steps == all_fused(pair[0]) * 3 and not warnings


@pytest.mark.slow
@pytest.mark.parametrize('backend', ['triton'], indirect=True)
@pytest.mark.parametrize('host', HOSTS)
def test_triton_on_padded_flat_and_tiny_maps(host, backend, steps):
    """One stage of one head, since without a GPU it runs in Triton's interpreter."""
    shape = dict(depths=[2], num_heads=[1], embed_dim=16)
    if host in ('mmdet', 'mmseg'):
        shape = dict(depths=(2,), num_heads=(1,), embed_dims=16, strides=(4,), out_indices=(0,))
    if host in ('transformers', 'transformers-v2', 'maskformer'):
        shape.update(out_indices=[1])
    model = build(host, **shape).to(backend.device)
    fast = accelerate(copy.deepcopy(model), backend='triton')
    for size in ((20, 20), (12, 20), (4, 8)):
        assert_alike(fast, model, images(*size, batch=1).to(backend.device))
    assert steps.count('Branch') == 12


@every_host
def test_inference(host, steps):
    model = build(host).eval()
    with torch.inference_mode():
        ours, right = accelerate(copy.deepcopy(model))(images()), model(images())
    assert_maps_close(ours, right)
    assert [x.stride() for x in ours] == [x.stride() for x in right] and steps == all_fused(host)


@pytest.mark.parametrize(
    'host, options, size',
    [
        ('timm', dict(strict_img_size=True, img_size=(36, 44)), (36, 44)),
        ('timm', dict(strict_img_size=True, img_size=(12, 52)), (12, 52)),
        ('timm', dict(strict_img_size=True, img_size=(12, 52), always_partition=True), (12, 52)),
        ('timm', dict(window_size=(3, 5), qkv_bias=False), (36, 44)),
        ('timm-v2', dict(strict_img_size=True, img_size=(24, 56)), (24, 56)),
        ('timm-v2', dict(qkv_bias=False, pretrained_window_sizes=(6, 3)), (36, 44)),
        ('torchvision', dict(window_size=[3, 5]), (37, 18)),
        ('torchvision-v2', dict(window_size=[5, 3]), (18, 37)),
        ('transformers', dict(head='Model'), (32, 47)),  # its second stage loses its shift
        ('transformers', dict(family='DonutSwin', head='Model'), (32, 47)),
        ('transformers', dict(qkv_bias=False), (33, 47)),
        ('transformers', dict(layer_norm_eps=0.1, window_size=7), (33, 47)),
        ('transformers-v2', dict(image_size=24), (33, 47)),  # its second stage has windows of 3
        ('transformers-v2', dict(qkv_bias=False, pretrained_window_sizes=[6, 3]), (33, 47)),
        ('mmdet', dict(qk_scale=0.7, qkv_bias=False), (33, 47)),
        ('mmseg', dict(use_abs_pos_embed=True, pretrain_img_size=32, window_size=7), (32, 32)),
    ],
    ids=str,
)
def test_the_hosts_options(host, options, size, steps, warnings):
    assert_accelerates(build(host, **options), images(*size))
    assert steps == all_fused(host) and not warnings


@pytest.mark.parametrize('host', ['transformers-v2', 'timm-v2', 'torchvision-v2'])
def test_v2_at_its_highest_temperature_where_the_mask_leaks(host):
    model = build(host, num_heads=[16, 32]).double()  # narrow heads have cosines near 1 and -1
    for name, parameter in model.named_parameters():
        if 'logit_scale' in name:
            parameter.data.fill_(5)
    assert_accelerates(model, images().double())


def test_a_stem_without_a_norm_is_left_to_the_host(steps, warnings):
    assert_accelerates(build('mmdet', patch_norm=False), images(33, 47))
    assert steps == all_fused('mmdet')[1:] and not warnings


@pytest.mark.parametrize('change', [dict(dynamic_img_pad=True), dict(img_size=None)], ids=str)
def test_timms_stem_pads_or_crops_as_it_is_told(change, steps):
    model = build('timm')
    vars(model.model.patch_embed).update(change)
    assert_accelerates(model, images(33, 47))
    assert steps == all_fused('timm')


def test_transformers_keeps_a_shift_that_it_has_once_dropped_off():
    model = build('transformers', head='Model')
    fast = assert_accelerates(model, images(32, 32))
    assert_alike(fast, model, images(64, 64))


@pytest.mark.parametrize(
    'host, options, size',
    [
        ('transformers', dict(head='Model'), (24, 24)),
        ('timm', dict(strict_img_size=True), (32, 32)),
        ('timm', dict(), (33, 32)),
        ('torchvision', dict(), (3, 32)),
    ],
)
def test_a_size_that_the_host_refuses_gets_the_hosts_error(host, options, size):
    model, errors = build(host, **options), []
    for candidate in (accelerate(copy.deepcopy(model)), model):
        with pytest.raises((RuntimeError, AssertionError)) as caught:
            candidate(images(*size))
        errors.append(str(caught.value))
    assert errors[0] == errors[1]


@pytest.mark.parametrize('host', ['timm', 'timm-v2'])
def test_timms_set_input_size_afterwards(host, steps, warnings):
    model = build(host, strict_img_size=True)
    fast = accelerate(copy.deepcopy(model))
    for each in (fast, model):
        each.model.set_input_size((48, 80), window_size=(5, 5))
    assert_alike(fast, model, images(48, 80))
    assert steps == all_fused(host) and not warnings


def test_timms_heads_of_another_width_and_its_other_ways_to_compute(steps):
    assert_accelerates(build('timm', head_dim=24))
    assert steps.count('Attention') == steps.count('Branch') == 4
    for host, flag in (('timm', 'fused_attn'), ('timm-v2', 'qkv_bias_separate')):
        model = build(host)
        for module in model.modules():
            if hasattr(module, flag):
                setattr(module, flag, True)
        steps.clear()
        assert_accelerates(model)
        assert steps == all_fused(host)


@every_host
def test_autocast_keeps_the_hosts_dtypes_and_draws(host):
    model, image = build(host), images()
    fast = accelerate(copy.deepcopy(model))
    (ours, after_ours), (right, after) = (
        (step(each, image, autocast=torch.bfloat16), torch.rand(1)) for each in (fast, model)
    )
    assert [x.dtype for x in ours[0]] == [x.dtype for x in right[0]] and after_ours == after
    assert_maps_close(ours[0], right[0], 0.1)


@every_library
def test_float64_and_bfloat16_weights(host):
    model = build(host).eval()
    fast, image = accelerate(copy.deepcopy(model).double()), images().double()
    right = step(model.double(), image)
    assert_steps_close(step(fast, image), right, 1e-6, 1e-6)
    assert_maps_close(fast.bfloat16()(image.bfloat16()), right[0], 0.1)

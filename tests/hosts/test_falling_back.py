"""Where we cannot show that we compute the same, the host's code runs and one line says so."""

import copy
import functools
import pkgutil

import pytest
import torch
from torch import nn
from torch.nn.utils import parametrizations, prune
from torch.utils.flop_counter import FlopCounterMode

from swin_backbone import Swin, accelerate, restore
from swin_backbone.errors import UsageError
from swin_backbone.hosts import switched
from swin_backbone.hosts.patterns import attention

from ..helpers import SMALL, assert_maps_close, assert_steps_close, step
from . import copies
from .models import (
    all_fused,
    assert_accelerates,
    assert_alike,
    blocks,
    build,
    every_host,
    every_library,
    images,
)


def scaled(result):
    return (1.01 * result[0], *result[1:]) if isinstance(result, tuple) else 1.01 * result


@every_host
def test_a_version_whose_block_computes_something_else(host, monkeypatch):
    model = build(host)
    kind = type(blocks(model)[0])
    old = kind.forward
    monkeypatch.setattr(kind, 'forward', lambda *a, **k: scaled(old(*a, **k)))
    assert_accelerates(model)


def test_the_probe_stops_a_pattern_that_is_wrong(monkeypatch, steps, warnings):
    step_of = attention.Core.step
    monkeypatch.setattr(
        attention.Core, 'step', lambda *args: step_of(*args)._replace(scale=args[0].scale * 1.001)
    )
    assert_accelerates(*copies.detector())
    assert 'Branch' not in steps and 'its result on a probe differs' in warnings[0]


@every_host
def test_a_hook_on_any_part_takes_effect_as_in_the_host(host):
    model, image = build(host), images(20, 20)
    fast = accelerate(copy.deepcopy(model))
    first = blocks(model)[1]
    others = {part for block in blocks(model) if block is not first for part in block.modules()}
    for name, part in model.model.named_modules(prefix='model'):
        if part in others or part is model.model:
            continue
        hook = lambda _, __, out: scaled(out) if isinstance(out, (tuple, torch.Tensor)) else None  # noqa: E731
        with part.register_forward_hook(hook), fast.get_submodule(name).register_forward_hook(hook):
            with torch.no_grad():
                ours, right = (torch.manual_seed(0) and each(image) for each in (fast, model))
        assert_maps_close(ours, right, 2e-5)


def quantise(model):
    torch.ao.quantization.quantize_dynamic(model.eval(), {nn.Linear}, inplace=True)


CHANGES = {
    'pruned': lambda block: prune.l1_unstructured(block.attn.qkv, 'weight', 0.5),
    'parametrised': lambda block: parametrizations.weight_norm(block.mlp.fc1),
    'activation': lambda block: setattr(block.mlp, 'act', nn.SiLU()),
    'norm': lambda block: setattr(block, 'norm2', nn.LayerNorm(32, elementwise_affine=False)),
    'dropout': lambda block: setattr(block.attn.attn_drop, 'p', 0.5),
    'index': lambda block: block.attn.relative_position_index.zero_(),
    'mask': lambda block: block.attn_mask.zero_(),
    'method': lambda block: setattr(block, '_attn', torch.tanh),
    'forward': lambda block: setattr(block.mlp, 'forward', torch.tanh),
}


@pytest.mark.parametrize('change', CHANGES)
@pytest.mark.parametrize('when', ['before', 'after'])
def test_a_change_to_one_block_takes_effect_and_spares_the_others(change, when, steps, warnings):
    fast, right = (build('timm', strict_img_size=True, img_size=(36, 44)) for _ in range(2))
    if when == 'after':
        accelerate(fast)(images())
    for model in (fast, right):
        CHANGES[change](blocks(model)[1])
    if when == 'before':
        accelerate(fast)
    steps.clear()
    assert_alike(fast, right)
    assert steps.count('Branch') >= 6


@pytest.mark.parametrize(
    'host, name',
    [
        ('timm', 'timm.models.swin_transformer.window_partition'),
        ('timm', 'timm.models.swin_transformer.SwinTransformerBlock.forward'),
        ('torchvision', 'torchvision.models.swin_transformer.shifted_window_attention'),
        ('transformers', 'transformers.models.swin.modeling_swin.window_reverse'),
        ('transformers', 'transformers.models.swin.modeling_swin.SwinAttention.forward'),
        ('mmdet', 'mmdet.models.backbones.swin.WindowMSA.forward'),
    ],
)
def test_a_later_patch_of_the_library_takes_effect(host, name, monkeypatch):
    fast, old = accelerate(build(host)), pkgutil.resolve_name(name)
    monkeypatch.setattr(name, functools.wraps(old)(lambda *a, **k: scaled(old(*a, **k))))
    assert_alike(fast, build(host))


def test_a_subclass_of_the_block_is_traced_like_any_other(steps, warnings):
    model = build('timm')

    class Gated(type(blocks(model)[0])):
        def forward(self, x):
            return super().forward(x).tanh()

    blocks(model)[0].__class__ = Gated
    assert_accelerates(model)
    assert steps.count('Branch') == 8 and not warnings


@pytest.mark.parametrize(
    'host, options',
    [
        ('transformers', dict(attention_probs_dropout_prob=0.2)),
        ('transformers-v2', dict(hidden_dropout_prob=0.2)),
        ('timm', dict(proj_drop_rate=0.2)),
        ('torchvision', dict(dropout=0.2)),
        ('mmdet', dict(drop_rate=0.2)),
    ],
    ids=str,
)
def test_dropout_is_the_hosts_in_training_and_no_obstacle_in_eval(host, options, steps, warnings):
    model = build(host, **options)
    fast = assert_accelerates(model)
    assert steps.count('Branch') < 8 and warnings and all('dropout' in w for w in warnings)
    steps.clear()
    assert_alike(fast.eval(), model.eval())
    assert steps == all_fused(host)


@pytest.mark.parametrize('host', ['transformers', 'transformers-v2', 'maskformer'])
@pytest.mark.parametrize('through', ['argument', 'config'])
def test_asking_for_attention_maps(host, through, steps, warnings):
    model = build(host, head='Model', attn_implementation='eager').model.eval()
    fast, asked = accelerate(copy.deepcopy(model)), dict(output_attentions=True)
    for each in (fast, model) * (through == 'config'):
        each.config.output_attentions, asked = True, {}
    asked.update(output_hidden_states=True)  # without which MaskFormer's Swin fails
    assert_maps_close(*(each(images(), **asked).attentions for each in (fast, model)))
    assert 'Branch' not in steps and 'attention maps' in warnings[0]
    steps.clear()
    fast.config.output_attentions = False
    if host == 'transformers':  # whose eager attention always returns its maps
        fast.set_attn_implementation('sdpa')
    fast(images())
    assert steps == all_fused(host)


@pytest.mark.parametrize('when', ['before', 'after'])
def test_dynamic_quantisation(when):
    fast, right = build('timm'), build('timm')
    quantise(right)
    for action in (accelerate, quantise) if when == 'after' else (quantise, accelerate):
        action(fast)
    assert_maps_close(fast(images()), right(images()), 0.05)  # a rounding may flip a quantum
    assert not torch.allclose(fast(images())[0], build('timm').eval()(images())[0], atol=1e-2)


def test_weights_that_a_device_map_offloads(tmp_path):
    offload = pytest.importorskip('accelerate').cpu_offload
    right = build('transformers').eval()(images())
    for fast in (
        offload(accelerate(build('transformers')), 'cpu'),
        accelerate(offload(build('transformers'), 'cpu')),
    ):
        assert_maps_close(fast.eval()(images()), right)


@every_library
def test_a_flop_counter_counts_the_hosts_operations(host):
    counts = []
    for model in (accelerate(build(host)), build(host)):
        with FlopCounterMode(display=False) as counter:
            model(images())
        counts.append(counter.get_total_flops())
    assert counts[0] == counts[1] > 0


def test_other_models_beside_the_swin_keep_their_stems():
    vit = pytest.importorskip('timm').models.VisionTransformer(
        embed_dim=8, depth=1, num_heads=1, embed_norm_layer=nn.LayerNorm
    )
    accelerate(nn.ModuleList([vit, build('timm')]))
    assert not any(map(switched.is_switched, vit.modules()))


def test_what_holds_no_swin_is_an_error():
    with pytest.raises(UsageError, match='no Swin in this Sequential'):
        accelerate(nn.Sequential(nn.Linear(2, 2)))
    for function in (accelerate, restore):
        with pytest.raises(UsageError, match='takes a torch.nn.Module, not a str'):
            function('microsoft/swin-tiny-patch4-window7-224')
    with pytest.raises(ValueError, match="backend must be one of .* got 'fast'"):
        accelerate(build('timm'), backend='fast')


def test_our_own_swin_is_fast_already(warnings):
    swin = Swin(**SMALL)
    right = step(swin, images())
    assert_steps_close(step(restore(accelerate(swin)), images()), right, 0, 0)
    assert accelerate(swin, backend='portable').backend == 'portable' and not warnings

"""Deformable attention and convolution in other people's modules, after `accelerate`."""

import copy
import logging
import sys

import pytest
import torch
from torch import nn

from swin_backbone import accelerate, compare, restore
from swin_backbone.backends.native import library
from swin_backbone.hosts import switched
from swin_backbone.toolkit.benchmark import birefnet

from ..helpers import assert_maps_close, assert_steps_close, randomise, relative_error, step
from . import copies, deformable
from .deformable import SelfAttending
from .models import assert_accelerates, assert_alike, images
from .test_tools import anatomy, pickled, with_lora

GROUNDING_DINO = copies.FOLDER / 'groundingdino/models/GroundingDINO/ms_deform_attn.py'
needs_kernels = pytest.mark.skipif(bool(library.obstacle()), reason='needs the kernels')


def mmcv_attention(**options):
    kind = pytest.importorskip('mmcv.ops').MultiScaleDeformableAttention
    return randomise(SelfAttending(kind(8, 2, 2, 3, batch_first=True), **options))


def mmdet_layer(**ffn):
    kind = pytest.importorskip('mmdet.models.layers').DeformableDetrTransformerEncoderLayer
    attention = dict(embed_dims=8, num_heads=2, num_levels=2, dropout=0.0)
    return randomise(
        SelfAttending(kind(attention, dict(embed_dims=8, feedforward_channels=20, **ffn)))
    )


@pytest.fixture
def operators(monkeypatch):
    """The steps for deformable attention that reach a back end."""
    from swin_backbone import backends

    seen, run = [], backends.run_operator
    monkeypatch.setattr(backends, 'run_operator', lambda *a: seen.append(a[2]) or run(*a))
    return seen


@pytest.mark.parametrize('backend', ['native', 'portable', 'triton'], indirect=True)
@pytest.mark.parametrize('anchor_width', [2, 4])
def test_mmcvs_module_with_the_softmax_and_the_locations(
    backend, anchor_width, operators, warnings
):
    model = mmcv_attention(anchor_width=anchor_width).to(backend.device)
    assert_accelerates(model, images(12, 16, 2).to(backend.device), backend=backend.name)
    [found] = operators
    assert found.takes_logits and found.anchors.shape[3] == anchor_width and not warnings


def test_mmcvs_module_on_the_way_that_it_takes_on_a_gpu(operators, warnings):
    file = pytest.importorskip('mmcv.ops.multi_scale_deform_attn').__file__
    edits = [
        ('IS_CUDA_AVAILABLE and value.is_cuda', 'True'),
        ('from ..utils', 'from mmcv.utils'),
        ('@MODELS.register_module()', ''),
    ]

    def build(*more):
        kind = copies.library(file, *edits, *more).MultiScaleDeformableAttention
        return randomise(SelfAttending(kind(8, 2, 2, 3, batch_first=True)))

    assert_accelerates(build())
    assert operators[0].takes_logits and operators[0].anchors is not None and not warnings
    assert_accelerates(build(('return grad_value, None', 'return 2 * grad_value, None')))
    assert len(operators) == 1 and 'does more than deformable attention' in warnings[0]


def test_reference_points_that_learn_get_their_gradient(operators):
    def call(attention, tokens, anchors, *rest):
        return deformable.by_name(
            attention, tokens, tokens[..., :4].view_as(anchors).sigmoid(), *rest
        )

    assert_accelerates(mmcv_attention(call=call))
    assert operators[0].anchors is None and operators[0].takes_logits


@needs_kernels
def test_an_encoder_layer_is_fused_whole(steps, warnings, caplog):
    with caplog.at_level(logging.INFO, 'swin_backbone'):
        assert_accelerates(mmdet_layer())
    assert sorted(steps) == ['DeformableAttention', 'FeedForward', *['Patches'] * 4]
    assert 'accelerate: 1 deformable attention with the layers around, native' in caplog.text
    assert not warnings


@pytest.mark.parametrize('ffn', [dict(ffn_drop=0.3), dict(act_cfg=dict(type='ELU'))], ids=str)
def test_another_feed_forward_layer_leaves_attention_fused(ffn, steps, warnings):
    assert_accelerates(mmdet_layer(**ffn))
    assert steps.count('DeformableAttention') == 1 and 'FeedForward' not in steps and not warnings


def test_hooks_and_lora_take_effect(steps):
    model = with_lora(mmdet_layer(), ['value_proj', 'sampling_offsets'])
    fast = assert_accelerates(model)
    for name in ('self_attn.attention_weights', 'self_attn', 'ffn', 'norms.1'):
        for each in (fast, model):
            each.inner.get_submodule(name).register_forward_hook(lambda *a: a[2] * 1.5)
        assert_alike(fast, model)
    assert steps.count('DeformableAttention') == 5


def test_pickles_restore_and_export_are_as_before(steps):
    model, other = mmdet_layer().eval(), mmdet_layer().eval()
    before = anatomy(model)
    assert anatomy(accelerate(model)) == before
    assert_alike(pickled(model), other)
    assert steps.count('DeformableAttention') == 1
    graphs = [torch.jit.trace(each, images(), check_trace=False) for each in (model, other)]
    ours, right = ([node.kind() for node in each.inlined_graph.nodes()] for each in graphs)
    assert ours == right and 'aten::grid_sampler' in ours
    assert not any(map(switched.is_switched, restore(model).modules()))


def test_autocast(steps):
    model = mmdet_layer()
    fast = accelerate(copy.deepcopy(model))
    ours, right = (step(each, images(), autocast=torch.bfloat16)[0] for each in (fast, model))
    assert ours[0].dtype == right[0].dtype and 'DeformableAttention' in steps
    assert_maps_close(ours, right, 0.1)


@needs_kernels
def test_compare_says_what_else_is_fused():
    text = str(compare(mmdet_layer().eval(), images()))
    assert 'Fused: 1 of 1 deformable attentions, 2 of 2 layers, native path' in text


@pytest.mark.parametrize('accelerates', [False, True])
def test_mask2formers_own_code_needs_nothing_compiled(accelerates, monkeypatch, steps, warnings):
    pytest.importorskip('MultiScaleDeformableAttention', reason='run: swin-backbone setup')
    code = deformable.mask2former_code(monkeypatch)
    layer = code.MSDeformAttnTransformerEncoderLayer(8, 20, 0.0, 'relu', 2, 2, 3)

    def call(layer, tokens, *rest):
        return layer(tokens, tokens.cos(), *rest)

    model = randomise(SelfAttending(layer, call))
    file = sys.modules[code.MSDeformAttn.__module__]
    with monkeypatch.context() as patch:  # it would hide any error of the op
        patch.setattr(file, 'ms_deform_attn_core_pytorch', None)
        ours = step(accelerate(copy.deepcopy(model)) if accelerates else model, images())
    monkeypatch.setattr(file, 'MSDeformAttnFunction', None)
    assert_steps_close(ours, step(model, images()))
    assert steps.count('DeformableAttention') == accelerates and not warnings


def test_grounding_dino_gets_the_op_that_it_could_not_import(operators, warnings):
    """Its own file calls `_C` on a GPU. The packaged one lacks that part."""
    function = """
class MultiScaleDeformableAttnFunction(Function):
    @staticmethod
    def forward(ctx, *tensors):
        ctx.save_for_backward(*tensors)
        return _C.ms_deform_attn_forward(*tensors, 64)

    @staticmethod
    @once_differentiable
    def backward(ctx, grad):
        value, locations, weights = _C.ms_deform_attn_backward(*ctx.saved_tensors, grad, 64)
        return value, None, None, locations, weights

# helpers"""
    calls = (
        'multi_scale_deformable_attn_pytorch(\n            value, spatial_shapes,',
        'MultiScaleDeformableAttnFunction.apply(value, spatial_shapes, level_start_index,',
    )
    right, model = (
        randomise(SelfAttending(code.MultiScaleDeformableAttention(8, 2, 2, 3, batch_first=True)))
        for code in (
            copies.library(GROUNDING_DINO),
            copies.library(GROUNDING_DINO, ('# helpers', function), calls),
        )
    )
    with pytest.raises(NameError, match='_C'):
        model(images())
    assert_alike(accelerate(model), right)
    assert len(operators) == 1 and not warnings


def test_torchvisions_deformable_convolution(steps):
    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.offsets = nn.Conv2d(3, 12, (3, 2), 2, 1)
            self.conv = pytest.importorskip('torchvision.ops').DeformConv2d(3, 5, (3, 2), 2, 1)

        def forward(self, x):
            return [self.conv(x, self.offsets(x))]

    assert_accelerates(randomise(Model()))
    assert steps == ['DeformableConv']


@pytest.mark.slow
def test_the_whole_birefnet(steps, warnings):
    if not (deformable.WHOLE / 'birefnet').exists():
        pytest.skip("needs BiRefNet's code")
    model, x = birefnet.lite(deformable.WHOLE / 'birefnet').eval(), images(64, 96, 1)
    with torch.no_grad():
        assert relative_error(accelerate(copy.deepcopy(model))(x)[-1], model(x)[-1]) < 1e-4
    assert steps.count('DeformableConv') == 20 and steps.count('Branch') == 48 and not warnings


@pytest.mark.parametrize('stuff', [0, 2])
def test_mask2formers_instances(stuff, monkeypatch, warnings):
    kind = pytest.importorskip('mmdet.models.seg_heads').MaskFormerFusionHead
    right, inputs = (
        kind(3, stuff, dict(max_per_image=9)),
        (torch.randn(6, 4 + stuff), images()[:, :2]),
    )
    inputs = inputs[0], inputs[1].flatten(0, 1) - torch.arange(6)[:, None, None]  # some are empty
    head = accelerate(copy.deepcopy(right))
    with monkeypatch.context() as patch:
        patch.delattr('torch.arange')  # which mmdet's method calls, and ours does not
        ours = head.instance_postprocess(*inputs)
    torch.testing.assert_close(ours.to_dict(), right.instance_postprocess(*inputs).to_dict())
    monkeypatch.setattr(kind, 'instance_postprocess', lambda *_: 'edited')
    assert not warnings and head.instance_postprocess(*inputs) == 'edited' and warnings

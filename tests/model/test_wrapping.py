"""No fast path may skip what a user has wrapped, hooked or replaced."""

import pytest
import torch
from torch import nn
from torch.nn.utils import parametrizations, prune

from swin_backbone import SwinBackbone

from ..helpers import SMALL, assert_maps_close, assert_steps_close, randomise, small, step, stock

BLOCK = 'stages.0.blocks.1'
PARTS = [
    f'{BLOCK}.{name}'
    for name, module in small().get_submodule(BLOCK).named_modules()
    if name and name != 'drop_path'
] + ['stages.0.downsample.norm', 'stages.0.downsample.reduction', 'patch_embed.norm', 'norm1']


class LoRA(nn.Module):
    """Its own bias gives a padded token another value than the original layer's."""

    def __init__(self, layer):
        super().__init__()
        self.down = nn.Linear(layer.in_features, 2)
        self.up = nn.Linear(2, layer.out_features)
        self.base_layer = layer

    def forward(self, x):
        return self.base_layer(x) + self.up(self.down(x))


def wrap(model, leaf):
    for module in list(model.modules()):
        if isinstance(getattr(module, leaf, None), nn.Linear):
            setattr(module, leaf, LoRA(getattr(module, leaf)))
    return model


def assert_same_after(change, **options):
    image, results = torch.randn(2, 3, 37, 45), []
    for backend in ('auto', 'reference'):
        model = small(backend=backend, **options)
        change(model)
        results.append(step(model, image))
    assert_steps_close(*results)
    assert not torch.allclose(results[0][0][1], step(small(**options), image)[0][1])


@pytest.mark.parametrize('leaf', ['qkv', 'proj', 'reduction'])
def test_lora_follows_lora_on_stock(leaf):
    theirs, ours = randomise(wrap(stock(**SMALL), leaf)), wrap(SwinBackbone(**SMALL), leaf)
    ours.load_state_dict(theirs.state_dict(), strict=True)
    image = torch.randn(2, 3, 37, 45)
    assert_steps_close(step(ours, image), step(theirs, image))


def test_lora_on_v2():
    assert_same_after(lambda model: randomise(wrap(model, 'qkv')), version=2)


@pytest.mark.parametrize('name', PARTS)
def test_a_forward_hook_on_any_part_takes_effect(name):
    assert_same_after(
        lambda m: m.get_submodule(name).register_forward_hook(lambda _, x, y: y * 1.5)
    )


def test_a_backward_hook_is_called():
    model, calls = small(), []
    model.get_submodule(f'{BLOCK}.norm2').register_full_backward_hook(lambda *_: calls.append(1))
    step(model, torch.randn(1, 3, 32, 32))
    assert calls == [1]


def test_a_global_hook_sees_every_linear_layer():
    model, seen = small(), set()
    with nn.modules.module.register_module_forward_hook(lambda module, *_: seen.add(module)):
        model(torch.randn(1, 3, 32, 32))
    assert {m for m in model.modules() if isinstance(m, nn.Linear)} <= seen


@pytest.mark.parametrize(
    'change',
    [
        lambda block: prune.l1_unstructured(block.attn.w_msa.qkv, 'weight', 0.5),
        lambda block: parametrizations.weight_norm(
            block.attn.w_msa.proj
        ).parametrizations.weight.original0.data.mul_(2),
        lambda block: setattr(block.norm1, 'forward', torch.tanh),
        lambda block: setattr(block, 'norm2', nn.LayerNorm(32, elementwise_affine=False)),
        lambda block: setattr(block.ffn.layers[0][1], 'approximate', 'tanh'),
        lambda block: setattr(block.ffn.layers[2], 'p', 0.5),
        lambda block: block.ffn.layers.append(nn.Tanh()),
        lambda block: setattr(block.ffn.layers[1], 'bias', None),
    ],
    ids='pruned parametrised patched no-affine tanh-gelu dropout appended no-bias'.split(),
)
def test_other_changes_take_effect(change):
    assert_same_after(lambda model: change(model.get_submodule(BLOCK)))


def test_dynamic_quantisation():
    model, image = small().eval(), torch.randn(1, 3, 56, 56)
    quantised = torch.ao.quantization.quantize_dynamic(model, {nn.Linear})
    quantised.load_state_dict(quantised.state_dict())
    assert_maps_close(quantised(image), model(image), 0.2)
    assert not torch.allclose(quantised(image)[0], model(image)[0], atol=1e-3)


def test_a_wrapped_model_loads_plain_weights(tmp_path):
    source = small()
    torch.save(source.state_dict(), tmp_path / 'plain.pth')
    model = wrap(SwinBackbone(**SMALL, pretrained=str(tmp_path / 'plain.pth')), 'qkv')
    model.init_weights()
    name = f'{BLOCK}.attn.w_msa.qkv'
    assert torch.equal(
        model.get_submodule(name).base_layer.weight, source.get_submodule(name).weight
    )

"""No fast path may skip what a user has wrapped, hooked or replaced."""

import copy
import functools
import logging

import pytest
import torch
from torch import nn
from torch.distributed.algorithms._checkpoint.checkpoint_wrapper import checkpoint_wrapper
from torch.nn.utils import parametrizations, parametrize, prune

from swin_backbone import SwinBackbone
from swin_backbone.toolkit.benchmark.memory import saved_bytes
from swin_backbone.toolkit.benchmark.workloads import Case

from ..helpers import (
    SMALL,
    assert_maps_close,
    assert_steps_close,
    messages,
    randomise,
    small,
    step,
    stock,
)

BLOCK = 'stages.0.blocks.1'
PARTS = [
    f'{BLOCK}.{name}' for name, module in small().get_submodule(BLOCK).named_modules() if name
] + [
    'stages.0.downsample.norm',
    'stages.0.downsample.reduction',
    'patch_embed.norm',
    'patch_embed.projection',
    'norm1',
]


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


def test_v2s_qkv_with_a_bias_of_its_own():
    def change(model):
        torch.manual_seed(1)
        model.get_submodule(f'{BLOCK}.attn.w_msa').qkv = nn.Linear(32, 96)

    assert_same_after(change, version=2)


@pytest.mark.parametrize(
    'name', ['ffn.layers.0.1', 'ffn.layers', 'ffn', 'norm1', 'attn', 'attn.w_msa', 'attn.w_msa.qkv',
             'attn.w_msa.softmax', 'attn.w_msa.proj_drop', 'drop_path'],
)  # fmt: skip
@pytest.mark.parametrize('how', ['patched class', 'subclass'])
def test_a_changed_class_takes_effect(name, how, monkeypatch):
    image, models = torch.randn(2, 3, 37, 45), [small(backend=b) for b in ('auto', 'reference')]
    before, kind = step(models[0], image), type(models[0].get_submodule(f'{BLOCK}.{name}'))
    original = kind.forward
    forward = functools.wraps(original)(lambda *inputs: 1.2 * original(*inputs))
    if how == 'patched class':
        monkeypatch.setattr(kind, 'forward', forward)
    for model in models * (how == 'subclass'):
        model.get_submodule(f'{BLOCK}.{name}').__class__ = type(
            'Mine', (kind,), dict(forward=forward)
        )
    ours, right = (step(model, image) for model in models)
    assert_steps_close(ours, right)
    assert not torch.allclose(ours[0][0], before[0][0])


def test_a_subclass_of_the_block():
    def change(model):
        class Mine(type(model.get_submodule(BLOCK))):
            def forward(self, x):
                return super().forward(x) + self.attn(x)

        model.get_submodule(BLOCK).__class__ = Mine

    assert_same_after(change)


def test_a_patched_function_takes_effect(monkeypatch):
    model, image = small().eval(), torch.randn(1, 3, 32, 32)
    before = model(image)
    monkeypatch.setattr(torch.nn.functional, 'gelu', lambda x, approximate: x.relu())
    assert_maps_close(model(image), small(backend='reference').eval()(image))
    assert not torch.allclose(model(image)[0], before[0])


def test_a_block_composes_with_sequential():
    def change(model):
        model.stages[0].blocks[1] = nn.Sequential(model.stages[0].blocks[1], nn.Tanh())

    assert_same_after(change)


def test_each_branch_falls_back_by_itself_and_says_why_once(log):
    model = wrap(small(), 'qkv')
    for _ in range(2):
        model(torch.randn(1, 3, 32, 32))
    warnings = [record.getMessage() for record in log if record.levelno == logging.WARNING]
    assert warnings == ['Swin does not fuse attention where WindowAttentionV1.qkv is a LoRA']


@pytest.mark.parametrize('with_cp', [False, True])
@pytest.mark.parametrize('name', ['attn.w_msa.proj_drop', 'attn.w_msa.attn_drop', 'ffn.layers.2'])
def test_one_branch_with_dropout_draws_as_the_reference_does(name, with_cp):
    change = lambda model: setattr(model.get_submodule(f'{BLOCK}.{name}'), 'p', 0.3)  # noqa: E731
    assert_same_after(change, drop_path_rate=0.9, with_cp=with_cp)


def with_peft(model, **options):
    peft = pytest.importorskip('peft')
    config = peft.LoraConfig(r=4, target_modules=['qkv'], init_lora_weights=False, **options)
    torch.manual_seed(0)
    return peft.get_peft_model(model, config)


def test_pefts_lora_with_dropout_follows_the_reference():
    models = [with_peft(small(backend=b), lora_dropout=0.3).train() for b in ('auto', 'reference')]
    image = torch.randn(2, 3, 37, 45)
    assert_steps_close(*(step(model, image) for model in models))


@pytest.mark.parametrize('backend', ['auto', 'portable'])
@pytest.mark.parametrize('adapt', [with_peft, lambda model: wrap(model, 'qkv')])
def test_lora_saves_a_third_less_than_on_the_reference(adapt, backend):
    case = Case(1, 256, 320, torch.device('cpu'), torch.float32, False)
    ours, right = (
        saved_bytes(adapt(SwinBackbone(backend=b)), case) for b in (backend, 'reference')
    )
    assert right >= 1.5 * ours


def test_adapters_train_in_frozen_stages_and_load_without_alarm(log):
    peft = pytest.importorskip('peft')
    model = with_peft(small(frozen_stages=4), lora_dropout=0.1).train()
    trained = [name for name, parameter in model.named_parameters() if parameter.requires_grad]
    assert len(trained) == 16 and all('lora_' in name for name in trained)
    assert model.get_submodule(
        f'base_model.model.{BLOCK}.attn.w_msa.qkv.lora_dropout.default'
    ).training
    adapters = {key: 2 * value for key, value in peft.get_peft_model_state_dict(model).items()}
    assert not peft.set_peft_model_state_dict(model, adapters).unexpected_keys
    assert all(map(torch.equal, peft.get_peft_model_state_dict(model).values(), adapters.values()))
    assert messages(log) == ''


def test_train_freezes_the_swins_own_weights_again():
    model = wrap(small(frozen_stages=1), 'qkv').requires_grad_(True).train()
    layer = model.get_submodule(f'{BLOCK}.attn.w_msa.qkv')
    assert layer.up.weight.requires_grad and not layer.base_layer.weight.requires_grad


class Offset(nn.Module):
    def __init__(self):
        super().__init__()
        self.offset = nn.Parameter(torch.zeros(()))

    def forward(self, weight):
        return weight + self.offset


def behind_an_identity(layer):
    """An adapter that is as large as the layer, and comes first."""
    adapter = nn.Linear(32, 32)
    adapter.weight.data, adapter.bias.data = torch.eye(32), torch.zeros(32)
    return nn.Sequential(adapter, layer)


@pytest.mark.parametrize(
    'name, wrapper',
    [
        (
            f'{BLOCK}.attn.w_msa.qkv',
            lambda m: parametrize.register_parametrization(m, 'weight', Offset()),
        ),
        (f'{BLOCK}.ffn.layers.1', parametrizations.weight_norm),
        ('patch_embed.projection', parametrizations.weight_norm),
        (f'{BLOCK}.ffn.layers.0.0', nn.utils.weight_norm),
        (f'{BLOCK}.attn.w_msa.proj', lambda m: prune.identity(m, 'weight')),
        (f'{BLOCK}.attn.w_msa.proj', behind_an_identity),
        (f'{BLOCK}.norm1', torch.ao.quantization.QuantWrapper),
        (BLOCK, checkpoint_wrapper),
        (BLOCK, lambda block: nn.Sequential(block, nn.Identity())),
        (f'{BLOCK}.attn', lambda m: torch.compile(m, backend='eager', disable=False)),
        (f'{BLOCK}.ffn', nn.DataParallel),
        ('patch_embed', nn.DataParallel),
    ],
    ids=lambda value: getattr(value, '__name__', value),
)
@pytest.mark.parametrize('through', ['init_weights', 'load_state_dict'])
def test_plain_weights_load_through_torchs_wrappers(name, wrapper, through, save):
    source, image = small().eval(), torch.randn(1, 3, 30, 30)
    model = SwinBackbone(**SMALL, pretrained=save(source.state_dict()))
    parent, _, leaf = name.rpartition('.')
    setattr(model.get_submodule(parent), leaf, wrapper(model.get_submodule(name)))
    if through == 'init_weights':
        model.init_weights()
    else:
        assert not model.load_state_dict(source.state_dict(), strict=False).unexpected_keys
    model.load_state_dict(copy.deepcopy(model.state_dict()))
    assert_maps_close(model.eval()(image), source(image))


def hook_block(stage):
    stage.blocks[1].register_forward_hook(lambda module, args, out: -out)


def hook_last_layer(stage):
    stage.blocks[1].ffn.layers[1].register_forward_hook(lambda module, args, out: out * 2)


def patch_block(stage):
    stage.blocks[1].forward = lambda x: x


def skip_blocks(stage):
    class FirstOnly(nn.ModuleList):
        def __iter__(self):
            return iter([self[0]])

    stage.blocks = FirstOnly(stage.blocks)


@pytest.mark.parametrize('edit', [hook_block, hook_last_layer, patch_block, skip_blocks])
def test_inference_runs_a_stage_at_once_only_if_no_block_is_edited(edit):
    model, image = small().eval(), torch.randn(2, 3, 40, 56)
    with torch.no_grad():
        before = model(image)[1]
        edit(model.stages[1])
        after = model(image)[1]
        model.backend = 'reference'
        torch.testing.assert_close(after, model(image)[1], rtol=1e-4, atol=1e-4)
    assert not torch.allclose(before, after, atol=0.01)


@pytest.mark.parametrize('dtype', [torch.float32, torch.bfloat16])
def test_a_stage_at_once_gives_the_bits_of_its_blocks_and_keeps_its_input(dtype):
    stage, x = small().eval().stages[1].to(dtype), torch.randn(2, 9, 11, 64, dtype=dtype)
    given = x.clone()
    with torch.no_grad():
        assert torch.equal(stage(x)[0], stage.blocks[1](stage.blocks[0](x)))
    assert torch.equal(x, given)

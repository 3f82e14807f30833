"""What users do with a model goes on working once it is accelerated."""

import copy
import functools
import io
import sys

import pytest
import torch
from torch import nn

from swin_backbone import accelerate, restore
from swin_backbone.toolkit.benchmark.memory import saved_bytes
from swin_backbone.toolkit.benchmark.workloads import Case

from ..helpers import assert_maps_close, assert_steps_close, penalty_step, run, step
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

needs_dynamo = pytest.mark.skipif(torch.__version__ < '2.7', reason='whole graphs need torch 2.7')
slow = functools.partial(pytest.param, marks=pytest.mark.slow)
CASE = Case(1, 128, 160, torch.device('cpu'), torch.float32, False)


def anatomy(model):
    tensors = [(name, id(x)) for name, x in model.state_dict(keep_vars=True).items()]
    return repr(model), tensors, [(id(part), sorted(vars(part))) for part in model.modules()]


@every_host
def test_nothing_changes_but_the_speed_and_restore_undoes_that(host, steps):
    model, other = build(host), build(host)
    classes, weights = [type(part) for part in model.modules()], copy.deepcopy(model.state_dict())
    before, random = anatomy(model), torch.get_rng_state()
    assert accelerate(accelerate(model)) is model
    assert anatomy(model) == before and torch.equal(torch.get_rng_state(), random)
    assert all(map(torch.equal, model.state_dict().values(), weights.values()))
    assert all(p.grad is None for p in model.parameters())
    assert all(part.training for part in model.modules())

    right = step(other, images())
    assert restore(model) is model and [type(part) for part in model.modules()] == classes
    assert_steps_close(step(model, images()), right, 0, 0)
    assert steps == []  # neither the other model of that class, nor the restored one


@every_host
def test_it_saves_half_as_much_for_backward(host):
    model = build(host)
    assert saved_bytes(model, CASE) >= 2 * saved_bytes(accelerate(model), CASE)


@every_library
def test_an_optimizer_from_before_trains_it_alike(host):
    models = [build(host), build(host)]
    optimizers = [torch.optim.SGD(model.parameters(), 1e-4, momentum=0.9) for model in models]
    untrained = step(accelerate(models[0]), images())
    for seed in range(3):
        for model, optimizer in zip(models, optimizers):
            step(model, images(), seed)
            optimizer.step()
    assert_alike(*models)
    assert not torch.allclose(step(models[0], images())[0][0], untrained[0][0], atol=1e-2)


def pickled(model):
    file = io.BytesIO()
    torch.save(model, file)
    return torch.load(io.BytesIO(file.getvalue()), weights_only=False)


@every_library
@pytest.mark.parametrize('duplicate', [copy.deepcopy, pickled])
def test_a_copy_is_accelerated_and_has_its_own_weights(host, duplicate, steps):
    options = dict(head='Model') if host == 'transformers' else {}  # its Backbone does not pickle
    original = accelerate(build(host, **options))
    twin = duplicate(original)
    for parameter in original.parameters():
        parameter.data.zero_()
    assert_alike(twin, build(host, **options))
    assert steps == all_fused(host)


@pytest.mark.parametrize('host', ['transformers', 'transformers-v2', 'maskformer'])
def test_save_pretrained_writes_the_same_files(host, tmp_path, steps):
    model = build(host).eval()
    model.model.save_pretrained(tmp_path / 'plain')
    accelerate(model).model.save_pretrained(tmp_path / 'fast')
    plain, fast = (
        {file.name: file.read_bytes() for file in (tmp_path / name).iterdir()}
        for name in ('plain', 'fast')
    )
    assert plain == fast and 'model.safetensors' in fast
    model.model = accelerate(type(model.model).from_pretrained(tmp_path / 'fast'))
    assert_alike(model, build(host).eval())
    assert steps == all_fused(host)


@pytest.mark.parametrize('host', ['timm-v2', 'transformers'])
def test_a_model_on_the_meta_device_that_is_filled_later(host, steps, warnings):
    right = build(host)
    model = accelerate(copy.deepcopy(right).to('meta')).to_empty(device='cpu')
    model.load_state_dict(right.state_dict())
    for ours, theirs in zip(model.buffers(), right.buffers()):
        ours.copy_(theirs)
    assert_alike(model, right)
    assert steps == all_fused(host) and not warnings


def with_lora(model, targets='all-linear'):
    peft = pytest.importorskip('peft')
    if targets == 'all-linear':
        targets = [name for name, part in model.named_modules() if isinstance(part, nn.Linear)]
    config = peft.LoraConfig(r=2, target_modules=targets, lora_dropout=0.3, init_lora_weights=False)
    torch.manual_seed(0)
    return peft.get_peft_model(model, config).train()


@pytest.mark.parametrize(
    'host, accelerates_first',
    [*((host, False) for host in HOSTS), ('transformers', True), ('timm-v2', True)],
)
def test_lora_with_dropout_on_every_linear_layer(host, accelerates_first, steps):
    first, second = (accelerate, with_lora) if accelerates_first else (with_lora, accelerate)
    fast = second(first(build(host)))
    right = with_lora(build(host))
    assert_alike(fast, right)
    # torchvision reads the weights of qkv and proj without calling them, and so their adapters.
    assert steps.count('Branch' if 'torchvision' in host else 'Attention') == 4
    steps.clear()
    assert_alike(accelerate(fast.merge_and_unload()), right.merge_and_unload())
    assert steps == all_fused(host)


def test_lora_on_attention_leaves_the_mlp_fused(steps, warnings):
    assert_accelerates(with_lora(build('transformers'), ['q_proj', 'v_proj']))
    assert steps.count('Attention') == steps.count('Branch') == 4
    assert len(warnings) == 1 and 'q_proj is a peft' in warnings[0]


def checkpointed(host, is_reentrant):
    if host == 'mmdet':
        return build(host, with_cp=True)
    model = build(host)
    if host == 'timm':
        model.model.set_grad_checkpointing()
    else:
        model.model.gradient_checkpointing_enable(dict(use_reentrant=is_reentrant))
    return model


@pytest.mark.parametrize(
    'host, is_reentrant',
    [
        ('transformers', False),
        ('transformers', True),
        ('transformers-v2', False),
        ('timm', False),
        ('mmdet', True),
    ],
)
def test_the_hosts_gradient_checkpointing(host, is_reentrant, steps, warnings):
    def kept(model):
        sizes = []
        with torch.autograd.graph.saved_tensors_hooks(lambda x: sizes.append(x.shape), id):
            model(images())
        return sum(size.numel() for size in sizes if len(size) > 2)  # maps, and not weights

    fast = assert_accelerates(checkpointed(host, is_reentrant))
    assert steps.count('Branch') >= 8 and not warnings
    assert kept(fast) < kept(accelerate(build(host)))


def test_second_derivatives():
    model = build('timm')
    ours, right = (penalty_step(m, images()) for m in (accelerate(copy.deepcopy(model)), model))
    assert_steps_close(ours, right, 1e-3)


@pytest.mark.slow
def test_ddp_on_two_processes_that_cannot_import_mmengine():
    output = run(
        sys.executable, '-m', 'torch.distributed.run', '--standalone', '--nproc-per-node=2',
        '--local-addr=127.0.0.1', '-m', 'tests.hosts.two_ranks',
    )  # fmt: skip
    assert output.count('agrees') == 2


@pytest.mark.parametrize(
    'host', ['torchvision', *(slow(host) for host in ('transformers', 'timm', 'mmdet'))]
)
def test_torch_export_gives_the_hosts_graph(host):
    model = build(host).eval()
    ours, right = (
        torch.export.export(m, (images(),)) for m in (accelerate(build(host).eval()), model)
    )
    assert [node.target for node in ours.graph.nodes] == [node.target for node in right.graph.nodes]
    assert_maps_close(ours.module()(images()), model(images()), 1e-6)


@pytest.mark.slow
@pytest.mark.parametrize('host, dynamo', [('transformers', False), ('timm', True)])
def test_onnx(host, dynamo, tmp_path, steps):
    onnxruntime, file = pytest.importorskip('onnxruntime'), str(tmp_path / 'swin.onnx')
    model = accelerate(build(host).eval())
    torch.onnx.export(model, (images(),), file, dynamo=dynamo, input_names=['image'])
    maps = onnxruntime.InferenceSession(file).run(None, dict(image=images().numpy()))
    assert_maps_close([torch.from_numpy(x) for x in maps], model(images()))
    assert steps == all_fused(host)  # afterwards, it is still fast


@pytest.mark.parametrize('host', [slow('timm'), 'torchvision'])
def test_torchscript_undoes_it_and_says_so(host, warnings):
    model = build(host).model.eval()
    scripted = torch.jit.script(accelerate(copy.deepcopy(model)))
    torch.testing.assert_close(scripted(images()), model(images()))
    assert 'torch.jit.script' in warnings[0]


def test_torchvisions_feature_extractor_traces_it():
    model = build('torchvision').model.eval()
    extraction = pytest.importorskip('torchvision.models.feature_extraction')
    traced = extraction.create_feature_extractor(accelerate(copy.deepcopy(model)), {'3': 'last'})
    torch.testing.assert_close(traced(images())['last'], model(images()))


@needs_dynamo
@pytest.mark.slow
@pytest.mark.parametrize('host', ['transformers', 'timm-v2', 'torchvision', 'mmdet'])
def test_torch_compile_makes_one_graph_with_our_attention(host, warnings):
    graphs, options = [], dict(strict_img_size=True, img_size=(36, 44)) if 'timm' in host else {}

    def compiler(graph, inputs):
        graphs.append(graph.code)
        return graph

    model = build(host, **options)
    fast = accelerate(copy.deepcopy(model))
    fast.compile(fullgraph=True, backend=compiler)
    assert_alike(fast, model)
    torch.compiler.reset()
    assert graphs[0].count('torch.ops.swin_backbone.attention') == 4 and not warnings


@needs_dynamo
def test_an_edit_after_compiling_takes_effect(monkeypatch):
    graphs, model = [], build('torchvision', depths=[2], num_heads=[2]).eval()
    fast = accelerate(copy.deepcopy(model))
    fast.compile(fullgraph=True, backend=lambda graph, _: graphs.append(graph.code) or graph)
    try:
        for _ in range(2):
            assert_maps_close(fast(images()), model(images()))
        assert [code.count('swin_backbone.attention') for code in graphs] == [2]
        monkeypatch.setattr(nn.GELU, 'forward', lambda self, x: x.clamp(min=0))
        assert_maps_close(fast(images()), model(images()))
    finally:
        torch.compiler.reset()

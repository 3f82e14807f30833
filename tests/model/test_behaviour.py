"""Arguments and inputs that go wrong in other Swins."""

import copy
import pickle

import pytest
import torch

from swin_backbone import SwinBackbone
from swin_backbone.backends.portable import chunk_attention, chunks
from swin_backbone.errors import UsageError
from swin_backbone.toolkit.benchmark.memory import saved_bytes
from swin_backbone.toolkit.benchmark.workloads import Case

from ..helpers import (
    CPU_PATHS,
    SMALL,
    assert_maps_close,
    assert_steps_close,
    messages,
    penalty_step,
    small,
    step,
    stock,
)


@pytest.mark.parametrize(
    'theirs, ours',
    [
        ('embed_dim', 'embed_dims'),
        ('ape', 'use_abs_pos_embed'),
        ('use_checkpoint', 'with_cp'),
        ('frozen_stage', 'frozen_stages'),
    ],
)
def test_a_foreign_argument_is_answered_with_our_spelling(theirs, ours):
    with pytest.raises(TypeError, match=f'{theirs}.*use {ours}'):
        SwinBackbone(**{theirs: 1})


@pytest.mark.parametrize(
    'options',
    [
        dict(embed_dims=100),
        dict(embed_dims='96'),
        dict(out_indices=(1, 4)),
        dict(out_indices=(-1,)),
        dict(out_indices=3),
        dict(num_heads=(3, 6)),
        dict(strides=(2, 2, 2, 2)),
        dict(window_size=0),
        dict(window_size=(7, 7)),
        dict(window_size=224),
        dict(depths=()),
        dict(mlp_ratio=0),
        dict(drop_path_rate=1.5),
        dict(frozen_stages=5),
        dict(with_cp='False'),
        dict(norm_cfg='LN'),
        dict(norm_cfg=dict(type='BN')),
        dict(norm_cfg=dict(type='GN', num_groups=4)),
        dict(norm_cfg=dict(type=torch.nn.BatchNorm2d)),
        dict(window_size=(7, 9)),
        dict(embed_dims=10**6),
        dict(embed_dims=3072, depths=(2, 2, 200, 2)),
        dict(depths=(2, 2, 10**6, 2)),
        dict(depths=(1,) * 40),
        dict(in_channels=10**9),
        dict(pretrain_img_size=10**7),
        dict(version=3),
        dict(qk_scale=0.1, version=2),
        dict(pretrained_window_sizes=12),
        dict(backend='cuda'),
        dict(pretrained='a.pth', init_cfg=dict(type='Pretrained', checkpoint='b.pth')),
        dict(init_cfg=dict(type='Xavier')),
        dict(init_cfg=dict(type='Pretrained', checkpoint='a.pth', prefx='encoder.')),
    ],
    ids=str,
)
def test_a_bad_argument_is_named_at_construction(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        SwinBackbone(**options)


def test_a_float_mlp_ratio_is_accepted():
    assert small(mlp_ratio=4.0).stages[0].blocks[0].ffn.layers[1].in_features == 128


def test_eval_and_train_return_the_module():
    model = small()
    assert model.eval() is model and model.train() is model


def test_bias_tables_start_as_in_the_authors_code():
    model = SwinBackbone(**SMALL)
    model.init_weights()
    tables = [p.flatten() for name, p in model.named_parameters() if 'bias_table' in name]
    assert all(table.any() for table in tables)
    assert torch.cat(tables).std().item() == pytest.approx(0.02, rel=0.1)


def test_position_embedding_is_resized_to_the_image():
    model = small(use_abs_pos_embed=True)
    maps, gradients = step(model, torch.randn(1, 3, 100, 140))
    assert maps[0].shape[2:] == (25, 35) and gradients['absolute_pos_embed'].any()


def test_no_state_is_kept_between_calls():
    model, image = small().eval(), torch.randn(1, 3, 224, 224)
    first = model(image)
    model(torch.randn(1, 3, 32, 32))
    sizes = [x.shape[2:] for x in model(torch.randn(1, 3, 225, 333))]
    assert sizes == [(57, 84), (29, 42), (15, 21), (8, 11)]
    assert all(map(torch.equal, model(image), first))


def test_later_stages_are_kept_but_not_run():
    model = small(out_indices=(0, 1))
    model.stages[2].register_forward_hook(lambda *_: pytest.fail('stage 2 ran'))
    _, gradients = step(model, torch.randn(1, 3, 32, 32))
    assert {name for name, p in model.named_parameters() if p.requires_grad} == {*gradients} - {
        'image'
    }
    assert 'stages.3.blocks.1.norm1.weight' in model.state_dict()


@pytest.mark.parametrize('version', [1, 2])
@pytest.mark.parametrize('backend', ['auto', 'portable', 'reference'])
@pytest.mark.parametrize(
    'dtype, tolerance', [(torch.float16, 0.02), (torch.bfloat16, 0.15), (torch.float64, 1e-4)]
)
def test_other_dtypes(dtype, tolerance, backend, version):
    if dtype == torch.float16 and torch.__version__ < '2.2':
        pytest.skip('this torch has no fp16 on the CPU')
    model, image = small(backend=backend, version=version).eval(), torch.randn(2, 3, 50, 70)
    expected = step(copy.deepcopy(model).to(dtype).float(), image)  # the same rounded weights
    result = step(model.to(dtype), image.to(dtype))
    assert all(x.dtype == dtype for x in result[0])
    assert_steps_close(result, expected, tolerance, 5 * tolerance)


@pytest.mark.parametrize('dtype', [torch.float16, torch.float64])
def test_a_back_end_that_is_named_refuses_a_dtype_that_it_lacks(dtype):
    with pytest.raises(UsageError, match=f'do not cover {dtype}'):
        small(backend='native').to(dtype)(torch.randn(1, 3, 32, 32).to(dtype))


@pytest.mark.parametrize('backend', CPU_PATHS)
def test_autocast_follows_stock(backend):
    options, image = dict(SMALL, drop_path_rate=0.5), torch.randn(4, 3, 50, 70)
    theirs, ours = stock(**options), SwinBackbone(**options, backend=backend)
    ours.load_state_dict(theirs.state_dict())
    result, expected = (step(model, image, autocast=torch.bfloat16) for model in (ours, theirs))
    assert [x.dtype for x in result[0]] == [x.dtype for x in expected[0]]
    assert_steps_close(result, expected, 0.08, 0.25)


@pytest.mark.parametrize('clone', [copy.deepcopy, lambda model: pickle.loads(pickle.dumps(model))])
def test_copies_are_equal_and_independent(clone):
    model, image = small().eval(), torch.randn(1, 3, 40, 40)
    expected = model(image)
    twin = clone(model)
    model.stages[0].blocks[0].attn.w_msa.qkv.weight.data.zero_()
    assert all(map(torch.equal, twin(image), expected))


@pytest.mark.parametrize('train', [step, penalty_step])
def test_trains_after_a_first_call_in_inference_mode(train):
    chunks._cached_chunks.cache_clear()
    chunk_attention._relative_index.cache_clear()
    model, image = small(drop_path_rate=0.5), torch.randn(2, 3, 45, 45)
    with torch.inference_mode():
        model(image)
    assert_steps_close(
        train(model, image), train(small(drop_path_rate=0.5, backend='reference'), image)
    )


@pytest.mark.parametrize(
    'options', [{}, dict(with_cp=True), dict(version=2), dict(qkv_bias=False)], ids=str
)
@pytest.mark.parametrize('batch, size', [(1, 40), (3, 61), (2, 400)])
def test_branches_that_drop_path_skips_still_have_gradients(options, batch, size):
    tuned, plain = (
        small(backend=backend, drop_path_rate=0.9, **options) for backend in ('auto', 'reference')
    )
    image = torch.randn(batch, 3, size, size)
    right = step(plain, image)
    assert any(not gradient.any() for gradient in right[1].values())
    assert_steps_close(step(tuned, image), right)
    if size < 100:
        assert_steps_close(penalty_step(tuned, image), penalty_step(plain, image))
    rough, right = (step(model, image, autocast=torch.bfloat16)[0] for model in (tuned, plain))
    assert_maps_close(rough, right, 0.1)


@pytest.mark.parametrize('with_cp', [False, True])
def test_two_backward_passes_over_one_graph(with_cp):
    model = small(with_cp=with_cp)
    loss = model(torch.randn(1, 3, 40, 40))[3].square().mean() * 1e3
    first, second = (
        torch.autograd.grad(loss, model.patch_embed.projection.weight, retain_graph=True)
        for _ in 'ab'
    )
    assert torch.equal(first[0], second[0])


@pytest.mark.parametrize('with_cp', [False, True])
@pytest.mark.parametrize('enabled', [False, True])
def test_backward_within_autocast_keeps_forwards_precision(enabled, with_cp):
    model, image, gradients = small(with_cp=with_cp).eval(), torch.randn(1, 3, 40, 40), []
    weight = model.stages[3].blocks[0].attn.w_msa.qkv.weight
    for backward_within in (False, True):
        with torch.autocast('cpu', enabled=enabled):
            loss = model(image)[3].float().sin().sum()
        with torch.autocast('cpu', enabled=backward_within):
            gradients += torch.autograd.grad(loss, weight)
    assert torch.equal(*gradients)


@pytest.mark.parametrize(
    'options',
    [dict(), dict(version=2), dict(with_cp=True, qkv_bias=False), dict(frozen_stages=1)],
    ids=str,
)
def test_second_derivatives_equal_the_references(options):
    tuned, plain = (
        small(backend=backend, drop_path_rate=0.3, **options) for backend in ('auto', 'reference')
    )
    image = torch.randn(3, 3, 37, 61)
    assert_steps_close(penalty_step(tuned, image), penalty_step(plain, image))


def test_second_derivatives_under_autocast():
    image = torch.randn(2, 3, 37, 61)
    right = penalty_step(small(backend='reference').eval(), image)
    assert_steps_close(penalty_step(small().eval(), image, torch.bfloat16), right, 0.1, 0.2)


def test_torch_func_works():
    model, images = small().eval(), torch.randn(2, 1, 3, 20, 20)
    assert_maps_close([x[:, 0] for x in torch.func.vmap(model)(images)], model(images[:, 0]))


def test_channels_last_and_sliced_inputs():
    model, image = small().eval(), torch.randn(2, 3, 40, 90)[..., ::2]
    expected = model(image.contiguous())
    assert_maps_close(model(image), expected)
    model.to(memory_format=torch.channels_last)
    assert_maps_close(model(image.to(memory_format=torch.channels_last)), expected)


def test_the_log_names_the_path_once(log):
    model = small()
    for size in (16, 32):
        model(torch.randn(1, 3, size, size))
    assert messages(log) == 'Swin runs the native path on cpu'


def saved(model, height, width):
    return saved_bytes(model, Case(1, height, width, torch.device('cpu'), torch.float32, False))


def test_saves_half_of_what_stock_saves_for_backward():
    assert saved(SwinBackbone(), 448, 448) < saved(stock(), 448, 448) / 2


def test_memory_grows_with_the_area():
    model = small()
    assert saved(model, 500, 800) < 11 * saved(model, 200, 200)

"""Copies of the authors' code, and windows with three axes: fused, and with the host's results."""

import copy
from functools import partial

import pytest
import torch

from swin_backbone import accelerate, restore
from swin_backbone.hosts import switched

from ..helpers import assert_maps_close, assert_steps_close, step
from . import copies
from .models import assert_accelerates, assert_alike, blocks
from .test_tools import pickled, with_lora

slow = partial(pytest.param, marks=pytest.mark.slow)
# How to build each, and how many of its merges and stems are fused.
COPIES = {
    'detector': (copies.detector, 2),
    'detector, smaller than a window': (partial(copies.detector, shape=(2, 3, 4, 9)), 2),
    'detector, other options': (partial(copies.detector, qkv_bias=False, qk_scale=0.7), 2),
    'Grounding DINO': (copies.grounding_dino, 2),
    'SwinIR': (partial(copies.spandrel, 'SwinIR'), 0),
    'SwinIR at the size it was built for': (partial(copies.spandrel, 'SwinIR', (2, 3, 8, 8)), 0),
    'Swin2SR': (partial(copies.spandrel, 'Swin2SR'), 1),
    'HAT': (partial(copies.spandrel, 'HAT', squeeze_factor=4), 0),
    'DRCT': (partial(copies.spandrel, 'DRCT', embed_dim=12, gc=4), 0),
    'MONAI': (partial(copies.monai, (2, 1, 16, 4, 26)), 0),
    'MONAI, 2-D': (partial(copies.monai, (2, 1, 10, 26)), 4),
    'Video Swin': (copies.torchvision_video, 1),
    'mmaction2': (copies.mmaction, 3),
    'mmpretrain': (copies.mmpretrain, 4),
    'mmpretrain, no shift': (
        partial(copies.mmpretrain, 1, (1, 3, 128, 136), pad_small_map=False),
        4,
    ),
    'mmpretrain V2': (partial(copies.mmpretrain, 2, drop_path_rate=0), 4),
    'V1 classifier': (partial(copies.classifier, 'ms_v1.py', 'SwinTransformer'), 2),
    'V2 classifier': (partial(copies.classifier, 'ms_v2.py', 'SwinTransformerV2'), 2),
    'Swin-Unet': (copies.swin_unet, 4),
    'BiRefNet': (partial(copies.birefnet, False), 2),
    'BiRefNet with SDPA': (partial(copies.birefnet, True), 2),
    'Mask2Former': (copies.mask2former, 2),
    "SwinIR's own": (copies.swinir_of_its_authors, 0),
}
QUICK = ('detector', 'SwinIR', 'Swin2SR', 'HAT', 'MONAI', 'Video Swin', 'mmpretrain')


@pytest.mark.parametrize('name', [name if name in QUICK else slow(name) for name in COPIES])
def test_every_block_is_fused_and_gives_the_hosts_results(name, steps, warnings):
    build, patches = COPIES[name]
    model, x = build()
    fast = assert_accelerates(model, x)
    assert not warnings
    assert (steps.count('Branch'), steps.count('Patches')) == (2 * len(blocks(model)), patches)
    with torch.inference_mode():
        for each in (fast, model):
            each.eval()
        assert_maps_close(fast(x), model(x))
    assert steps.count('Branch') == 4 * len(blocks(model)) > 0


@pytest.mark.parametrize('backend', ['portable', slow('triton')], indirect=True)
@pytest.mark.parametrize('name', ['SwinIR', 'Video Swin', slow('MONAI')])
def test_the_other_back_ends(name, backend, steps, warnings):
    model, x = (each.to(backend.device) for each in COPIES[name][0]())
    assert_accelerates(model, x[:1], backend=backend.name)
    assert steps.count('Branch') == 2 * len(blocks(model)) and not warnings


@pytest.mark.slow
@pytest.mark.parametrize('options', [dict(use_checkpoint=True), dict(use_v2=True)], ids=str)
def test_swinunetr_whose_last_windows_shrink(options, steps, warnings):
    nets = pytest.importorskip('monai.networks.nets')
    model = nets.SwinUNETR(1, 2, feature_size=12, dropout_path_rate=0.2, **options)
    model, x = copies.ready(model, (1, 1, 32, 32, 64))
    fast = accelerate(copy.deepcopy(model))
    ours, right = (step(copies.Outputs(each.model.swinViT), x) for each in (fast, model))
    assert_steps_close(ours, right)
    with torch.no_grad():
        assert_maps_close(fast.eval()(x), model.eval()(x))
    assert steps.count('Branch') == 32 and not warnings


@pytest.mark.parametrize('family', ['Swin2SR', 'ClapAudio'])
def test_more_of_transformers(family, steps, warnings):
    library = pytest.importorskip('transformers')
    shape = dict(depths=[2, 2], window_size=4, drop_path_rate=0.5)
    if family == 'Swin2SR':
        config, size = library.Swin2SRConfig(embed_dim=20, num_heads=[2, 2], **shape), (3, 12, 8)
    else:
        widths = dict(patch_embeds_hidden_size=24, hidden_size=48, num_attention_heads=[1, 2])
        config = library.ClapAudioConfig(
            spec_size=64, num_mel_bins=16, hidden_dropout_prob=0.0, **widths, **shape
        )
        size = (1, 200, 16)
    model, x = copies.ready(getattr(library, f'{family}Model')(config), (2, *size))
    assert_accelerates(_FirstResult(model.model), x)
    assert steps.count('Branch') == 8 and not warnings


class _FirstResult(copies.Outputs):
    def forward(self, x):
        return [self.model(x)[0]]


@pytest.mark.parametrize('duplicate', [copy.deepcopy, pickled])
def test_a_copy_of_the_model_is_accelerated_and_can_be_restored(duplicate, steps):
    model, x = copies.detector()
    twin = duplicate(accelerate(copy.deepcopy(model)))
    assert_alike(twin, model, x)
    assert steps.count('Branch') == 8
    assert_steps_close(step(restore(twin), x), step(model, x), 0, 0)
    assert steps.count('Branch') == 8 and not any(map(switched.is_switched, twin.modules()))


def test_a_pickle_is_traced_again_by_the_code_that_opens_it(monkeypatch, steps, warnings, tmp_path):
    code = copies.detector_code()
    model, x = copies.detector(code=code)
    torch.save(accelerate(copy.deepcopy(model)), tmp_path / 'model.pt')
    edited = copies.detector_code(('q = q * self.scale', 'q = q.clamp(max=1) * self.scale'))
    monkeypatch.setitem(copies.sys.modules, code.__name__, edited)
    assert_alike(
        torch.load(tmp_path / 'model.pt', weights_only=False), copies.detector(code=edited)[0], x
    )
    assert steps.count('Branch') == 4 and 'clamp' in warnings[0]


def test_the_hosts_checkpointing_around_a_first_trace(steps, warnings):
    edit = ('checkpoint(blk, x, attn_mask)', 'checkpoint(blk, x, attn_mask, use_reentrant=False)')
    model, x = copies.detector(edit, use_checkpoint=True)
    fast = accelerate(copy.deepcopy(model))
    for each in (fast, model):
        blocks(each)[
            0
        ].attn.scale = 0.5  # so that a trace and a probe run within the checkpoint too
    assert_alike(fast, model, x)
    assert steps.count('Branch') == 16 and not warnings


@pytest.mark.slow
def test_drop_path_before_a_norm_leaves_attention_fused(steps, warnings):
    assert_accelerates(*copies.mmpretrain(2))
    assert steps.count('Attention') == 7 and 'fused only in part' in warnings[0]


def test_lora_keeps_attention_fused(steps):
    model, x = copies.detector()
    assert_accelerates(with_lora(model, ['qkv']), x)
    assert steps.count('Attention') == steps.count('Branch') == 4


def test_autocast_keeps_the_hosts_dtypes(steps):
    model, x = copies.detector()
    fast = accelerate(copy.deepcopy(model))
    ours, right = (step(each, x, autocast=torch.bfloat16)[0] for each in (fast, model))
    assert [y.dtype for y in ours] == [y.dtype for y in right] and steps.count('Branch') == 8
    assert_maps_close(ours, right, 0.1)


@pytest.mark.slow
def test_torch_compile_gives_the_copys_own_result(warnings):
    model, x = copies.swinir()
    fast = accelerate(copy.deepcopy(model))
    fast.compile(backend='eager')
    assert_alike(fast, model, x)
    torch.compiler.reset()
    assert not warnings

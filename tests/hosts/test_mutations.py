"""For any edit of a copy, its outputs, gradients, random draws and side effects stay its own."""

import importlib.util
import random

import numpy as np
import pytest
import torch

from swin_backbone import accelerate
from swin_backbone.hosts import known

from ..helpers import randomise, relative_error
from . import copies, mutations
from .deformable import SelfAttending

SHAPE = dict(embed_dim=8, depths=[2, 2], num_heads=[2, 2], drop_path_rate=0.5)
BLOCK = ['SwinTransformerBlock.forward', 'WindowAttention.forward']
CUTS = ['window_partition', 'window_reverse']


def installed(name):
    return importlib.util.find_spec(name).origin


def timm_v2(code):
    options = dict(img_size=32, window_size=3, strict_img_size=False, global_pool='', num_classes=0)
    return code.SwinTransformerV2(**SHAPE, **options)


def torchvision(code):
    shape = {name: SHAPE[name] for name in ('embed_dim', 'depths', 'num_heads')}
    return code.SwinTransformer([4, 4], **shape, window_size=[3, 3]).features


def deformable(code):
    return SelfAttending(code.MultiScaleDeformableAttention(8, 2, 2, 2, batch_first=True))


# The file, its package, the functions to edit, how to build a model, and edits that it needs.
SUBJECTS = {
    'detector': lambda: (
        copies.FOLDER / 'transparent_background/backbones/SwinTransformer.py',
        None,
        [*BLOCK * 3, *CUTS, 'Mlp.forward', 'PatchMerging.forward', 'PatchEmbed.forward'],
        lambda code: code.SwinTransformer(**SHAPE, window_size=3, out_indices=(0, 1)),
        (),
    ),
    'timm V2': lambda: (
        installed('timm.models.swin_transformer_v2'),
        'timm.models',
        ['SwinTransformerV2Block._attn', 'SwinTransformerV2Block.forward', *BLOCK[1:] * 2, *CUTS],
        timm_v2,
        (
            ('@register_model\n', ''),
            ('register_model_deprecations(__name__', '(0'),
        ),
    ),
    'torchvision': lambda: (
        installed('torchvision.models.swin_transformer'),
        'torchvision.models',
        [*['shifted_window_attention'] * 4, BLOCK[0], '_patch_merging_pad'],
        torchvision,
        (('@register_model()\n', ''),),
    ),
    'deformable attention': lambda: (
        copies.FOLDER / 'groundingdino/models/GroundingDINO/ms_deform_attn.py',
        None,
        ['MultiScaleDeformableAttention.forward', 'multi_scale_deformable_attn_pytorch'],
        deformable,
        (),
    ),
}


def call(model, shape, seed, with_grad=True):
    """Everything that one call gives or changes, or the class of its error."""
    for module in (torch, np.random, random):
        (module.manual_seed if module is torch else module.seed)(seed)
    x = torch.randn(shape).to(next(model.parameters())).requires_grad_()
    model.zero_grad()
    try:
        with torch.set_grad_enabled(with_grad):
            results = model(x)
        loss = sum((y * torch.randn(y.shape)).sum() for y in results)
        if loss.requires_grad:
            loss.backward()
    except Exception as error:
        return [type(error)]
    grads = [each.grad for each in (x, *model.parameters())]
    stored = [getattr(part, name, None) for part in model.modules() for name in ('kept', 'calls')]
    return [*results, *grads, *stored, torch.rand(1), np.random.rand(), random.random()]


def history(code, package, build, accelerates, seed):
    """Calls at several sizes and in several modes, before and after the file's settings change."""
    code = mutations.module_of(code, package)
    model = randomise(copies.Outputs(build(code)))
    model.train()
    if accelerates:
        accelerate(model)
        assert not code.LOG
    found = call(model, (2, 3, 20, 28), 0)
    code.turn_on()
    chosen = random.Random(seed).choice(known.parts_of(model)).module
    for part in chosen.modules():
        part.chosen = True
    found += call(model, (2, 3, 20, 28), 1)
    found += call(model, (3, 3, 24, 12), 2, with_grad=False)
    model.eval()
    found += call(model.double(), (2, 3, 20, 28), 3)
    return [*found, *code.LOG, sorted(code.TABLE), code.counter]


def is_alike(ours, right):
    if isinstance(right, float):
        return ours == pytest.approx(right, rel=2e-3, abs=2e-3, nan_ok=True)
    if not (torch.is_tensor(ours) and torch.is_tensor(right)):
        return type(ours) is type(right) and ours == right
    if ours.shape != right.shape or ours.dtype != right.dtype:
        return False
    if not right.isfinite().all():
        return not ours.isfinite().all()
    return not right.numel() or relative_error(ours, right) < 2e-3


@pytest.mark.parametrize('subject', SUBJECTS)
@pytest.mark.parametrize(
    'first', [0, *(pytest.param(n, marks=pytest.mark.slow) for n in (60, 120, 180))]
)
def test_sixty_edits(subject, first, steps):
    file, package, functions, build, edits = SUBJECTS[subject]()
    faults, fused = [], 0
    for seed in range(first, first + 60):
        code, edit = mutations.mutated(str(file), functions, seed, edits)
        steps.clear()
        ours, right = (history(code, package, build, fast, seed) for fast in (True, False))
        fused += 'Branch' in steps or 'DeformableAttention' in steps
        if len(ours) != len(right) or not all(map(is_alike, ours, right)):
            faults.append(f'seed {seed}: {edit}')
    assert not faults, '\n'.join(faults)
    assert fused >= 25  # or it would show only that nothing was fused

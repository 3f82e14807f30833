"""The configs that we ship, and layer-wise decay."""

import math

import pytest
import torch
from mmengine.config import Config
from mmengine.optim import build_optim_wrapper
from mmengine.runner import Runner

from swin_backbone import SwinBackbone

from ..folders import CLASSES
from ..helpers import ROOT, command, refusal, small
from ..toolkit.data.preparing import prepare
from .models import SIDE, build, labelled_batch, narrow, training_step

# In millions, as the papers and their repositories give them.
PUBLISHED = {
    'mask-rcnn_swin-t': 48,
    'mask-rcnn_swin-s': 69,
    'cascade-mask-rcnn_swin-t': 86,
    'cascade-mask-rcnn_swin-s': 107,
    'cascade-mask-rcnn_swin-b': 145,
    'dino_swin-t': 48,
    'dino_swin-l': 218,
    'mask2former_swin-t': 47,
    'upernet_swin-t': 60,
    'upernet_swin-s': 81,
    'upernet_swin-b': 121,
    'upernet_swin-l': 234,
}
QUICK = ('mask-rcnn_swin-t_1x_coco', 'mask-rcnn_swinv2-t_1x_coco', 'upernet_swin-t_160k_ade20k')
RECIPES = [
    pytest.param(path, id=path.stem, marks=[] if path.stem in QUICK else [pytest.mark.slow])
    for path in sorted(ROOT.glob('configs/mm*/*.py'))
]


@pytest.mark.parametrize('path', RECIPES)
def test_a_recipe_has_the_published_size_and_takes_a_step(path):
    cfg = Config.fromfile(path)
    model = build(cfg)
    assert type(model.backbone) is SwinBackbone
    if 'v2' not in path.stem:
        published = PUBLISHED['_'.join(path.stem.split('_')[:2])]
        assert sum(p.numel() for p in model.parameters()) / 1e6 == pytest.approx(
            published, abs=0.75
        )
    before = model.backbone.patch_embed.projection.weight.clone()
    side = 224 if path.stem.startswith('dino_swin-t') else SIDE  # for 900 positions, one a query
    optimizer = build_optim_wrapper(model, cfg.optim_wrapper)
    losses, _ = training_step(model, optimizer, labelled_batch(cfg, side))
    assert math.isfinite(losses['loss'])
    assert not torch.equal(before, model.backbone.patch_embed.projection.weight)


@pytest.mark.slow
@pytest.mark.parametrize(
    'name',
    [
        'cascade-mask-rcnn_swin-t_3x_coco',
        'dino_swin-l_12e_coco',
        'mask2former_swin-t_50e_coco',
        'upernet_swin-t_160k_ade20k',
    ],
)
def test_a_recipe_takes_a_users_folder(name, folder, work):
    (path,) = ROOT.glob(f'configs/*/{name}.py')
    cfg = narrow(Config.fromfile(path))
    cfg.work_dir = str(work)
    prepare(cfg, folder, ['background'] * name.startswith('upernet') + CLASSES, work)
    model = build(cfg)
    loaders = [
        dict(loader, num_workers=0, persistent_workers=False)
        for loader in (cfg.train_dataloader, cfg.val_dataloader)
    ]
    for loader in loaders:  # the recipes enlarge images to a thousand pixels
        steps = loader['dataset']['pipeline']
        steps[:] = [
            s
            for s in steps
            if 'Resize' not in s['type'] and s['type'] not in ('RandomChoice', 'RandomCrop')
        ]
        steps.insert(1 if loader is loaders[1] else 2, dict(type='Resize', scale=(128, 128)))
    train, val = (next(iter(Runner.build_dataloader(loader))) for loader in loaders)
    assert math.isfinite(
        training_step(model, build_optim_wrapper(model, cfg.optim_wrapper), train)[0]['loss']
    )
    with torch.no_grad():
        (sample,) = model.eval().val_step(val)
    labels = (
        sample.pred_sem_seg.data if name.startswith('upernet') else sample.pred_instances.labels
    )
    assert labels.max() < 2 + name.startswith('upernet')


def test_copied_configs_can_be_inherited_from(tmp_path):
    command('configs', tmp_path / 'configs')
    (tmp_path / 'mine.py').write_text("_base_ = 'configs/mmdet/mask-rcnn_swin-s_1x_coco.py'")
    assert Config.fromfile(tmp_path / 'mine.py').model.backbone.depths == [2, 2, 18, 2]
    edited = tmp_path / 'configs/demo/upernet_nuclei.py'
    edited.write_text('mine = 1')
    assert (
        'differs' in refusal('configs', tmp_path / 'configs') and edited.read_text() == 'mine = 1'
    )


def decayed(backbone, **paramwise):
    model = torch.nn.ModuleDict(dict(backbone=backbone, head=torch.nn.Linear(2, 2)))
    optimizer = dict(type='AdamW', lr=1.0, weight_decay=0.1)
    cfg = dict(constructor='SwinLayerDecay', optimizer=optimizer, paramwise_cfg=paramwise)
    groups = {
        group['params'][0]: group
        for group in build_optim_wrapper(model, cfg).optimizer.param_groups
    }
    return {
        n: (groups[p]['lr'], groups[p]['weight_decay'])
        for n, p in model.named_parameters()
        if p in groups
    }


def test_layer_decay():
    groups = decayed(
        small(use_abs_pos_embed=True), decay_rate=0.5, custom_keys={'head': dict(lr_mult=3)}
    )
    assert len(groups) == len([*small(use_abs_pos_embed=True).parameters()]) + 2
    for name, expected in {
        'head.weight': (3, 0.1),
        'backbone.norm0.weight': (1, 0),
        'backbone.stages.3.blocks.1.attn.w_msa.qkv.weight': (0.5, 0.1),
        'backbone.stages.3.blocks.0.norm1.bias': (0.5**2, 0),
        'backbone.stages.2.downsample.reduction.weight': (0.5**3, 0.1),
        'backbone.stages.2.blocks.1.attn.w_msa.relative_position_bias_table': (0.5**3, 0),
        'backbone.stages.0.blocks.0.ffn.layers.1.weight': (0.5**8, 0.1),
        'backbone.patch_embed.projection.weight': (0.5**9, 0.1),
        'backbone.absolute_pos_embed': (0.5**9, 0),
    }.items():
        assert groups[name] == expected, name


def test_layer_decay_with_v2_and_frozen_stages():
    groups = decayed(small(version=2, frozen_stages=1, out_indices=(1, 2)), decay_rate=0.5)
    assert groups['backbone.stages.2.blocks.1.attn.w_msa.logit_scale'] == (0.5, 0)
    assert groups['backbone.stages.2.blocks.1.attn.w_msa.cpb_mlp.0.weight'] == (0.5, 0)
    assert not [name for name in groups if 'stages.0' in name or 'stages.3' in name]


def test_layer_decay_refuses_what_it_cannot_do():
    with pytest.raises(ValueError, match='decay_rate'):
        decayed(small())
    with pytest.raises(ValueError, match='no SwinBackbone'):
        decayed(torch.nn.Linear(2, 2), decay_rate=0.9)

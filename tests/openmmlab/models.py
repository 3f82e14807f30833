"""Building a config's real model, and taking a step with it on a made-up batch."""

import numpy as np
import torch
from mmdet.testing import demo_mm_inputs, demo_track_inputs
from mmengine.model import revert_sync_batchnorm
from mmengine.registry import MODELS, init_default_scope
from mmengine.structures import PixelData
from mmseg.structures import SegDataSample

from swin_backbone.toolkit.config.lookup import dicts_in

SIDE = 128


def narrow(cfg):
    """The same model with a Swin of a quarter of the width, and few queries and classes."""
    backbone = cfg.model.backbone
    old = [backbone.embed_dims << i for i in range(len(backbone.depths))]
    for part in dicts_in(
        [
            cfg.model.get(k)
            for k in ('neck', 'panoptic_head', 'track_head', 'decode_head', 'auxiliary_head')
        ]
    ):
        value = part.get('in_channels')
        if isinstance(value, (list, tuple)) and {*value} <= {*old}:
            part['in_channels'] = [width // 4 for width in value]
    if 'auxiliary_head' in cfg.model:
        cfg.model.auxiliary_head.in_channels //= 4
    backbone.update(embed_dims=old[0] // 4, depths=[min(d, 2) for d in backbone.depths])
    backbone.num_heads = [min(2**i, 4) for i in range(len(old))]
    for part in dicts_in(cfg.model):
        if part.get('num_queries', 0) > 100:
            part['num_queries'] = 50
        if part.get('num_classes', 0) > 1000:
            part['num_classes'] = 20
        if part.get('num_points', 0) > 1000:
            part['num_points'] = 500
        if 'num_queries' in cfg.model and 'max_per_img' in part:
            part['max_per_img'] = 50
        if 'num_cp' in part:  # needs fairscale
            part['num_cp'] = 0
        part.pop('force_grad_on_level', None)  # in a config of mmdet's, but not in its FPN
    return cfg


def build(cfg):
    init_default_scope(cfg.default_scope)
    for part in dicts_in(cfg.model):  # nothing is downloaded
        part.pop('pretrained', None)
        if 'Pretrained' in str(part.get('init_cfg')):
            part['init_cfg'] = None
        if part.get('type') == 'RandomSampler':
            part['num'] = 16
    preprocessor = cfg.model.data_preprocessor
    preprocessor.pop('batch_augments', None)  # those pad to a thousand pixels
    if 'size' in preprocessor:
        preprocessor.size = (SIDE, SIDE)
    torch.manual_seed(0)
    model = revert_sync_batchnorm(MODELS.build(cfg.model))
    model.init_weights()
    return model.train()


def labelled_batch(cfg, side=SIDE):
    shapes = [[3, side, side]] * 2
    if 'track_head' in cfg.model:
        return demo_track_inputs(
            1, 2, image_shapes=[(3, side, side)], num_classes=2, with_mask=True
        )
    if cfg.default_scope == 'mmdet':
        masks = cfg.model.type != 'RTMDet'  # whose assigner would use them
        is_panoptic = cfg.model.get('panoptic_head', {}).get('num_stuff_classes', 0) > 0
        texts = (
            dict(texts=[('cat', 'dog', 'bird')] * 2, custom_entities=True)
            if 'language_model' in cfg.model
            else {}
        )
        return demo_mm_inputs(
            2, shapes, [2, 3], num_classes=3, with_mask=masks, with_semantic=is_panoptic, **texts
        )
    generator, samples = torch.Generator().manual_seed(0), []
    for _ in shapes:
        samples.append(SegDataSample(metainfo=dict(img_shape=(side, side), ori_shape=(side, side))))
        samples[-1].gt_sem_seg = PixelData(
            data=torch.randint(3, (1, side, side), generator=generator)
        )
    return dict(
        inputs=[torch.randint(255, shape, generator=generator) for shape in shapes],
        data_samples=samples,
    )


def training_step(model, optimizer, batch):
    """The losses, and the gradient that reached the stem."""
    gradients = []
    model.backbone.patch_embed.projection.weight.register_hook(
        lambda g: gradients.append(g.clone())
    )
    torch.manual_seed(1)
    np.random.seed(1)
    losses = model.train_step(batch, optimizer)
    return {name: value.item() for name, value in losses.items()}, gradients[0]

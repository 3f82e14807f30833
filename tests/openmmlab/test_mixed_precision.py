"""Every family of `docs/switching.md`, as `--amp` runs it."""

import copy
import math

import mmcv.ops
import pytest
import torch
from mmengine.optim import build_optim_wrapper
from mmengine.structures import BaseDataElement

from swin_backbone.toolkit.autocast import mix_precision
from swin_backbone.toolkit.config.lookup import dicts_in

from .models import SIDE, build, labelled_batch, training_step
from .test_drop_in import FAMILIES, family, tiny_bert  # noqa: F401

pytestmark = pytest.mark.slow
NAMES = [name if isinstance(name, str) else name.values[0] for name in FAMILIES]


def ours(name, request):
    cfg = family(name, request)
    cfg.model.backbone.type = 'swin_backbone.SwinBackbone'
    for part in dicts_in(cfg.model.get('test_cfg')):  # so that a new model finds something, soon
        limits = dict(score_thr=0, max_per_img=10, max_per_image=10, nms_pre=50)
        part.update({key: value for key, value in limits.items() if key in part})
    return cfg, build(cfg)


def tensors_in(value):
    if isinstance(value, torch.Tensor):
        yield value
    elif isinstance(value, (list, tuple, BaseDataElement)):
        for child in value.values() if isinstance(value, BaseDataElement) else value:
            yield from tensors_in(child)


def validation_batch(cfg):
    batch = labelled_batch(cfg)
    for sample in batch['data_samples']:
        for image in getattr(sample, 'video_data_samples', [sample]):
            image.set_metainfo(dict(ori_shape=(SIDE, SIDE), scale_factor=(1.0, 1.0)))
            for name in [key for key in image.keys() if key.startswith(('gt_', 'ignored_'))]:
                delattr(image, name)
    return batch


@pytest.fixture
def types_given_to_ops(monkeypatch):
    """What reaches the kernels of mmcv, whose compiled ones take no bf16."""
    seen = set()

    def watched(op):
        def call(*args, **kwargs):
            seen.update(x.dtype for x in tensors_in([*args, *kwargs.values()]))
            return op(*args, **kwargs)

        return call

    for name in ('nms', 'roi_align_forward', 'modulated_deform_conv_forward'):
        monkeypatch.setattr(mmcv._ext, name, watched(getattr(mmcv._ext, name)))
    return seen


@pytest.mark.parametrize('name', NAMES, ids=lambda name: name[:46])
def test_a_family_steps_and_validates_in_bf16(name, request, types_given_to_ops):
    cfg, model = ours(name, request)
    plain, inner_types = copy.deepcopy(model), set()
    mix_precision(model, 'cpu', torch.bfloat16)
    for place, layer in model.named_modules():  # a hook would keep the stem from being fused
        if isinstance(layer, torch.nn.Conv2d) and not place.startswith('backbone'):
            layer.register_forward_hook(lambda _, inputs, out: inner_types.add(out.dtype))

    (losses, gradient), (right, _) = (
        training_step(one, build_optim_wrapper(one, cfg.optim_wrapper), labelled_batch(cfg))
        for one in (model, plain)
    )
    assert losses['loss'] == pytest.approx(right['loss'], rel=0.1)  # dropout and matches differ
    assert gradient.any() and gradient.isfinite().all()
    assert torch.bfloat16 in inner_types

    inner_types.clear()
    with torch.no_grad():
        found = list(tensors_in(model.eval().val_step(validation_batch(cfg))))
    assert torch.bfloat16 in inner_types
    assert any(x.numel() for x in found) and all(x.isfinite().all() for x in found)
    assert torch.bfloat16 not in {x.dtype for x in found} | types_given_to_ops


def test_mask2formers_matching_cost_does_not_overflow_fp16(request):
    cfg, model = ours(next(name for name in NAMES if 'mmdet/mask2former/' in name), request)
    head = model.panoptic_head
    head.num_points = 12544  # as published. The cost sums a logit over these
    head.mask_embed[-1].weight.data *= 30  # as sure of itself as a trained model

    def loss():
        with torch.no_grad():
            losses = model(**model.data_preprocessor(labelled_batch(cfg), True), mode='loss')
        return model.parse_losses(losses)[0]

    with torch.autocast('cpu', torch.float16), pytest.raises(ValueError, match='matrix'):
        loss()
    mix_precision(model, 'cpu', torch.float16)
    assert math.isfinite(loss())

"""The models that are built on a host's Swin, each small, and one with released weights."""

import copy
from pathlib import Path

import pytest
import torch
from mmengine.config import Config
from mmengine.optim import build_optim_wrapper

from swin_backbone import accelerate

from ..helpers import assert_steps_close, photograph, randomise, relative_error, step
from .models import Maps, assert_accelerates, images, transformers_config

FOUR_STAGES = dict(embed_dim=16, depths=[2, 2, 2, 2], num_heads=[1, 1, 2, 2])
DECODER = dict(
    feature_size=32,
    mask_feature_size=32,
    hidden_dim=32,
    encoder_feedforward_dim=32,
    dim_feedforward=32,
    encoder_layers=1,
    decoder_layers=2,
    num_attention_heads=2,
    num_queries=5,
)
LAYERS = dict(encoder_layers=1, decoder_layers=2, encoder_ffn_dim=32, decoder_ffn_dim=32)
BERT = dict(model_type='bert', hidden_size=16, num_hidden_layers=1, num_attention_heads=1)
TOKENS = torch.tensor([[101, 200, 1012, 102]] * 2)
MASKS = ('class_queries_logits', 'masks_queries_logits')
# The class, its backbone, its config, its inputs beside the image, and the outputs to compare.
FAMILIES = {
    'Mask2Former': ('ForUniversalSegmentation', 'Swin', DECODER, {}, MASKS),
    'MaskFormer': (
        'ForInstanceSegmentation',
        'MaskFormerSwin',
        dict(
            fpn_feature_size=32,
            mask_feature_size=32,
            decoder_config=dict(model_type='detr', d_model=32, num_queries=5, **LAYERS),
        ),
        {},
        MASKS,
    ),
    'OneFormer': (
        'ForUniversalSegmentation',
        'Swin',
        dict(DECODER, conv_dim=32, mask_dim=32, text_encoder_width=32, query_dec_layers=1),
        dict(task_inputs=torch.ones(2, 77)),
        MASKS,
    ),
    'UperNet': (
        'ForSemanticSegmentation',
        'Swin',
        dict(hidden_size=16, auxiliary_in_channels=64, auxiliary_channels=16),
        {},
        ('logits',),
    ),
    'GroundingDino': (
        'ForObjectDetection',
        'Swin',
        dict(LAYERS, d_model=32, num_queries=5, text_config=dict(BERT, vocab_size=1100)),
        dict(input_ids=TOKENS),
        ('pred_boxes', 'last_hidden_state'),
    ),
}


@pytest.mark.parametrize('family', FAMILIES)
def test_transformers_models_with_a_swin_backbone(family, steps, warnings):
    transformers = pytest.importorskip('transformers')
    head, swin, options, inputs, outputs = FAMILIES[family]
    backbone = transformers_config(swin, **FOUR_STAGES, out_indices=[1, 2, 3, 4])
    config = getattr(transformers, f'{family}Config')(backbone_config=backbone, **options)
    model = getattr(transformers, family + head)(config).train()
    for module in model.modules():
        if type(module).__name__ == f'{swin}Backbone':
            randomise(module)

    def outcome(model):
        model.call, model.forward = model.forward, lambda image: pick(model.call(image, **inputs))
        return step(model, images(96, 128, batch=2))

    def pick(result):
        return [getattr(result, name) for name in outputs]

    assert_steps_close(outcome(accelerate(copy.deepcopy(model))), outcome(model))
    assert steps.count('Branch') == 16 and steps.count('Patches') >= 3 and not warnings
    assert ('DeformableAttention' in steps) == (family not in ('MaskFormer', 'UperNet'))


@pytest.mark.parametrize('name', ['swin_tiny_patch4_window7_224', 'swinv2_tiny_window8_256'])
def test_timms_features_only(name, steps, warnings):
    timm = pytest.importorskip('timm')
    model = timm.create_model(name, features_only=True, img_size=96, **FOUR_STAGES)
    assert_accelerates(randomise(Maps(model)), images(96, 96, batch=2))
    assert steps.count('Branch') == 16 and steps.count('Patches') == 4 and not warnings


def test_an_encoder_of_segmentation_models_pytorch(steps, warnings):
    smp = pytest.importorskip('segmentation_models_pytorch')
    encoder = dict(encoder_weights=None, img_size=96, **FOUR_STAGES)
    model = smp.Segformer('tu-swin_tiny_patch4_window7_224', **encoder)
    assert_accelerates(randomise(Maps(model)).eval(), images(96, 96, batch=2))
    assert steps.count('Branch') == 16 and steps.count('Patches') == 4 and not warnings


@pytest.mark.slow
@pytest.mark.parametrize('name', ['swin_t', 'swin_v2_t'])
def test_torchvisions_classifiers(name, steps, warnings):
    model, image = pytest.importorskip('torchvision.models').get_model(name).eval(), photograph()
    with torch.no_grad():
        right = model(image[..., :150, :200])
        torch.testing.assert_close(accelerate(model)(image[..., :150, :200]), right)
    assert steps.count('Branch') == 24 and steps.count('Patches') == 4 and not warnings


@pytest.mark.slow
@pytest.mark.parametrize(
    'toolbox, name',
    [
        ('mmdet', 'mask-rcnn_swin-t-p4-w7_fpn_1x_coco'),
        ('mmseg', 'swin-tiny-patch4-window7-in1k-pre_upernet_8xb2-160k_ade20k-512x512'),
    ],
)
def test_a_training_step_of_a_config_that_openmmlab_ships(toolbox, name, steps, warnings):
    folder = Path(pytest.importorskip(toolbox).__file__).parent / '.mim/configs/swin'
    from ..openmmlab import models

    cfg, results = models.narrow(Config.fromfile(folder / f'{name}.py')), []
    for model in (accelerate(models.build(cfg)), models.build(cfg)):
        optimizer = build_optim_wrapper(model, cfg.optim_wrapper)
        results.append(models.training_step(model, optimizer, models.labelled_batch(cfg)))
    (our_losses, our_gradient), (losses, gradient) = results
    assert our_losses == pytest.approx(losses, rel=1e-4, abs=1e-5)
    assert gradient.any() and relative_error(our_gradient, gradient) < 1e-2
    assert steps.count('Branch') == 16 and steps.count('Patches') == 4 and not warnings


def test_the_released_swin_t_gives_the_same_logits_on_a_photograph(
    imagenet_folder, steps, warnings
):
    transformers = pytest.importorskip('transformers')
    model = transformers.AutoModelForImageClassification.from_pretrained(imagenet_folder)
    # The large one first: at 224 px, transformers ends the last stage's shift for good.
    pictures, fast = [photograph((301, 353)), photograph((224, 224))], copy.deepcopy(model)
    accelerate(fast)
    with torch.no_grad():
        ours, right = (torch.cat([m(x).logits for x in pictures]) for m in (fast, model))
    assert (ours - right).abs().max() < 1e-4
    assert 'uniform' in model.config.id2label[int(ours[1].argmax())]
    assert steps.count('Branch') == 48 and not warnings

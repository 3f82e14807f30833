"""Every Swin config that mmdet and mmseg ship, with only the backbone's type changed."""

import copy
import functools
import re
from pathlib import Path

import mmdet
import mmseg
import pytest
import torch
from mmengine.config import Config
from mmengine.optim import build_optim_wrapper

from swin_backbone import SwinBackbone
from swin_backbone.toolkit.config.lookup import dicts_in, swin_arguments

from ..folders import CLASSES
from ..helpers import relative_error, stock
from .models import build, labelled_batch, narrow, training_step

SHIPPED = {
    toolbox.__name__: Path(toolbox.__file__).parent / '.mim/configs' for toolbox in (mmdet, mmseg)
}
slow = functools.partial(pytest.param, marks=pytest.mark.slow)


def configs_with_swin(root):
    """Those that name a Swin, and those that inherit from one of them."""
    texts = {path: path.read_text() for path in root.rglob('*.py')}
    found = {path for path, text in texts.items() if "'SwinTransformer'" in text}
    while True:
        names = re.compile('|'.join(re.escape(path.name) for path in found))
        heirs = {path for path, text in texts.items() if names.search(text)}
        if heirs <= found:
            return sorted(found)
        found |= heirs


@pytest.mark.slow
@pytest.mark.parametrize('toolbox, least', [('mmdet', 10), ('mmseg', 6)])
def test_each_distinct_backbone_builds(toolbox, least):
    distinct = {}
    for path in configs_with_swin(SHIPPED[toolbox]):
        cfg = Config.fromfile(path, import_custom_modules=False)
        for part in dicts_in(cfg.model):
            if part.get('type') == 'SwinTransformer':
                distinct[repr(sorted(part.items()))] = (
                    cfg,
                    {k: v for k, v in part.items() if k != 'type'},
                )
    print(f'{toolbox}: {len(distinct)} distinct backbones')
    assert len(distinct) >= least
    kind = type(stock(depths=[1], out_indices=[0]))
    for cfg, arguments in distinct.values():
        with torch.device('meta'):
            ours = SwinBackbone(**arguments)
        with torch.device('meta'), pytest.MonkeyPatch.context() as patch:
            patch.setattr(torch, 'linspace', functools.partial(torch.linspace, device='cpu'))
            theirs = kind(**swin_arguments(cfg))
        shapes = [[(k, v.shape) for k, v in model.state_dict().items()] for model in (ours, theirs)]
        assert shapes[0] == shapes[1], cfg.filename


@pytest.fixture
def tiny_bert(tmp_path_factory, monkeypatch):
    transformers = pytest.importorskip('transformers')
    # mmdet needs two things that transformers 5 has removed: a tokenizer method, and 3-D masks.
    tokenizer, forward = transformers.PreTrainedTokenizerBase, transformers.BertModel.forward
    monkeypatch.setattr(tokenizer, 'batch_encode_plus', tokenizer.__call__, raising=False)

    def with_4d_mask(self, attention_mask, **inputs):
        mask = attention_mask[:, None] if attention_mask.dim() == 3 else attention_mask
        return forward(self, attention_mask=mask, **inputs)

    monkeypatch.setattr(transformers.BertModel, 'forward', with_4d_mask)
    folder = tmp_path_factory.mktemp('bert')
    words = [*'[PAD] [UNK] [CLS] [SEP] [MASK] . cat dog bird'.split(), *CLASSES]
    (folder / 'vocab.txt').write_text('\n'.join(words))
    transformers.BertTokenizer.from_pretrained(folder).save_pretrained(folder)
    config = transformers.BertConfig(
        vocab_size=len(words), num_hidden_layers=1, intermediate_size=32
    )
    transformers.BertModel(config).save_pretrained(folder)
    return str(folder)


FAMILIES = [
    'mmdet/swin/mask-rcnn_swin-t-p4-w7_fpn_1x_coco',
    'mmdet/swin/retinanet_swin-t-p4-w7_fpn_1x_coco',
    'mmseg/swin/swin-tiny-patch4-window7-in1k-pre_upernet_8xb2-160k_ade20k-512x512',
    slow('mmdet/dino/dino-5scale_swin-l_8xb2-12e_coco'),
    slow('mmdet/ddq/ddq-detr-4scale_swinl_8xb2-30e_coco'),
    slow('mmdet/dyhead/atss_swin-l-p4-w12_fpn_dyhead_ms-2x_coco'),
    slow('mmdet/mask2former/mask2former_swin-t-p4-w7-224_8xb2-lsj-50e_coco'),
    slow('mmdet/maskformer/maskformer_swin-l-p4-w12_64xb1-ms-300e_coco'),
    slow('mmdet/rtmdet/rtmdet_l_swin_b_4xb32-100e_coco'),
    slow('mmdet/rtmdet/rtmdet_l_swin_b_p6_4xb16-100e_coco'),
    slow('mmdet/v3det/cascade_rcnn_swinb_fpn_8x4_sample1e-3_mstrain_v3det_2x'),
    slow('mmdet/v3det/faster_rcnn_swinb_fpn_8x4_sample1e-3_mstrain_v3det_2x'),
    slow('mmdet/v3det/fcos_swinb_fpn_8x4_sample1e-3_mstrain_v3det_2x'),
    slow('mmdet/v3det/deformable-detr-refine-twostage_swin_16xb2_sample1e-3_v3det_50e'),
    slow('mmdet/grounding_dino/grounding_dino_swin-t_finetune_16xb2_1x_coco'),
    slow('mmdet/glip/glip_atss_swin-t_a_fpn_dyhead_16xb2_ms-2x_funtune_coco'),
    slow('mmdet/mask2former_vis/mask2former_swin-l-p4-w12-384-in21k_8xb2-8e_youtubevis2021'),
    slow('mmseg/knet/knet-s3_swin-t_upernet_8xb2-adamw-80k_ade20k-512x512'),
    slow('mmseg/maskformer/maskformer_swin-t_upernet_8xb2-160k_ade20k-512x512'),
    slow('mmseg/mask2former/mask2former_swin-t_8xb2-160k_ade20k-512x512'),
]


def family(name, request):
    """The narrowed config of one of `FAMILIES`."""
    toolbox, _, path = name.partition('/')
    cfg = narrow(Config.fromfile(SHIPPED[toolbox] / f'{path}.py', import_custom_modules=False))
    if 'language_model' in cfg.model:
        cfg.model.language_model.name = request.getfixturevalue('tiny_bert')
    return cfg


@pytest.mark.parametrize('name', FAMILIES)
def test_a_step_has_stocks_loss_and_optimizer_groups(name, request):
    cfg = family(name, request)
    switched = copy.deepcopy(cfg)
    switched.model.backbone.type = 'swin_backbone.SwinBackbone'
    cfg.model.backbone.type = 'mmdet.SwinTransformer'

    theirs, ours = build(cfg), build(switched)
    ours.load_state_dict(theirs.state_dict(), strict=True)
    results = []
    for model in (ours, theirs):
        optimizer = build_optim_wrapper(model, cfg.optim_wrapper)
        names = {parameter: name for name, parameter in model.named_parameters()}
        groups = [
            dict(group, params=[names[p] for p in group['params']])
            for group in optimizer.optimizer.param_groups
        ]
        results.append((groups, *training_step(model, optimizer, labelled_batch(cfg))))
    (our_groups, our_losses, our_gradient), (groups, losses, gradient) = results
    assert our_groups == groups
    assert our_losses == pytest.approx(losses, rel=1e-4, abs=1e-5)
    assert gradient.any() and relative_error(our_gradient, gradient) < 1e-2

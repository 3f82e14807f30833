"""Which models the graphs reproduce. Anything else is refused by name, before any work."""

from __future__ import annotations

from mmengine.model import BaseModule

from ...errors import UsageError
from ..config.lookup import type_name
from ..prediction.model import TrainedModel

_CONV_FC = ('ConvFCBBoxHead', 'Shared2FCBBoxHead', 'Shared4Conv1FCBBoxHead')
# A part of the model -> its classes. A subclass may predict in its own way, so it does not count.
_DETECTOR = {
    '': ('FasterRCNN', 'MaskRCNN'),
    'data_preprocessor': ('DetDataPreprocessor',),
    'neck': ('FPN', 'PAFPN', 'ChannelMapper', None),
    'rpn_head': ('RPNHead',),
    'rpn_head.prior_generator': ('AnchorGenerator',),
    'rpn_head.bbox_coder': ('DeltaXYWHBBoxCoder',),
    'roi_head': ('StandardRoIHead',),
    'roi_head.shared_head': (None,),
    'roi_head.bbox_roi_extractor': ('SingleRoIExtractor',),
    'roi_head.bbox_head': _CONV_FC,
    'roi_head.bbox_head.bbox_coder': ('DeltaXYWHBBoxCoder',),
    'roi_head.mask_roi_extractor': ('SingleRoIExtractor', None),
    'roi_head.mask_head': ('FCNMaskHead', None),
}
_SEGMENTER = {
    '': ('EncoderDecoder',),
    'data_preprocessor': ('SegDataPreProcessor',),
    'neck': ('FPN', None),
    'decode_head': ('UPerHead',),
}
_NMS_KEYS = {'type', 'iou_threshold', 'class_agnostic', 'split_thr'}


def require_supported(model: TrainedModel) -> None:
    """Raise a `UsageError` that names the first part of the model that cannot be exported."""
    module = model.module
    for path, kinds in (_SEGMENTER if model.is_segmenter else _DETECTOR).items():
        part = module
        for name in filter(None, path.split('.')):
            part = getattr(part, name, None)
        kind = None if part is None else type(part).__name__
        known = ' or '.join(map(str, kinds))
        _require(kind in kinds, f'{kind} as {"model." + path if path else "the model"}', known)
    backbone = type(module.backbone).__name__
    _require(backbone == 'SwinBackbone', f'the backbone {backbone}', 'swin_backbone.SwinBackbone')
    for name, part in module.named_modules():
        is_compiled = type(part).__module__.startswith('mmcv.ops')
        is_pooling = type(part).__name__ == 'RoIAlign' and part.pool_mode == 'avg'
        _require(is_pooling or not is_compiled, f"mmcv's {type(part).__name__} in model.{name}")
    _check_pipeline(model)
    if not model.is_segmenter:
        _check_detection(module.rpn_head, module.roi_head)


def _check_pipeline(model: TrainedModel) -> None:
    *steps, last = zip(map(type_name, model.steps), model.pipeline.transforms)
    for name, step in steps:
        _require(name == 'Resize', f'{name} in the test pipeline', 'Resize')
        _require(step.interpolation == 'bilinear', f'interpolation={step.interpolation!r}')
        _require(step.backend == 'cv2', f'Resize with backend={step.backend!r}')
    _require(last[0] in ('PackDetInputs', 'PackSegInputs'), f'{last[0]} in the test pipeline')


def _check_detection(rpn: BaseModule, heads: BaseModule) -> None:
    head = heads.bbox_head
    for name, settings in dict(rpn=rpn.test_cfg, rcnn=heads.test_cfg).items():
        nms = (settings or {}).get('nms') or dict(type=None)
        is_plain = nms.get('type', 'nms') == 'nms' and set(nms) <= _NMS_KEYS
        _require(is_plain, f'model.test_cfg.{name}.nms={dict(nms)}', 'nms with an iou_threshold')
    for coder in (rpn.bbox_coder, head.bbox_coder):
        _require(not coder.add_ctr_clamp, 'add_ctr_clamp in a bbox_coder')
    for part in (rpn.prior_generator, rpn.bbox_coder, head.bbox_coder):
        _require(not part.use_box_type, f'use_box_type in {type(part).__name__}')
    _require(head.with_reg and head.with_cls, 'a bbox_head without with_reg or with_cls')
    _require(not head.custom_cls_channels, f'the scores of {type(head.loss_cls).__name__}')
    if heads.with_mask:
        _require(heads.test_cfg.mask_thr_binary > 0, 'a mask_thr_binary of 0 or less')


def _require(is_supported: bool, what: str, instead: str = '') -> None:
    if not is_supported:
        known = f', only {instead}' if instead else ''
        raise UsageError(
            f'--whole-model cannot export {what}{known}. Without it, the backbone alone is exported'
        )

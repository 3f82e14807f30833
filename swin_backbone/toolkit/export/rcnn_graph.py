"""Faster and Mask R-CNN's prediction over the model's own layers, with no branch on the data.

Every list of boxes gets a dummy row before the heads see it, since it may be empty, and runtimes
differ in what they make of an empty batch.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from mmengine.config import ConfigDict
from mmengine.model import BaseModel, BaseModule
from torch import Tensor, nn
from torchvision.ops import nms, roi_align

from ..prediction.model import TrainedModel
from .preprocessing import Preprocessing, size_of
from .support import SupportedParts, refuse_unless, require_supported

_CONV_FC = ('ConvFCBBoxHead', 'Shared2FCBBoxHead', 'Shared4Conv1FCBBoxHead')
_PARTS: SupportedParts = {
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
_NMS_KEYS = {'type', 'iou_threshold', 'class_agnostic', 'split_thr'}


class RcnnGraph(nn.Module):
    """Maps an image to the tensors named in `outputs`, which also gives their free axes."""

    @staticmethod
    def require_supported(model: TrainedModel) -> None:
        """Raise a UsageError that names the first part or option that this graph lacks."""
        require_supported(model, _PARTS)
        rpn, heads = model.module.rpn_head, model.module.roi_head
        head = heads.bbox_head
        for name, test_cfg in dict(rpn=rpn.test_cfg, rcnn=heads.test_cfg).items():
            options = dict((test_cfg or {}).get('nms') or dict(type=None))
            is_plain = options.get('type', 'nms') == 'nms' and set(options) <= _NMS_KEYS
            what = f'model.test_cfg.{name}.nms={options}'
            refuse_unless(is_plain, what, 'nms with an iou_threshold')
        for coder in (rpn.bbox_coder, head.bbox_coder):
            refuse_unless(not coder.add_ctr_clamp, 'add_ctr_clamp in a bbox_coder')
        for part in (rpn.prior_generator, rpn.bbox_coder, head.bbox_coder):
            refuse_unless(not part.use_box_type, f'use_box_type in {type(part).__name__}')
        refuse_unless(head.with_reg and head.with_cls, 'a bbox_head without with_reg or with_cls')
        refuse_unless(not head.custom_cls_channels, f'the scores of {type(head.loss_cls).__name__}')
        if heads.with_mask:
            refuse_unless(heads.test_cfg.mask_thr_binary > 0, 'a mask_thr_binary of 0 or less')

    def __init__(self, model: BaseModel, preprocessing: Preprocessing) -> None:
        super().__init__()
        self.model, self.preprocessing = model, preprocessing
        self.outputs = dict(boxes={0: 'objects'}, scores={0: 'objects'}, labels={0: 'objects'})
        if model.roi_head.with_mask:
            self.outputs['masks'] = {0: 'objects', 1: 'height', 2: 'width'}

    def forward(self, image: Tensor) -> tuple[Tensor, ...]:
        x, size = self.preprocessing(image)
        original, heads = size_of(image, (0, 1)), self.model.roi_head
        bounds = size[[1, 0, 1, 0]].float()
        maps = self.model.extract_feat(x)
        boxes, scores, labels = self._objects(maps, bounds)
        in_image = boxes * (original[[1, 0, 1, 0]].float() / bounds)
        if not heads.with_mask:
            return in_image, scores, labels

        logits = heads.mask_head(_pool(heads.mask_roi_extractor, maps, _with_dummy(boxes)))
        rows = torch.arange(logits.shape[0]) * logits.shape[1]
        if not heads.mask_head.class_agnostic:
            rows = rows + F.pad(labels, (0, 1))
        masks = _paste(logits.flatten(0, 1)[rows].sigmoid(), _with_dummy(in_image), original)
        return in_image, scores, labels, (masks >= heads.test_cfg.mask_thr_binary)[:-1]

    def _proposals(self, maps: Sequence[Tensor], bounds: Tensor) -> Tensor:
        head, per_level = self.model.rpn_head, []
        settings, generator = head.test_cfg, head.prior_generator
        for level, x in enumerate(maps):
            logits, deltas = (y[0].permute(1, 2, 0) for y in head.forward_single(x))
            anchors = generator.single_level_grid_priors(x.shape[2:], level, device='cpu')
            logits = logits.reshape(-1, head.cls_out_channels)
            scores = (logits.sigmoid() if head.use_sigmoid_cls else logits.softmax(1))[:, 0]
            count = size_of(scores, (0,))[0]
            if settings.get('nms_pre', -1) > 0:
                count = count.clamp(max=settings.nms_pre)
            scores, best = scores.topk(count)
            boxes = _decode(head.bbox_coder, anchors[best], deltas.reshape(-1, 4)[best], bounds)
            per_level.append((boxes, scores, torch.full_like(scores, level)))
        boxes, scores, levels = (torch.cat(column) for column in zip(*per_level))
        least = settings.get('min_bbox_size', -1)
        if least >= 0:
            sides = boxes[:, 2:] - boxes[:, :2]
            scores = torch.where((sides[:, 0] > least) & (sides[:, 1] > least), scores, -2.0)
        return boxes[_nms(boxes, scores, levels, settings, -1.0)]

    def _objects(self, maps: Sequence[Tensor], bounds: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return the boxes, scores and labels after NMS, in the pixels of the network's input."""
        heads, proposals = self.model.roi_head, _with_dummy(self._proposals(maps, bounds))
        head, settings = heads.bbox_head, heads.test_cfg
        classes = head.num_classes
        logits, deltas = head(_pool(heads.bbox_roi_extractor, maps, proposals))
        deltas = deltas.reshape(-1, 1 if head.reg_class_agnostic else classes, 4)
        boxes = _decode(head.bbox_coder, proposals[:, None], deltas, bounds)
        boxes = boxes.expand(-1, classes, 4).reshape(-1, 4)
        scores = F.pad(logits.softmax(1)[:-1, :-1], (0, 0, 0, 1), value=-2.0).reshape(-1)
        labels = torch.arange(classes).repeat(proposals.shape[0])
        kept = _nms(boxes, scores, labels.float(), settings, float(settings.score_thr))
        return boxes[kept], scores[kept], labels[kept]


def _with_dummy(boxes: Tensor) -> Tensor:
    return torch.cat([boxes, torch.tensor([[0.0, 0.0, 1.0, 1.0]])])


def _decode(coder: Any, anchors: Tensor, deltas: Tensor, bounds: Tensor) -> Tensor:
    """Deltas move an anchor's middle by a share of its sides, and scale those by their exp."""
    deltas = deltas * torch.tensor(coder.stds).float() + torch.tensor(coder.means).float()
    sides, most = anchors[..., 2:] - anchors[..., :2], math.log(1000 / 16)
    middle = (anchors[..., :2] + anchors[..., 2:]) * 0.5 + sides * deltas[..., :2]
    half = sides * deltas[..., 2:].clamp(-most, most).exp() * 0.5
    boxes = torch.cat([middle - half, middle + half], -1)
    return torch.minimum(boxes.clamp(min=0), bounds) if coder.clip_border else boxes


def _nms(boxes: Tensor, scores: Tensor, group: Tensor, cfg: ConfigDict, low: float) -> Tensor:
    """Return the indices that NMS keeps in each group, of the scores above `low`, highest first."""
    if not cfg.nms.get('class_agnostic'):
        boxes = boxes + (group * (boxes.max() + 1))[:, None]
    most = cfg.max_per_img if cfg.max_per_img > 0 else 2**31 - 1
    return _NonMaxSuppression.apply(boxes, scores, most, cfg.nms.iou_threshold, low)


class _NonMaxSuppression(torch.autograd.Function):
    """ONNX's NMS with a cap and a floor. torchvision's export gives it neither, which is slow."""

    @staticmethod
    def forward(_: Any, boxes: Tensor, scores: Tensor, most: int, iou: float, floor: float) -> Any:
        above = torch.nonzero(scores > floor)[:, 0]
        return above[nms(boxes[above], scores[above], iou)[:most]]

    @staticmethod
    def symbolic(graph: Any, boxes: Any, scores: Any, most: int, iou: float, floor: float) -> Any:
        def constant(value: Any) -> Any:
            return graph.op('Constant', value_t=torch.tensor(value))

        kept = graph.op(
            'NonMaxSuppression',
            graph.op('Unsqueeze', boxes, constant([0])),
            graph.op('Unsqueeze', scores, constant([0, 1])),
            *(constant([value]) for value in (most, float(iou), floor)),
        )
        return graph.op('Gather', kept, constant(2), axis_i=1)  # of (batch, class, box)


def _pool(extractor: BaseModule, maps: Sequence[Tensor], boxes: Tensor) -> Tensor:
    """Pool each box from the map that suits its size: (N, 4) -> (N, C, side, side)."""
    rois, sides = F.pad(boxes, (1, 0)), boxes[:, 2:] - boxes[:, :2]
    scale = (sides[:, 0] * sides[:, 1]).sqrt() / extractor.finest_scale + 1e-6
    levels = scale.log2().floor().clamp(0, len(extractor.roi_layers) - 1)
    pooled, positions = [], []
    for level, (layer, x) in enumerate(zip(extractor.roi_layers, maps)):
        rows = torch.nonzero(levels == level)[:, 0]
        options = layer.output_size, layer.spatial_scale, layer.sampling_ratio, layer.aligned
        pooled.append(roi_align(x, rois[F.pad(rows, (0, 1))], *options))
        positions.append(F.pad(rows.float(), (0, 1), value=2.0**24))  # dummies sort last
    count: Any = size_of(boxes, (0,))[0]
    order = torch.cat(positions).topk(count, largest=False)[1]
    return torch.cat(pooled)[order]


def _paste(masks: Tensor, boxes: Tensor, size: Tensor) -> Tensor:
    """(N, M, M) -> (N, H, W). Bilinear sampling is a product with weights for each axis."""

    def weights(start: Tensor, end: Tensor, length: Tensor, cells: int) -> Tensor:
        pixels = torch.arange(length).float() + 0.5  # type: ignore[call-overload]
        centres = (pixels - start[:, None]) / (end - start).clamp(min=1e-6)[:, None] * cells - 0.5
        return (1 - (centres[..., None] - torch.arange(cells).float()).abs()).clamp(min=0)

    down = weights(boxes[:, 1], boxes[:, 3], size[0], masks.shape[1])
    across = weights(boxes[:, 0], boxes[:, 2], size[1], masks.shape[2])
    return down @ masks @ across.transpose(1, 2)

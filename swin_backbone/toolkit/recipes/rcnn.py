"""The recipes for objects: Faster R-CNN for boxes, and Mask R-CNN for outlines."""

from __future__ import annotations

import math
from typing import NamedTuple

from mmengine.config import Config

from ..config.caps import detection_cap
from ..config.lookup import dicts_in
from .budget import CPU, GPU
from .data_statistics import DataStatistics
from .recipe import Recipe
from .settings import Settings

_MOST_ELONGATION = 5  # of a box that three shapes of anchor still serve


class _HeadSizes(NamedTuple):
    box_width: int  # of the box head's linear layers
    mask_convs: int
    regions: int  # sampled from each image in training


_HEAD_SIZES = {
    CPU.head_width: _HeadSizes(box_width=512, mask_convs=2, regions=96),
    GPU.head_width: _HeadSizes(box_width=1024, mask_convs=4, regions=512),
}


class FasterRcnn(Recipe):
    name = 'faster-rcnn'
    task = 'boxes'
    title = 'Faster R-CNN, for boxes'
    cpu_pixels = 185e6
    heads = ('neck', 'rpn_head', 'roi_head')
    optional_parts = ('mask_head', 'mask_roi_extractor')
    width_tensor = 'neck.lateral_convs.0.conv.weight'

    def apply_to_heads(self, channels: list[int], stride: int) -> None:
        model, width, sizes = self.cfg.model, self.head_width, _HEAD_SIZES[self.head_width]
        data, anchors = self.conditions.statistics, self._anchors()
        strides = anchors['strides']
        model.data_preprocessor.pad_size_divisor = stride
        model.neck.update(in_channels=channels, out_channels=width, num_outs=len(strides))
        model.rpn_head.update(in_channels=width, feat_channels=width)
        model.rpn_head.anchor_generator.update(anchors)
        for part in dicts_in(model.roi_head):
            if 'featmap_strides' in part:
                part.update(out_channels=width, featmap_strides=strides[: len(channels)])
        model.roi_head.bbox_head.update(in_channels=width, fc_out_channels=sizes.box_width)

        model.train_cfg.rcnn.sampler.num = sizes.regions
        model.train_cfg.rpn_proposal.update(
            nms_pre=3 * sizes.regions, max_per_img=2 * sizes.regions
        )
        if max(data.wide_ratio, data.tall_ratio) > _MOST_ELONGATION:
            # A thin object between two rows of anchors overlaps little with either.
            model.train_cfg.rpn.assigner.min_pos_iou = 0.01

        detections = detection_cap(data.most_objects)
        proposals = max(3 * detections, model.train_cfg.rpn_proposal.max_per_img)
        model.test_cfg.rpn.update(nms_pre=2 * proposals, max_per_img=proposals)
        model.test_cfg.rcnn.max_per_img = detections

    def keeps_test_cfg(self, previous: Config) -> bool:
        """The cap on detections may only grow."""
        before = previous.model.test_cfg.get('rcnn', {}).get('max_per_img', 0)
        return before >= self.cfg.model.test_cfg.rcnn.max_per_img

    def describe_heads(self) -> dict[str, str]:
        model = self.cfg.model
        anchors = model.rpn_head.anchor_generator
        sizes = [scale * stride for scale in anchors.scales for stride in anchors.strides]
        elongation = max(max(anchors.ratios), round(1 / min(anchors.ratios), 1))
        return dict(
            Heads=f'{model.neck.out_channels} channels wide',
            Anchors=f'{min(sizes):.0f} to {max(sizes):.0f} px, '
            f'up to {elongation:.3g} times as long as wide',
            Detections=f'at most {model.test_cfg.rcnn.max_per_img} in an image',
        )

    def _anchors(self) -> dict[str, list[float]]:
        """Return the anchors that the previous run's weights were trained with, or new ones."""
        if not self.previous:
            return choose_anchors(self.settings, self.conditions.statistics)
        generator = self.previous.model.rpn_head.anchor_generator
        return {key: generator[key] for key in ('strides', 'scales', 'ratios') if key in generator}


class MaskRcnn(FasterRcnn):
    name = 'mask-rcnn'
    task = 'instances'
    title = "Mask R-CNN, for each object's outline"
    cpu_pixels = 160e6

    def apply_to_heads(self, channels: list[int], stride: int) -> None:
        super().apply_to_heads(channels, stride)
        width, mask_head = self.head_width, self.cfg.model.roi_head.get('mask_head')
        if mask_head:  # unless an override has taken it out
            convs = _HEAD_SIZES[width].mask_convs
            mask_head.update(in_channels=width, conv_out_channels=width, num_convs=convs)


def choose_anchors(settings: Settings, data: DataStatistics) -> dict[str, list[float]]:
    """Return two sizes to an octave, from small objects up, on the levels that large ones need."""
    smallest = min(max(4 * round(settings.small_size / 4), 12), 48)
    levels = min(max(round(math.log2(settings.large_size / smallest) + 1), settings.stages), 6)
    ratio = min(max(round(2 * data.elongation) / 2, 1.5), _MOST_ELONGATION)
    wide, tall = _aspect_ratios(ratio, data.wide_ratio), _aspect_ratios(ratio, data.tall_ratio)
    return dict(
        strides=[4 * 2**level for level in range(levels)],
        scales=[round(smallest / 4, 1), round(smallest / 4 * 2**0.5, 1)],
        ratios=[*(float(f'{1 / one:.2g}') for one in reversed(wide)), 1.0, *tall],  # height / width
    )


def _aspect_ratios(first: float, highest: float) -> list[float]:
    """Return `first`, and for slender objects more up to `highest`, each at most 3x the last."""
    more = math.ceil(math.log(highest / first, 3)) if highest > _MOST_ELONGATION else 0
    return [round(first * (highest / first) ** (i / max(more, 1)), 2) for i in range(more + 1)]

# Faster R-CNN on ImageNet's Swin-T, for a folder of boxes. Without a config, `swin-backbone train
# --data FOLDER` starts from this file, and fits sizes, widths, anchors and schedule to the folder.
_base_ = [
    'mmdet::_base_/models/faster-rcnn_r50_fpn.py',
    'mmdet::_base_/default_runtime.py',
    './schedule.py',
]

weights = 'hf-hub:microsoft/swin-tiny-patch4-window7-224'
model = dict(
    backbone=dict(
        _delete_=True,
        type='swin_backbone.SwinBackbone',
        init_cfg=dict(type='Pretrained', checkpoint=weights),
    ),
    neck=dict(in_channels=[96, 192, 384, 768]),
    roi_head=dict(
        bbox_roi_extractor=dict(finest_scale=32, roi_layer=dict(sampling_ratio=2)),
        # Rare classes learn from the common ones where an object's edges are.
        bbox_head=dict(reg_class_agnostic=True, loss_bbox=dict(loss_weight=2.0)),
    ),
    train_cfg=dict(
        # Without `ignore_iof_thr`, crowds and difficult objects would be learned as background.
        rpn=dict(assigner=dict(pos_iou_thr=0.6, min_pos_iou=0.2, ignore_iof_thr=0.5)),
        rcnn=dict(
            assigner=dict(match_low_quality=False, ignore_iof_thr=0.5),
            sampler=dict(pos_fraction=0.5),
        ),
    ),
    test_cfg=dict(rcnn=dict(score_thr=0.01)),
)

train_pipeline = [
    dict(type='LoadImageFromFile'),
    dict(type='LoadAnnotations'),
    dict(type='RandomResize', scale=(800, 800), ratio_range=(0.8, 1.2), keep_ratio=True),
    dict(type='RandomCrop', crop_size=(800, 800), allow_negative_crop=True),
    dict(type='FilterAnnotations', min_gt_bbox_wh=(2, 2), keep_empty=False),  # the crop's slivers
    dict(type='RandomFlip', prob=0.5),
    dict(type='PackDetInputs'),
]
test_pipeline = [
    dict(type='LoadImageFromFile'),
    dict(type='Resize', scale=(800, 800), keep_ratio=True),
    dict(type='PackDetInputs'),
]
train_dataloader = dict(
    batch_size=2,
    sampler=dict(type='InfiniteSampler'),
    dataset=dict(type='CocoDataset', pipeline=train_pipeline),
)
val_dataloader = test_dataloader = dict(
    batch_size=1,
    sampler=dict(type='DefaultSampler', shuffle=False),
    dataset=dict(type='CocoDataset', pipeline=test_pipeline),
)
val_evaluator = test_evaluator = dict(type='CocoMetric')

default_hooks = dict(checkpoint=dict(by_epoch=False, interval=200, max_keep_ckpts=2))
log_processor = dict(by_epoch=False)

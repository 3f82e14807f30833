# UPerNet on ImageNet's Swin-T, for a folder of label maps. Without a config, `swin-backbone train
# --data FOLDER` starts from this file, and fits sizes, widths and schedule to the folder.
_base_ = [
    'mmseg::_base_/models/upernet_swin.py',
    'mmseg::_base_/default_runtime.py',
    './schedule.py',
]

weights = 'hf-hub:microsoft/swin-tiny-patch4-window7-224'
model = dict(
    data_preprocessor=dict(size_divisor=32),
    backbone=dict(
        _delete_=True,
        type='swin_backbone.SwinBackbone',
        init_cfg=dict(type='Pretrained', checkpoint=weights),
    ),
    # Batch norm over a few crops is unstable, and the backbone's maps are already normalised.
    decode_head=dict(channels=256, norm_cfg=None, dropout_ratio=0.0),
    auxiliary_head=None,
)

train_pipeline = [
    dict(type='LoadImageFromFile'),
    dict(type='LoadAnnotations'),
    dict(type='RandomResize', scale=(800, 800), ratio_range=(0.8, 1.2), keep_ratio=True),
    dict(type='RandomCrop', crop_size=(512, 512), cat_max_ratio=0.97),
    dict(type='RandomFlip', prob=0.5),
    dict(type='PackSegInputs'),
]
test_pipeline = [
    dict(type='LoadImageFromFile'),
    dict(type='Resize', scale=(800, 800), keep_ratio=True),
    dict(type='LoadAnnotations'),
    dict(type='PackSegInputs'),
]
train_dataloader = dict(
    batch_size=2,
    sampler=dict(type='InfiniteSampler'),
    dataset=dict(type='BaseSegDataset', pipeline=train_pipeline),
)
val_dataloader = test_dataloader = dict(
    batch_size=1,
    sampler=dict(type='DefaultSampler', shuffle=False),
    dataset=dict(type='BaseSegDataset', pipeline=test_pipeline),
)
val_evaluator = test_evaluator = dict(type='IoUMetric')

env_cfg = dict(cudnn_benchmark=False)  # it would time the convolutions anew for each size of image
default_hooks = dict(
    logger=dict(type='LoggerHook', interval=50, log_metric_by_epoch=False),
    checkpoint=dict(type='CheckpointHook', by_epoch=False, interval=200, max_keep_ckpts=2),
    visualization=dict(type='SegVisualizationHook'),
)

# A small Mask R-CNN that learns to find nuclei from scratch, in minutes on two cores.
_base_ = ['mmdet::_base_/models/mask-rcnn_r50_fpn.py', 'mmdet::_base_/default_runtime.py']

data_root = 'data/nuclei/'
metainfo = dict(classes=['nucleus'], palette=[(255, 200, 0)])
width = 48
strides = [2, 4, 8, 16]
roi_extractor = dict(
    out_channels=width,
    featmap_strides=strides[:2],
    finest_scale=20,
    roi_layer=dict(output_size=7, sampling_ratio=1),
)
iterations = 1700

model = dict(
    backbone=dict(
        _delete_=True,
        type='swin_backbone.SwinBackbone',
        embed_dims=32,
        depths=(2, 2, 2, 2),
        num_heads=(1, 2, 4, 8),
        patch_size=2,  # a fifth of the nuclei are under 10 px across
        strides=(2, 2, 2, 2),
        drop_path_rate=0.0,
    ),
    neck=dict(in_channels=[32, 64, 128, 256], out_channels=width, num_outs=4),
    rpn_head=dict(
        in_channels=width, feat_channels=width, anchor_generator=dict(scales=[4], strides=strides)
    ),
    roi_head=dict(
        bbox_roi_extractor=dict(roi_extractor),
        bbox_head=dict(in_channels=width, fc_out_channels=256, num_classes=1),
        mask_roi_extractor=dict(roi_extractor),
        mask_head=dict(in_channels=width, conv_out_channels=width, num_convs=2, num_classes=1),
    ),
    train_cfg=dict(
        rpn=dict(assigner=dict(pos_iou_thr=0.6, min_pos_iou=0.2)),
        rpn_proposal=dict(nms_pre=300, max_per_img=200),
        rcnn=dict(sampler=dict(num=96, pos_fraction=0.33), mask_size=14),
    ),
    test_cfg=dict(
        rpn=dict(nms_pre=2000, max_per_img=1000),
        rcnn=dict(score_thr=0.01, max_per_img=300, nms=dict(iou_threshold=0.4)),
    ),
)

train_dataloader = dict(
    batch_size=4,
    num_workers=0,
    sampler=dict(type='InfiniteSampler'),
    dataset=dict(
        type='CocoDataset',
        data_root=data_root,
        metainfo=metainfo,
        ann_file='train.json',
        data_prefix=dict(img='images/train/'),
        pipeline=[
            dict(type='LoadImageFromFile'),
            dict(type='LoadAnnotations', with_mask=True),
            dict(type='RandomCrop', crop_size=(96, 96), recompute_bbox=True),
            dict(type='FilterAnnotations', min_gt_bbox_wh=(1, 1)),  # those cropped to nothing
            dict(type='RandomFlip', prob=0.75, direction=['horizontal', 'vertical', 'diagonal']),
            dict(type='PackDetInputs'),
        ],
    ),
)
val_dataloader = test_dataloader = dict(
    batch_size=1,
    num_workers=0,
    sampler=dict(type='DefaultSampler', shuffle=False),
    dataset=dict(
        type='CocoDataset',
        data_root=data_root,
        metainfo=metainfo,
        ann_file='val.json',
        data_prefix=dict(img='images/val/'),
        test_mode=True,
        pipeline=[
            dict(type='LoadImageFromFile'),
            dict(type='Resize', scale_factor=1.0, keep_ratio=True),
            dict(type='PackDetInputs'),
        ],
    ),
)
val_evaluator = test_evaluator = dict(
    type='CocoMetric', ann_file=data_root + 'val.json', metric=['bbox', 'segm']
)

train_cfg = dict(type='IterBasedTrainLoop', max_iters=iterations, val_interval=iterations)
val_cfg = dict(type='ValLoop')
test_cfg = dict(type='TestLoop')
optim_wrapper = dict(
    type='OptimWrapper',
    optimizer=dict(type='AdamW', lr=1e-3, weight_decay=0.05),
    # From scratch, attention finds its neighbours sooner if the position bias learns fast.
    paramwise_cfg=dict(
        norm_decay_mult=0.0, custom_keys=dict(bias_table=dict(lr_mult=30, decay_mult=0))
    ),
    clip_grad=dict(max_norm=5.0),
)
param_scheduler = [
    dict(type='LinearLR', start_factor=0.02, by_epoch=False, end=50),
    dict(type='CosineAnnealingLR', by_epoch=False, eta_min=1e-5),
]
auto_scale_lr = dict(enable=False, base_batch_size=4)
default_hooks = dict(
    logger=dict(interval=25), checkpoint=dict(by_epoch=False, interval=200, max_keep_ckpts=2)
)
log_processor = dict(by_epoch=False, window_size=25)
randomness = dict(seed=0)

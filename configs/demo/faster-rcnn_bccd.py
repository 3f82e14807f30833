# The nuclei detector without its masks, on BCCD's blood cells at half size.
_base_ = './mask-rcnn_nuclei.py'

data_root = 'data/bccd/'
metainfo = dict(
    classes=['RBC', 'WBC', 'Platelets'], palette=[(220, 0, 0), (0, 0, 220), (0, 160, 0)]
)

model = dict(
    type='FasterRCNN',
    backbone=dict(patch_size=4, strides=(4, 2, 2, 2)),
    rpn_head=dict(anchor_generator=dict(scales=[6], strides=[4, 8, 16, 32])),
    roi_head=dict(
        bbox_roi_extractor=dict(featmap_strides=[4, 8, 16, 32], finest_scale=24),
        bbox_head=dict(num_classes=3),
        mask_roi_extractor=None,
        mask_head=None,
    ),
    test_cfg=dict(
        rpn=dict(max_per_img=300), rcnn=dict(max_per_img=100, nms=dict(iou_threshold=0.5))
    ),
)

voc = dict(
    _delete_=True,
    type='VOCDataset',
    data_root=data_root,
    metainfo=metainfo,
    data_prefix=dict(sub_data_root=''),
)
resize = dict(type='Resize', scale=(320, 240), keep_ratio=True)
train_pipeline = [
    dict(type='LoadImageFromFile'),
    dict(type='LoadAnnotations'),
    resize,
    dict(type='RandomCrop', crop_size=(224, 224)),
    dict(type='FilterAnnotations', min_gt_bbox_wh=(4, 4)),
    dict(type='RandomFlip', prob=0.75, direction=['horizontal', 'vertical', 'diagonal']),
    dict(type='PackDetInputs'),
]
test_pipeline = [
    dict(type='LoadImageFromFile'),
    resize,
    dict(type='LoadAnnotations'),
    dict(type='PackDetInputs'),
]
train_dataloader = dict(
    batch_size=2, dataset=dict(voc, ann_file='ImageSets/Main/train.txt', pipeline=train_pipeline)
)
val_dataloader = dict(
    dataset=dict(voc, ann_file='ImageSets/Main/val.txt', pipeline=test_pipeline, test_mode=True)
)
test_dataloader = dict(
    dataset=dict(voc, ann_file='ImageSets/Main/test.txt', pipeline=test_pipeline, test_mode=True)
)
val_evaluator = test_evaluator = dict(_delete_=True, type='VOCMetric', eval_mode='area')
train_cfg = dict(max_iters=1000, val_interval=500)
auto_scale_lr = dict(base_batch_size=2)

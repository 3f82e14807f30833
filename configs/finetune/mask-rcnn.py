# The Faster R-CNN recipe with a mask head, for a folder in which each object has an outline.
_base_ = './faster-rcnn.py'

model = dict(
    type='MaskRCNN',
    roi_head=dict(
        mask_roi_extractor=dict(
            _base_.model.roi_head.bbox_roi_extractor,
            roi_layer=dict(type='RoIAlign', output_size=14, sampling_ratio=1),
        ),
        mask_head=dict(type='FCNMaskHead', num_classes=80),
    ),
    train_cfg=dict(rcnn=dict(mask_size=28)),
    test_cfg=dict(rcnn=dict(mask_thr_binary=0.5)),
)

train_pipeline = _base_.train_pipeline
# Masks are drawn after the crop, so that an image may hold thousands of objects.
train_pipeline[1].update(
    type='swin_backbone.toolkit.data.lazy_masks.LoadAnnotations', with_mask=True
)
train_pipeline[3].update(recompute_bbox=True)
train_dataloader = dict(dataset=dict(pipeline=train_pipeline))
val_evaluator = test_evaluator = dict(metric=['bbox', 'segm'])

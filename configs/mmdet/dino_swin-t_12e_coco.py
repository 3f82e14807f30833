_base_ = 'mmdet::dino/dino-4scale_r50_8xb2-12e_coco.py'

model = dict(
    backbone=dict(
        _delete_=True,
        type='swin_backbone.SwinBackbone',
        embed_dims=96,
        depths=(2, 2, 6, 2),
        num_heads=(3, 6, 12, 24),
        drop_path_rate=0.2,
        out_indices=(1, 2, 3),
        init_cfg=dict(
            type='Pretrained', checkpoint='hf-hub:microsoft/swin-tiny-patch4-window7-224'
        ),
    ),
    neck=dict(in_channels=[192, 384, 768]),
)

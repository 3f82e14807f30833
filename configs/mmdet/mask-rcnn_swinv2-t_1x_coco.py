# V1's recipe on SwinV2-T. No score has been published for this pair.
_base_ = './mask-rcnn_swin-t_1x_coco.py'

checkpoint = 'https://github.com/SwinTransformer/storage/releases/download/v2.0.0/swinv2_tiny_patch4_window8_256.pth'
model = dict(backbone=dict(version=2, window_size=8, init_cfg=dict(checkpoint=checkpoint)))
optim_wrapper = dict(
    paramwise_cfg=dict(custom_keys=dict(cpb_mlp=dict(decay_mult=0), logit_scale=dict(decay_mult=0)))
)

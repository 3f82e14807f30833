_base_ = 'mmseg::swin/swin-base-patch4-window7-in1k-pre_upernet_8xb2-160k_ade20k-512x512.py'

model = dict(backbone=dict(type='swin_backbone.SwinBackbone'))
auto_scale_lr = dict(enable=False, base_batch_size=16)

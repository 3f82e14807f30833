# What `swin-backbone demo` trains: the nuclei detector, briefly, on part of one image.
_base_ = './mask-rcnn_nuclei.py'

train_dataloader = dict(batch_size=2)
train_cfg = dict(max_iters=400, val_interval=400)

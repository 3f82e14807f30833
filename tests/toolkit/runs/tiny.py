"""A segmenter that trains in a moment, and a look at what a command did to a folder."""

from ...folders import CLASSES

NAMES = ['background', *CLASSES]
_CONFIG = """
default_scope = 'mmseg'
model = dict(
    type='EncoderDecoder',
    data_preprocessor=dict(type='SegDataPreProcessor', mean=[60] * 3, std=[60] * 3, size_divisor=8),
    backbone=dict(
        type='swin_backbone.SwinBackbone',
        embed_dims=16,
        depths=(2, 1),
        num_heads=(1, 2),
        strides=(4, 2),
        out_indices=(0, 1),
    ),
    decode_head=dict(
        type='FCNHead',
        in_channels=[16, 32],
        in_index=[0, 1],
        input_transform='resize_concat',
        channels=8,
        num_convs=1,
        num_classes=3,
        norm_cfg=dict(type='SyncBN'),
    ),
    test_cfg=dict(mode='whole'),
)
steps = [dict(type=name) for name in ('LoadImageFromFile', 'LoadAnnotations', 'PackSegInputs')]
train_dataloader, val_dataloader, test_dataloader = (
    dict(
        batch_size=2 if split == 'train' else 1,
        sampler=dict(type='InfiniteSampler' if split == 'train' else 'DefaultSampler'),
        dataset=dict(
            type='BaseSegDataset',
            data_root=data_root,
            data_prefix=dict(img_path='images/' + split, seg_map_path='labels/' + split),
            img_suffix='.png',
            metainfo=dict(classes=classes, palette=[[0, 0, 0], [255, 0, 0], [0, 255, 0]]),
            serialize_data=False,
            pipeline=steps,
        ),
    )
    for split in ('train', 'val', 'val')
)
val_evaluator = test_evaluator = dict(type='IoUMetric')
train_cfg = dict(type='IterBasedTrainLoop', max_iters=4, val_interval=100)
val_cfg, test_cfg = dict(), dict()
optim_wrapper = dict(type='OptimWrapper', optimizer=dict(type='AdamW', lr=0.01, weight_decay=0))
param_scheduler = [
    dict(type='LinearLR', start_factor=0.5, by_epoch=False, end=2),
    dict(type='CosineAnnealingLR', by_epoch=False),
]
default_hooks = dict(
    logger=dict(type='LoggerHook', interval=1),
    checkpoint=dict(type='CheckpointHook', by_epoch=False, interval=2),
)
visualizer = dict(type='SegLocalVisualizer', vis_backends=[dict(type='LocalVisBackend')])
log_processor = dict(by_epoch=False)
randomness = dict(seed=0)
"""
BY_EPOCH = """
train_cfg = dict(by_epoch=True, max_epochs=2, val_interval=5)
train_dataloader['sampler'] = dict(type='DefaultSampler', shuffle=True)
param_scheduler[1] = dict(type='CosineAnnealingLR')
"""


def write_tiny(directory, data, extra=''):
    """For the data of `write_coco_and_masks`."""
    path = directory / 'tiny config.py'
    path.write_text(f'data_root, classes = {str(data)!r}, {NAMES}{_CONFIG}{extra}')
    return path


def contents(folder):
    """Every file but the lock, and every folder."""
    paths = (path for path in folder.rglob('*') if path.name != '.lock')
    return {str(p.relative_to(folder)): p.is_file() and p.read_bytes() for p in paths}

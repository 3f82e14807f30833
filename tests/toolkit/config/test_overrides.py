import pytest

from swin_backbone.toolkit.runs.opening import load_config

from ...helpers import command, messages


def warnings_for(file, options, log, training=True):
    load_config(file, options, training)
    return messages(record for record in log if record.levelname == 'WARNING')


@pytest.mark.parametrize(
    'key, reason',
    [
        ('max_iters', 'Did you mean train_cfg.max_iters?'),
        ('train_datalaoder.batch_size', 'Did you mean train_dataloader.batch_size?'),
        ('steps.0.to_float32', 'does not read steps'),
        ('val_evaluator.iou_metric', 'Did you mean val_evaluator.iou_metrics?'),
        ('default_hooks.checkpoint.max_keep_ckpt', 'checkpoint.max_keep_ckpts?'),
        ('model.test_cfg.moode', 'Did you mean model.test_cfg.mode?'),
    ],
)
def test_an_override_that_nothing_reads_is_named(key, reason, tiny, log):
    said = warnings_for(tiny(), {key: 1}, log)
    assert f'--cfg-options {key} has no effect' in said and reason in said


def test_overrides_that_are_read_get_no_warning(tiny, log):
    options = {
        'train_cfg.max_iters': 9,
        'model.backbone.with_cp': True,
        'model.test_cfg.crop_size': (8, 8),
        'default_hooks.checkpoint.save_best': 'auto',
        'optim_wrapper.paramwise_cfg.custom_keys.anything.lr_mult': 0.1,
        'train_dataloader.dataset.pipeline.0.to_float32': True,
        'data_root': 'elsewhere',
        'check_data': False,
        'find_unused_parameters': True,
    }
    assert warnings_for(tiny(), options, log) == ''


def test_scoring_reads_no_setting_of_training(tiny, log):
    assert 'only training reads' in warnings_for(tiny(), {'train_cfg.max_iters': 9}, log, False)


def test_an_override_that_data_replaces_is_named(tiny, data, capsys):
    options = ('model.decode_head.num_classes=7', 'train_cfg.max_iters=1')
    command('train', tiny(), '--data', data, '--cfg-options', *options)
    assert 'num_classes has no effect: it was then set to 3' in capsys.readouterr().out

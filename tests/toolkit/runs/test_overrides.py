import pytest

from swin_backbone.toolkit.config import load_config, require_toolbox
from swin_backbone.toolkit.runs.overrides import warn_of_unread_overrides

from ...helpers import command, messages


def warnings_for(file, options, log, training=True):
    cfg = load_config(str(file), options)
    require_toolbox(cfg)
    warn_of_unread_overrides(cfg, training=training)
    return messages(log)


@pytest.mark.parametrize(
    'key, reason',
    [
        ('max_iters', 'Did you mean train_cfg.max_iters?'),
        ('train_datalaoder.batch_size', 'Did you mean train_dataloader.batch_size?'),
        ('steps.0.to_float32', 'nothing reads steps'),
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

"""Which precision a job runs in, and what it saves. A GPU is only pretended."""

import functools

import pytest
import torch
from mmengine.config import Config
from mmengine.optim.optimizer import amp_optimizer_wrapper
from mmengine.runner import amp as mmengines_amp

from swin_backbone import checkpoint
from swin_backbone.toolkit.config.amp import set_amp
from swin_backbone.toolkit.training import precision

from ...helpers import ROOT, command, refusal
from ..recipes.configs import load
from ..runs.probes import Types, using

FP32, FP16, BF16 = torch.float32, torch.float16, torch.bfloat16
CPU, T4, A100 = None, (7, 5), (8, 0)
PLAIN, SCALED = 'OptimWrapper', 'AmpOptimWrapper'
TYPES = using(('Types', {}))
ON_CPU = ('--device', 'cpu')


@pytest.fixture
def pretend(monkeypatch):
    """Has the precision chosen as on a GPU of this compute capability."""

    def pretend(capability):
        monkeypatch.setattr(precision, 'get_device', lambda: 'cuda' if capability else 'cpu')
        monkeypatch.setattr(torch.cuda, 'get_device_capability', lambda: capability)

    return pretend


@pytest.fixture
def scaling_on_the_cpu(monkeypatch):
    scaler = functools.partial(torch.amp.GradScaler, 'cpu', init_scale=2.0**10)
    monkeypatch.setattr(amp_optimizer_wrapper, 'is_cuda_available', lambda: True)
    monkeypatch.setattr(amp_optimizer_wrapper, 'GradScaler', scaler)
    monkeypatch.setattr(mmengines_amp, 'autocast', functools.partial(torch.autocast, 'cpu'))


def types_of(*arguments):
    Types.seen.clear()
    command(*arguments, *ON_CPU)
    return dict(Types.seen)


@pytest.mark.parametrize(
    'setting, stated, flag, device, dtype, wrapper',
    [
        ('gpu', PLAIN, None, A100, BF16, PLAIN),
        ('gpu', PLAIN, None, T4, FP16, SCALED),
        ('gpu', PLAIN, None, CPU, None, PLAIN),
        ('gpu', PLAIN, True, CPU, BF16, PLAIN),
        ('gpu', PLAIN, False, A100, None, PLAIN),
        ('gpu', SCALED, None, A100, None, SCALED),
        (None, PLAIN, None, A100, None, PLAIN),
        (None, PLAIN, True, A100, BF16, PLAIN),
        (None, PLAIN, True, T4, FP16, SCALED),
        (None, SCALED, None, A100, None, SCALED),
        (None, SCALED, None, CPU, None, PLAIN),
        (None, SCALED, True, A100, BF16, PLAIN),
        (None, SCALED, False, A100, None, PLAIN),
        ('fp16', PLAIN, True, A100, FP16, SCALED),
        ('fp16', PLAIN, None, CPU, BF16, PLAIN),
        ('bf16', PLAIN, None, T4, FP16, SCALED),
    ],
)
def test_the_choice(setting, stated, flag, device, dtype, wrapper, pretend):
    given = dict(type=stated, optimizer={}, **({'loss_scale': 512.0} if stated == SCALED else {}))
    cfg = Config(dict(optim_wrapper=given, mixed_precision=setting))
    pretend(device)
    set_amp(cfg, flag)
    assert precision.choose_dtype(cfg) == dtype
    built = precision.wrapper_for(cfg, cfg.optim_wrapper, dtype)
    assert built['type'] == wrapper
    assert ('loss_scale' in built) == (stated == wrapper == SCALED)


@pytest.mark.slow
def test_only_the_recipes_mix_by_default(pretend):
    pretend(A100)
    for path in ROOT.glob('configs/*/*.py'):
        cfg = load(f'{path.parent.name}/{path.stem}')
        dtype = precision.choose_dtype(cfg)
        assert dtype == (BF16 if path.parent.name == 'finetune' else None), path
        assert precision.wrapper_for(cfg, cfg.optim_wrapper, dtype) == cfg.optim_wrapper


def test_amp_trains_validates_and_scores_in_bf16_on_a_cpu(tiny, work):
    file = tiny(TYPES + "custom_hooks.append(dict(type='EMAHook'))")
    assert types_of('train', file, '--work-dir', work, '--amp') == dict(train=BF16, val=BF16)
    weights = checkpoint.load(work / 'iter_4.pth')['state_dict'].values()
    assert {x.dtype for x in weights if x.is_floating_point()} == {FP32}
    assert types_of('test', work) == dict(test=BF16)
    assert types_of('test', work, '--tta') == dict(test=BF16)
    assert types_of('test', work, '--no-amp') == dict(test=FP32)


def test_a_run_goes_on_in_the_precision_of_each_device(tiny, work, pretend, scaling_on_the_cpu):
    file = tiny(f"{TYPES}mixed_precision = 'gpu'\noptim_wrapper['clip_grad'] = dict(max_norm=1)")
    for turn, (device, dtype) in enumerate([(T4, FP16), (A100, BF16), (T4, FP16), (CPU, FP32)], 1):
        pretend(device)
        options = ('--resume', '--cfg-options', f'train_cfg.max_iters={2 * turn}')
        assert types_of('train', file, '--work-dir', work, *options)['train'] == dtype
        saved = checkpoint.load(work / f'iter_{2 * turn}.pth')['optimizer']
        assert ('loss_scaler' in saved) == (dtype == FP16)
        assert {int(state['step']) for state in saved['state'].values()} == {2 * turn}


@pytest.mark.parametrize('interval, steps, kept', [(4, 4, [4]), (100, 20, [])])
def test_a_loss_that_stays_nan_stops_the_run(
    interval, steps, kept, tiny, work, pretend, scaling_on_the_cpu
):
    """The scaler skips these steps, so every weight stays finite."""
    pretend(T4)
    file = tiny(f"""{using(('NanLoss', dict(steps=[1, *range(4, 100)])))}
train_cfg['max_iters'], default_hooks['checkpoint']['interval'] = 100, {interval}
""")
    message = refusal('train', file, '--work-dir', work, '--amp', *ON_CPU)
    assert f'the loss has been NaN or infinite for {steps} steps' in message
    assert [int(file.stem[5:]) for file in work.glob('*.pth')] == kept


def test_another_runner_gets_mmengines_own_settings(tiny, work):
    file = tiny(
        "runner_type = 'Runner'\noptim_wrapper.update(type='AmpOptimWrapper', loss_scale=8.)"
    )
    assert 'needs a GPU' in refusal('train', file, '--work-dir', work, '--amp', *ON_CPU)
    command('train', file, '--work-dir', work, '--no-amp', *ON_CPU)
    assert 'loss_scaler' not in checkpoint.load(work / 'iter_4.pth')['optimizer']

"""`swin-backbone train` without a config, and its flags with one, on real models."""

import json
import shutil

import pytest
import torch

from swin_backbone.toolkit.recipes.budget import CPU, GPU
from swin_backbone.toolkit.runs.opening import open_trained

from ...docs.pages import commands
from ...helpers import ROOT, command, refusal, small
from ...openmmlab.models import build, labelled_batch
from .configs import fitted_to

BRIEFLY = ('--epochs', 1, '--batch', 4)


@pytest.fixture
def weights(save):
    """A narrow Swin, in place of ImageNet's."""
    return save(small().state_dict())


def trained(run):
    cfg, checkpoint = open_trained(run)
    return cfg, torch.load(checkpoint, weights_only=False)['state_dict']


def printed(capsys):
    return ''.join(capsys.readouterr())


@pytest.mark.parametrize(
    'data, options, model, said',
    [
        ('voc', (), 'FasterRCNN', 'Faster R-CNN, for boxes\n'),
        ('folder', (), 'MaskRCNN', 'also allow --task boxes and --task semantic'),
        ('folder', ('--task', 'semantic'), 'EncoderDecoder', 'UPerNet'),
    ],
)
def test_the_labels_choose_the_model(data, options, model, said, weights, work, capsys, request):
    folder = request.getfixturevalue(data)
    command('train', '--data', folder, '--weights', weights, '--work-dir', work, *BRIEFLY, *options)
    cfg, tensors = trained(work)
    assert cfg.model.type == model and cfg.model.backbone.embed_dims == 32
    assert cfg.train_cfg.max_iters == dict(voc=1, folder=2)[data]
    key = 'stages.1.blocks.0.attn.w_msa.qkv.weight'
    assert 0 < (tensors[f'backbone.{key}'] - torch.load(weights)[key]).abs().max() < 1e-3
    assert said in printed(capsys)
    assert any(said in file.read_text() for file in work.glob('*/*.log'))


@pytest.mark.slow
def test_a_run_is_a_start_for_the_next_in_its_place(voc, weights, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    command('train', '--data', voc, '--weights', weights, *BRIEFLY)
    _, first = trained(run := 'work_dirs/voc_faster-rcnn')
    command('train', '--data', voc, '--weights', run, '--lr', 1e-7, *BRIEFLY)
    assert 'what fits of neck, roi_head, rpn_head' in printed(capsys)
    for key, tensor in trained(run)[1].items():
        assert (tensor - first[key]).abs().max() < 1e-6, key


def test_the_same_command_resumes(voc, weights, work):
    same = ('train', '--data', voc, '--weights', weights, '--work-dir', work, '--epochs', 2)
    same += ('--cfg-options', 'default_hooks.checkpoint.interval=2')
    command(*same)
    (work / 'iter_4.pth').unlink()
    command(*same, '--resume', work / 'iter_2.pth')
    states = torch.load(work / 'iter_4.pth', weights_only=False)['optimizer']['state']
    assert {int(state['step']) for state in states.values()} == {4}


def test_the_flags_amend_a_config(config, save, work):
    start = small(patch_size=2, strides=(2, 2, 2, 2)).state_dict()
    flags = ('--weights', save(start), '--size', 32, '--batch', 3, '--epochs', 2, '--lr', 1e-6)
    command('train', config(), '--work-dir', work, *flags)
    cfg, tensors = trained(work)
    assert (cfg.train_cfg.max_iters, cfg.train_dataloader.batch_size) == (6, 3)
    assert cfg.test_dataloader.dataset.pipeline[1].scale == (32, 32)
    key = 'patch_embed.projection.weight'
    assert 0 < (tensors[f'backbone.{key}'] - start[key]).abs().max() < 1e-5


def fitted(path, task=None, options=None, device=CPU, **flags):
    return fitted_to(path, path.parent, device, task=task, cfg_options=options or {}, **flags)[0]


def test_flags_and_options_win_over_the_plan(folder):
    options = {'model.test_cfg.rcnn.max_per_img': 7, 'train_cfg.max_iters': 150}
    cfg = fitted(folder, options=options, size=96, batch=5, lr=1e-5)
    assert cfg.model.test_cfg.rcnn.max_per_img == 7 and cfg.param_scheduler[0].end == 10
    assert (cfg.train_dataloader.batch_size, cfg.optim_wrapper.optimizer.lr) == (5, 1e-5)
    for split in ('train', 'val', 'test'):
        steps = cfg[f'{split}_dataloader'].dataset.pipeline
        assert [step.scale for step in steps if 'Resize' in step.type] == [(96, 96)]


def test_the_backbone_takes_the_architecture_of_the_weights(voc, save):
    start = small(version=2, depths=(1, 1, 3, 1), window_size=4)
    cfg = fitted(voc, weights=save(start.state_dict()))
    backbone = build(cfg).backbone
    assert cfg.model.backbone.version == 2 and cfg.model.backbone.window_size == 4
    assert [len(stage.blocks) for stage in backbone.stages] == [1, 1, 3, 1]


@pytest.mark.slow
def test_a_copy_of_a_runs_config_trains(voc, weights, work, tmp_path):
    command('train', '--data', voc, '--weights', weights, '--work-dir', work, *BRIEFLY)
    copy = shutil.copy(work / 'faster-rcnn.py', tmp_path / 'mine.py')
    command('train', copy, '--data', voc, '--work-dir', tmp_path / 'next', '--epochs', 2)
    assert trained(tmp_path / 'next')[0].train_cfg.max_iters == 2


def test_the_cap_on_detections_follows_the_data(folder):
    content = json.loads((folder / 'train.json').read_text())
    first = content['annotations'][0]
    for i in range(190):
        box = [2 * (i % 20), 3 * (i // 20), 16, 16]
        content['annotations'].append(dict(first, id=100 + i, bbox=box))
    (folder / 'train.json').write_text(json.dumps(content))
    testing = fitted(folder, 'boxes').model.test_cfg
    assert testing.rcnn.max_per_img == 300 < testing.rpn.max_per_img


def test_outlines_alone_serve_a_segmenter(folder):
    from_masks = fitted(folder, 'semantic')
    shutil.rmtree(folder / 'labels')
    assert fitted(folder, 'semantic').test_pipeline == from_masks.test_pipeline


def test_upernet_for_a_gpu_suits_images_of_changing_sizes(folder):
    cfg = fitted(folder, 'semantic', device=GPU)
    assert cfg.env_cfg.cudnn_benchmark is False and cfg.train_dataloader.pin_memory


@pytest.mark.slow
@pytest.mark.parametrize('task', ['instances', 'semantic'])
def test_the_model_for_a_gpu_computes_a_loss(task, folder, weights):
    cfg = fitted(folder, task, device=GPU, weights=weights)
    model = build(cfg)
    losses = model(**model.data_preprocessor(labelled_batch(cfg), True), mode='loss')
    assert len(model.backbone.out_indices) == 4 and model.parse_losses(losses)[0].isfinite()


@pytest.mark.parametrize(
    'arguments, message',
    [
        ((), 'give --data FOLDER, or a config'),
        (('a.py', '--task', 'boxes'), '--task chooses a model'),
        (('a.py', '--lr', 1, '--auto-scale-lr'), 'not both'),
        (('a.py', '--batch', 1, '--cfg-options', 'train_dataloader.batch_size=2'), 'not both'),
    ],
)
def test_flags_that_disagree_are_refused(arguments, message):
    assert message in refusal('train', *arguments)


@pytest.mark.parametrize('flag, value', [('--lr', 'nan'), ('--lr', '0,001'), ('--size', '8')])
def test_a_value_out_of_range_is_named(flag, value, capsys):
    with pytest.raises(SystemExit):
        command('train', '--data', '.', flag, value)
    assert f'argument {flag}: expected' in printed(capsys)


def test_weights_that_do_not_fit_stop_before_anything_is_written(voc, save, work):
    fine = save(small(patch_size=2, strides=(2, 2, 2, 2)).state_dict())
    for file, message in ((fine, 'strides (4, 2, 2, 2)'), ('absent.pth', 'does not exist')):
        assert message in refusal('train', '--data', voc, '--weights', file, '--work-dir', work)
    assert not work.exists()


@pytest.mark.slow
def test_the_manuals_example(imagenet, voc, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / 'data').mkdir()
    voc.rename(tmp_path / 'data/bccd')
    train, test, *_ = commands('finetune.md', 'sh')
    command(*train, *BRIEFLY)
    assert f'tensors loaded from {imagenet}' in printed(capsys)
    command(*test)
    assert 'square' in printed(capsys)


@pytest.mark.slow
def test_the_manuals_example_with_a_config(imagenet, folder, work, monkeypatch):
    monkeypatch.chdir(ROOT)
    few = ['model.train_cfg.rcnn.sampler.num=8', 'model.test_cfg.rpn.max_per_img=8']
    shorter = ('--weights', imagenet, '--size', 64, '--epochs', 1, '--cfg-options', *few)
    words = [folder if x == 'data/nuclei' else x for x in commands('finetune.md', 'sh')[-1]]
    command(*words, '--work-dir', work, *shorter)
    cfg, _ = trained(work)
    assert cfg.train_cfg.max_epochs == 1 and cfg.test_pipeline[1].scale == (64, 64)

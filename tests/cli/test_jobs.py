"""`train`'s refusals, `test` and `demo`, and the toolboxes' own tools on what `train` saves."""

import argparse
import pickle
import re
import shutil
import statistics
from pathlib import Path

import mmdet
import pytest
import torch
from mmdet.apis import init_detector
from mmengine.config import Config
from PIL import Image

from swin_backbone import CheckpointError, checkpoint
from swin_backbone.cli.options import add_cfg_options
from swin_backbone.toolkit.runs.directory import RunDirectory

from .. import peers
from ..folders import CLASSES, write_coco_and_masks, write_config
from ..helpers import assert_maps_close, command, python, refusal, small
from ..toolkit.runs.tiny import write_tiny


@pytest.fixture(scope='module')
def data(tmp_path_factory):
    return write_coco_and_masks(tmp_path_factory.mktemp('jobs') / 'data')


@pytest.fixture(scope='module')
def detector(data):
    file = write_config(data.parent, 'detector', data)
    options = ('--data', data, '--cfg-options', 'train_cfg.max_iters=1')
    command('train', file, '--work-dir', data.parent / 'detector', *options)
    return data.parent / 'detector'


@pytest.fixture(scope='module')
def segmenter(data):
    command('train', write_tiny(data.parent, data), '--data', data, '--work-dir', data.parent / 's')
    return data.parent / 's'


@pytest.fixture(autouse=True)
def in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    'options, message',
    [
        (['--data', 'nowhere'], 'nowhere does not exist'),
        (
            ['--cfg-options', 'train_dataloader.dataset.data_root=nowhere'],
            'data folder nowhere does not exist',
        ),
        (['--cfg-options', 'load_from=absent.pth'], 'absent.pth does not exist'),
        (['--cfg-options', 'model.backbone.pretrained=absent.pth'], 'absent.pth does not exist'),
        (['--resume', 'absent.pth'], 'absent.pth does not exist'),
        (['--cfg-options', 'model.backbone.ape=True'], 'use use_abs_pos_embed'),
        (['--auto-scale-lr', '--cfg-options', 'auto_scale_lr=None'], 'base_batch_size'),
        (['--launcher', 'pytorch'], 'dist_train.sh'),
        (['--classes', 'a'], '--classes needs --data'),
        (['--no-amp', '--cfg-options', 'mixed_precision=fp16'], 'only one'),
        (['--cfg-options', 'mixed_precision=fp8'], "or 'fp16', got 'fp8'"),
    ],
)
def test_train_names_what_is_wrong(options, message, data, tmp_path):
    assert message in refusal('train', write_tiny(tmp_path, data), *options)


def test_an_empty_data_set_is_named(data, tmp_path):
    emptied = "train_dataloader['dataset'].update(img_suffix='.jpg', serialize_data=True)"
    file = write_tiny(tmp_path, data, f'check_data = False\n{emptied}')
    assert f'the data set in {data} is empty' in refusal('train', file)


def test_values_of_cfg_options_keep_their_spaces():
    parser = argparse.ArgumentParser()
    add_cfg_options(parser)
    given = ['a=my data (1)/x.pth', 'b=[ red cell, white cell ]', 'c = [(1, 2), (3, 4)] ', 'd=1e-3']
    right = dict(a='my data (1)/x.pth', b=['red cell', 'white cell'], c=[(1, 2), (3, 4)], d=0.001)
    assert parser.parse_args(['--cfg-options', *given]).cfg_options == right


def test_what_is_missing_is_named(tmp_path, data):
    assert (
        refusal('train', 'absent.py') == 'swin-backbone train: the config absent.py does not exist'
    )
    assert 'absent does not exist' in refusal('test', 'absent')
    assert 'holds no run' in refusal('test', data)
    assert 'give a checkpoint' in refusal('test', write_tiny(tmp_path, data))


def test_a_broken_config_is_named(tmp_path):
    (tmp_path / 'broken.py').write_text('model = dict(')
    assert 'broken.py cannot be read' in refusal('train', tmp_path / 'broken.py')


def test_scoring_a_detector(detector, work, capsys):
    outputs = ('--out', work / 'out.pkl', '--show-dir', 'pictures')
    command('test', detector, '--work-dir', work, *outputs)
    output = capsys.readouterr().out
    assert 'coco/segm_mAP' in output and 'Warning' not in output and 'index created' not in output
    assert re.search(r'\nclass +bbox_mAP +segm_mAP\nsquare +\d.*\nbar +\d', output)
    assert len(pickle.loads((work / 'out.pkl').read_bytes())) == 2
    assert len(list(work.glob('*/pictures/*.png'))) == 2


def test_pictures_are_not_drawn_over_the_images(detector, data):
    assert 'overwritten' in refusal('test', detector, '--show-dir', data / 'images/val')


@pytest.mark.parametrize('flags', [['--tta'], ['--show-dir', 'pictures']], ids=str)
def test_scoring_a_segmenter(flags, segmenter, work, capsys, tmp_path):
    command('test', segmenter / 'tiny config.py', '--out', work, segmenter / 'iter_4.pth', *flags)
    assert 'mIoU' in capsys.readouterr().out and len(list(work.glob('*.png'))) == 2
    assert flags == ['--tta'] or len(list(tmp_path.glob('pictures/**/*.png'))) == 2


def test_flipping_for_a_detector_of_boxes(detector, voc, capsys):
    assert 'masks' in refusal('test', detector, '--tta')
    command('test', detector, '--tta', '--data', voc)
    assert 'coco/bbox_mAP' in capsys.readouterr().out


def test_classes_given_in_another_order_are_matched_by_name(detector, data, tmp_path):
    command('test', detector, '--data', data, '--classes', *CLASSES[::-1], '--out', 'out.pkl')
    (config,) = tmp_path.glob('work_dirs/*/*/vis_data/config.py')
    assert list(Config.fromfile(config).test_dataloader.dataset.metainfo.classes) == CLASSES
    assert 'ring' in refusal('test', detector, '--data', data, '--classes', 'ring')


def test_a_checkpoint_for_other_heads_is_not_scored(detector):
    option = ('--cfg-options', 'model.roi_head.bbox_head.fc_out_channels=8')
    assert 'but the config makes it' in refusal('test', detector, *option)


PYTHON_STYLE = """
from mmengine.config import read_base
from mmdet.models.losses.smooth_l1_loss import L1Loss
with read_base():
    from .plain import *
model.rpn_head.loss_bbox.type = L1Loss
"""


def test_a_run_opens_whose_config_imported_a_class_from_a_shadowed_module(detector, data, work):
    shutil.copy(RunDirectory(detector).config, 'plain.py')
    Path('mine.py').write_text(PYTHON_STYLE)
    command('train', 'mine.py', '--data', data, '--work-dir', work)
    saved = work / 'mine.py'
    assert init_detector(str(saved), device='cpu').rpn_head.loss_bbox.loss_weight == 1
    assert 'losses.L1Loss' in (text := saved.read_text())
    saved.write_text(text.replace('losses.L1Loss', 'losses.smooth_l1_loss.L1Loss'))  # as format 2
    command('test', work)
    command('infer', work, data / 'images/val/0.png')
    assert Path('work_dirs/predictions/0.json').exists()


IN_A_NEW_PROCESS = dict(
    detector="""
from mmdet.apis import DetInferencer, inference_detector, init_detector
found = DetInferencer(config, weights, device='cpu')(image)['predictions'][0]['scores']
again = inference_detector(init_detector(config, weights, device='cpu'), image).pred_instances
print(len(found) == 5 and numpy.allclose(found, again.scores))
""",
    segmenter="""
from mmseg.apis import MMSegInferencer, inference_model, init_model
found = MMSegInferencer(config, weights, device='cpu')(image)['predictions']
again = inference_model(init_model(config, weights, device='cpu'), image).pred_sem_seg.data[0]
print(found.shape == (48, 64) and numpy.array_equal(found, again))
""",
)


@pytest.mark.parametrize('task', ['detector', pytest.param('segmenter', marks=pytest.mark.slow)])
def test_the_toolboxes_inferencers_open_a_run(task, data, request):
    run = RunDirectory(request.getfixturevalue(task))
    code = f'import numpy, sys; config, weights, image = sys.argv[1:]{IN_A_NEW_PROCESS[task]}'
    output = python('-c', code, run.config, run.checkpoints()[0], data / 'images/val/0.png')
    assert output.splitlines()[-1] == 'True' and 'do not match' not in output


@pytest.mark.slow
def test_mmdets_own_script_resumes_a_run(detector, work):
    script = Path(mmdet.__file__).parent / '.mim/tools/train.py'
    options = ('--resume', detector / 'iter_1.pth', '--cfg-options', 'train_cfg.max_iters=2')
    output = python(script, RunDirectory(detector).config, '--work-dir', work, *options)
    states = checkpoint.load(work / 'iter_2.pth')['optimizer']['state']
    assert 'resumed epoch: 0, iter: 1' in output and states[0]['step'] == 2


def test_the_authors_detector_opens_in_init_detector(detector, tmp_path):
    file, weights = RunDirectory(detector).config, detector / 'iter_1.pth'
    peer, content = peers.timm(window_size=4, patch_size=2), checkpoint.load(weights)
    heads = {
        key: value
        for key, value in content['state_dict'].items()
        if not key.startswith('backbone.')
    }

    def opened(backbone):
        state = heads | {f'backbone.{key}': value for key, value in backbone.items()}
        torch.save(dict(state_dict=state, meta=dict(CLASSES=CLASSES)), tmp_path / 'theirs.pth')
        options = {'model.backbone.window_size': 4}
        return init_detector(
            str(file), str(tmp_path / 'theirs.pth'), device='cpu', cfg_options=options
        )

    image = torch.randn(1, 3, 256, 256)
    ours = opened(peers.as_the_authors_write(peer.model.state_dict())).backbone(image)
    assert_maps_close([ours[3].permute(0, 2, 3, 1)], [peer.model.forward_features(image)])
    with pytest.raises(CheckpointError, match=r'theirs\.pth does not fit.*embed_dims=48'):
        opened(small(embed_dims=48).state_dict())


@pytest.mark.slow
def test_the_demo_learns(work, capsys):
    """One run's score is a matter of chance, so a miss is settled by the median of three seeds."""
    scores, output = [], ''
    while len(scores) < (1 if scores and scores[0] >= 0.7 else 3):
        command('demo', '--work-dir', work, '--cfg-options', f'randomness.seed={len(scores)}')
        output += capsys.readouterr().out
        scores = [float(score) for score in re.findall(r'mask AP50 (\S+)', output)]
    assert statistics.median(scores) >= 0.7
    assert 'runs the native path' in output or 'runs the triton path' in output
    assert Image.open(work / 'predictions.png').width == 1000


@pytest.mark.slow
def test_mmengines_compile_option_trains(data, work, tmp_path):
    file = write_tiny(tmp_path, data, "optim_wrapper['paramwise_cfg'] = dict(norm_decay_mult=0)")
    options = ('compile.backend=eager', 'train_cfg.max_iters=2')
    command('train', file, '--work-dir', work, '--cfg-options', *options)
    assert 'Model has been "compiled"' in next(work.glob('*/*.log')).read_text()
    states = checkpoint.load(work / 'iter_2.pth')['optimizer']['state']
    assert states[0]['step'] == 2 and states[0]['exp_avg'].any()

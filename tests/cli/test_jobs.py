"""`train`'s refusals, and `test`, `infer` and `demo`."""

import json
import pickle
import re

import numpy as np
import pytest
import torch
from mmdet.apis import init_detector
from PIL import Image

from swin_backbone import CheckpointError, checkpoint

from .. import peers
from ..folders import CLASSES, SIZE, write_coco_and_masks, write_config
from ..helpers import ROOT, assert_maps_close, command, python, refusal, small


@pytest.fixture(scope='module')
def runs(tmp_path_factory):
    """task -> a config, its checkpoint, and a folder of images; trained when first asked for."""
    root = tmp_path_factory.mktemp('runs')
    data = write_coco_and_masks(root / 'data')

    def get(task):
        file = write_config(root, task, data)
        if not (root / task).exists():
            command('train', file, '--work-dir', root / task)
        return file, root / task / 'iter_4.pth', data / 'images/val'

    return get


@pytest.mark.parametrize(
    'options, message',
    [
        (['--data', 'nowhere'], 'data folder nowhere does not exist'),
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
        pytest.param(
            ['--amp'],
            '--amp',
            marks=pytest.mark.skipif(torch.cuda.is_available(), reason='works here'),
        ),
    ],
)
def test_train_names_what_is_wrong(options, message, config, work):
    assert message in refusal('train', config(), '--work-dir', work, *options)


def test_a_missing_config_gets_one_line_and_a_failing_exit():
    output = python(ROOT / 'tools/train.py', 'absent.py', succeeds=False)
    assert output.splitlines()[-1] == 'swin-backbone train: the config absent.py does not exist'
    assert 'Traceback' not in output


def test_a_broken_config_is_named(tmp_path):
    (tmp_path / 'broken.py').write_text('model = dict(')
    assert 'broken.py cannot be read' in refusal('train', tmp_path / 'broken.py')


def test_scoring_a_detector(runs, work, capsys):
    file, weights, _ = runs('detector')
    command(
        'test',
        file,
        weights,
        '--work-dir',
        work,
        '--out',
        work / 'out.pkl',
        '--show-dir',
        'pictures',
    )
    assert 'coco/segm_mAP' in capsys.readouterr().out
    assert len(pickle.loads((work / 'out.pkl').read_bytes())) == 2
    assert len(list(work.glob('*/pictures/*.png'))) == 2


@pytest.mark.parametrize('flags', [['--tta'], ['--show-dir', 'pictures']], ids=str)
def test_scoring_a_segmenter(flags, runs, work, capsys, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    file, weights, _ = runs('segmenter')
    command('test', file, weights, '--work-dir', work, '--out', work / 'masks', *flags)
    assert 'mIoU' in capsys.readouterr().out and len(list(work.glob('masks/*.png'))) == 2
    assert flags == ['--tta'] or len(list(tmp_path.glob('pictures/**/*.png'))) == 2


def test_flipping_for_a_detector_of_boxes(runs, voc, work, capsys):
    file, weights, _ = runs('detector')
    assert 'masks' in refusal('test', file, weights, '--work-dir', work, '--tta')
    command('test', file, weights, '--work-dir', work, '--tta', '--data', voc)
    assert 'coco/bbox_mAP' in capsys.readouterr().out


def test_a_checkpoint_for_other_classes_is_not_scored_or_drawn(runs, work):
    file, weights, images = runs('detector')
    assert 'but the config makes it' in refusal(
        'test',
        file,
        weights,
        '--work-dir',
        work,
        '--data',
        images.parent.parent,
        '--classes',
        'bar',
    )
    option = ('--cfg-options', 'model.roi_head.bbox_head.num_classes=5')
    assert 'but the config makes it' in refusal(
        'infer', file, weights, images, '--out-dir', work, *option
    )


def test_infer_with_a_detector(runs, work):
    command('infer', *runs('detector'), '--out-dir', work, '--score-thr', 0, '--features')
    objects = json.loads((work / '1.json').read_text())['objects']
    assert len(objects) == 5
    assert all(
        o['name'] == CLASSES[o['label']] and o['mask']['size'] == list(SIZE[::-1]) for o in objects
    )
    assert Image.open(work / '1.png').size == SIZE
    assert Image.open(work / '1.features.png').size == (4 * SIZE[0], SIZE[1])


def test_infer_with_a_segmenter(runs, work):
    command('infer', *runs('segmenter'), '--out-dir', work, '--features')
    result = json.loads((work / '0.json').read_text())
    counts = np.bincount(np.array(Image.open(work / result['mask'])).ravel())
    assert {s['label']: s['pixels'] for s in result['segments']} == {
        i: n for i, n in enumerate(counts) if n
    }
    assert counts.sum() == SIZE[0] * SIZE[1] and (work / '0.features.png').exists()


def test_a_segmenter_that_slides_shows_the_whole_images_features(runs, work):
    small_crops = ('model.test_cfg.crop_size=(32,32)', 'model.test_cfg.stride=(24,24)')
    for mode in ('slide', 'whole'):
        options = ('--cfg-options', f'model.test_cfg.mode={mode}', *small_crops)
        command('infer', *runs('segmenter'), '--out-dir', work / mode, '--features', *options)
    slid, whole = (Image.open(work / mode / '0.features.png') for mode in ('slide', 'whole'))
    assert np.array_equal(slid, whole) and np.asarray(slid).std() > 0


def test_infer_refuses_to_lose_files(runs, work):
    file, weights, images = runs('segmenter')
    assert 'overwritten' in refusal('infer', file, weights, images, '--out-dir', images)
    assert 'collide' in refusal(
        'infer', file, weights, images, images.parent / 'train', '--out-dir', work
    )
    assert 'absent.png does not exist' in refusal(
        'infer', file, weights, 'absent.png', '--out-dir', work
    )


def test_the_authors_detector_opens_in_init_detector(runs, tmp_path):
    file, weights, _ = runs('detector')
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
    command('demo', '--work-dir', work)
    output = capsys.readouterr().out
    assert float(re.search(r'mask AP50 (\S+)', output)[1]) >= 0.7
    assert 'runs the portable path' in output or 'runs the triton path' in output
    assert Image.open(work / 'predictions.png').width == 1000


@pytest.mark.slow
def test_mmengines_compile_option_trains(config, work, capsys):
    options = ('compile=True', 'train_cfg.max_iters=2', 'model.backbone.depths=[2,1,1,1]')
    command('train', config(), '--work-dir', work, '--cfg-options', *options)
    assert 'Model has been "compiled"' in capsys.readouterr().out
    states = checkpoint.load(work / 'iter_2.pth')['optimizer']['state']
    assert states[0]['step'] == 2 and states[0]['exp_avg'].any()

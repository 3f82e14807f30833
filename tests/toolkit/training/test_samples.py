"""The picture of training samples."""

import numpy as np
import torch
from PIL import Image

from swin_backbone.toolkit.prediction.pictures import colour
from swin_backbone.toolkit.runs.directory import SAMPLES
from swin_backbone.toolkit.training import samples

from ...helpers import command
from ..data.samples import paint
from ..recipes.test_pipelines import write_coco
from ..runs.probes import using
from ..runs.tiny import write_tiny

STEP = ('--cfg-options', 'train_cfg.max_iters=1', 'model.backbone.init_cfg=None')
STEP += ('model.backbone.embed_dims=24', 'model.test_cfg.rpn.max_per_img=2')


def labels_drawn(run, count):
    """Those whose colour is in the picture, below its legend."""
    pixels = np.asarray(Image.open(run / SAMPLES))[45:]
    return {label for label in range(count) if (pixels == colour(label)).all(2).any()}


def test_every_class_is_shown_also_if_a_dozen_images_cannot_hold_them(tmp_path, work, capsys):
    common = [[('common', [8, 8, 30, 30])]] * 30
    rare = [[(f'rare {number}', [8, 8, 30, 30])] for number in range(14)]
    data = write_coco(tmp_path / 'data', (64, 48), common + rare)
    command('train', '--data', data, '--work-dir', work, *STEP)
    said = capsys.readouterr().out
    assert said.index(SAMPLES) < said.index('Step 1') and 'lacks' not in said
    assert labels_drawn(work, 15) == set(range(15))


def test_a_rare_class_is_found_in_a_crop_and_a_lost_one_is_named(folder, tmp_path, work, capsys):
    def with_two_more(labels):
        labels[40:44, 2:6], labels[47, 63] = 3, 4
        return labels

    paint(folder / 'labels/train/5.png', with_two_more)
    halved_and_cropped = """
more = [dict(type='Resize', scale=(32, 24)), dict(type='RandomCrop', crop_size=(16, 16))]
train_dataloader['dataset']['pipeline'] = steps[:2] + more + steps[2:]
"""
    classes = ('--classes', 'background', 'square', 'bar', 'corner', 'dot')
    config = write_tiny(tmp_path, folder, halved_and_cropped)
    command('train', config, '--data', folder, *classes, '--work-dir', work)
    assert labels_drawn(work, 5) == {0, 1, 2, 3}
    assert 'That picture lacks dot' in capsys.readouterr().out


def test_the_picture_changes_nothing_that_is_learned(tiny, tmp_path, monkeypatch):
    """The transform draws from each generator, and from its own."""
    noise = "steps.insert(1, dict(type='tests.toolkit.runs.probes.Noise'))\n"
    config = tiny(noise + using(('Record', {})))
    command('train', config, '--work-dir', tmp_path / 'with')
    monkeypatch.setattr(samples.SamplesHook, 'before_train', lambda self, runner: None)
    command('train', config, '--work-dir', tmp_path / 'without')
    assert [run.parent.name for run in tmp_path.glob(f'*/{SAMPLES}')] == ['with']
    first, second = (torch.load(tmp_path / run / 'rank0.record') for run in ('with', 'without'))
    torch.testing.assert_close(first['last'], second['last'], rtol=0, atol=0)

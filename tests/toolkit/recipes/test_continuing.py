"""`--weights RUN`, on real runs."""

import shutil

import cv2
import numpy as np
import pytest
import torch
from mmengine.registry import MODELS, init_default_scope

from swin_backbone import Predictor
from swin_backbone.toolkit.runs.opening import open_trained
from swin_backbone.toolkit.training.class_matching import match_classes

from ...helpers import command, randomise, small
from ..data.samples import deepen, edit
from ..runs.tiny import NAMES, write_tiny
from .test_pipelines import write_coco

FEW = ('--cfg-options', 'model.test_cfg.rpn.max_per_img=12', 'model.train_cfg.rcnn.sampler.num=8')
ONCE = ('--epochs', 1, '--batch', 8)


@pytest.fixture
def new(tmp_path):
    """Larger images, other shapes, `bar` before `square`, and a class before both."""
    objects = [('arc', [2, 2, 90, 9]), ('bar', [5, 20, 60, 50]), ('square', [40, 30, 50, 40])]
    return write_coco(tmp_path / 'new', (96, 80), [objects] * 3, outlined=True)


def assert_predict_alike(first, second, image):
    before, after = (Predictor(run, score_thr=0.02)(image) for run in (first, second))
    assert after.classes[: len(before.classes)] == before.classes
    if before.label_map is not None:
        assert len(np.unique(before.label_map)) > 1
        return np.testing.assert_array_equal(after.label_map, before.label_map)
    assert len(set(before.labels)) > 1
    # The scores of one object's classes shrink together, so two objects' may change places.
    a, b = (np.lexsort([x.labels, *x.boxes.T]) for x in (after, before))
    np.testing.assert_array_equal(after.labels[a], before.labels[b])
    np.testing.assert_allclose(after.boxes[a], before.boxes[b], atol=1e-3)
    np.testing.assert_allclose(after.scores[a], before.scores[b], rtol=3e-3)
    assert (before.masks is None) == (after.masks is None)
    for i, j in zip(a, b) if before.masks is not None else ():
        np.testing.assert_array_equal(after.masks[i], before.masks[j])


def unsettle(run):
    """Gives a run of one step a head that tells its classes apart, and a threshold of its own."""
    content = torch.load(run / 'best.pth', weights_only=False)
    for key, tensor in content['state_dict'].items():
        if key.endswith(('conv_seg.weight', 'conv_logits.weight')):
            tensor.normal_().sub_(tensor.mean(1, keepdim=True))
        elif '.fc_cls.' in key:
            tensor.normal_(std=0.002)
    content['meta']['validation']['score_thr'] = 0.123
    torch.save(content, run / 'best.pth')


@pytest.mark.parametrize(
    'task',
    ['boxes', *(pytest.param(x, marks=pytest.mark.slow) for x in ('instances', 'semantic'))],
)
def test_at_a_rate_of_0_a_run_predicts_as_before(task, folder, new, save, tmp_path):
    shutil.rmtree(folder / 'labels')
    first, second, few = tmp_path / 'first', tmp_path / 'second', FEW * (task != 'semantic')
    start = ('--weights', save(small().state_dict()), '--task', task, '--size', 48)
    command('train', '--data', folder, *start, '--work-dir', first, *ONCE, *few)
    unsettle(first)
    command('train', '--data', new, '--weights', first, '--lr', 0, '--work-dir', second, *ONCE)
    assert_predict_alike(first, second, folder / 'images/val/0.png')
    predictor = Predictor(second)
    assert predictor.classes[-1] == 'arc' and (task == 'semantic' or predictor.score_thr == 0.123)


def test_batch_norm_and_the_bands_statistics_stay(folder, tmp_path):
    first, second, other = tmp_path / 'first', tmp_path / 'second', tmp_path / 'other'
    shutil.copytree(folder, other)
    for file in other.glob('images/*/*'):
        cv2.imwrite(str(file), cv2.imread(str(file)) // 3)
    deepen(folder, 'six bands'), deepen(other, 'six bands')
    (other / 'classes.txt').write_text('background\ndot\nsquare\n')
    tiny = write_tiny(tmp_path, folder, "optim_wrapper['optimizer']['weight_decay'] = 0.1")
    command('train', tiny, '--data', folder, '--work-dir', first)
    unsettle(first)
    command('train', first, '--data', other, '--weights', first, '--lr', 0, '--work-dir', second)
    assert list(Predictor(second).classes) == [*NAMES, 'dot']
    assert_predict_alike(first, second, folder / 'images/val/0.png')


@pytest.mark.slow
def test_a_run_on_two_folders_resumes_and_is_scored(folder, new, save, tmp_path, capsys):
    first, second = tmp_path / 'first', tmp_path / 'second'
    shutil.copy(folder / 'images/train/5.png', folder / 'images/val/1.png')
    edit(folder / 'train.json', lambda content: content['categories'].reverse())
    start = ('--weights', save(small().state_dict()), '--task', 'boxes')
    command('train', '--data', folder, *start, '--work-dir', first, *ONCE, *FEW)
    both = ('--data', folder, '--data', new)
    same = ('train', *both, '--weights', first, '--work-dir', second, '--epochs', 1, '--batch', 5)
    same += (*FEW, 'default_hooks.checkpoint.interval=1')
    command(*same)
    for again in (same, ('train', second)):
        (second / 'iter_2.pth').unlink()
        command(*again, '--resume', second / 'iter_1.pth')
    said = ''.join(capsys.readouterr())
    assert 'differs from the saved one' not in said and (second / 'iter_2.pth').exists()
    assert open_trained(second)[0].model.roi_head.bbox_head.num_classes == 3

    copies = 'copies of training images are evaluated too (1)'
    assert said.count(copies) == 4
    for data in ((), both):
        command('test', second, *data, '--work-dir', tmp_path / 'scored')
        said = ''.join(capsys.readouterr())
        assert copies in said and '3  images' in said and 'objects of arc' in said


def test_outputs_for_each_anchor_and_each_classs_box_follow_their_names():
    def heads(count):
        retina = dict(type='RetinaHead', num_classes=count, in_channels=4, feat_channels=4)
        rcnn = dict(type='Shared2FCBBoxHead', num_classes=count, in_channels=1, fc_out_channels=4)
        return randomise(torch.nn.ModuleList(map(MODELS.build, (retina, rcnn))), count)

    def outputs(model):
        scores = model[0].retina_cls(maps).unflatten(0, (9, -1)).swapaxes(0, 1)
        return scores, model[1].fc_cls(features), model[1].fc_reg(features).view(-1, 4)

    init_default_scope('mmdet')
    old, model, maps, features = heads(2), heads(3), torch.randn(4, 2, 2), torch.randn(4)
    match_classes(saved := old.state_dict(), model, ['a', 'b'], ['b', 'c', 'a'])
    model.load_state_dict(saved)
    for before, after in zip(outputs(old), outputs(model)):
        torch.testing.assert_close(after[[2, 0]], before[:2])

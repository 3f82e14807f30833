"""Several `--data`, and classes that a run already knows."""

import shutil

import numpy as np
import pytest

from swin_backbone.errors import UsageError
from swin_backbone.toolkit.data.classes import PreviousClasses
from swin_backbone.toolkit.data.masks import label_map
from swin_backbone.toolkit.data.reading import read_data

from ...folders import BOXES, write_coco_and_masks
from ...helpers import messages
from ..recipes.configs import fitted_to
from .preparing import prepare
from .samples import SEGMENTER, counted, dataset_of, edit, paint, pointed, replace


def paths(data, split):
    return {item.path for item in data.splits[split]}


def without_val(root, mark=b''):
    """`mark` makes the images differ from those of every other folder."""
    (root / 'val.json').unlink()
    for file in root.glob('images/train/*'):
        file.write_bytes(file.read_bytes() + mark)
    return root


def test_formats_are_merged_by_name(folder, voc, tmp_path):
    for file in voc.glob('Annotations/*'):
        replace(file, 'square', 'dot')
    cfg, _ = fitted_to([folder, voc, folder], tmp_path)
    dataset = dataset_of(cfg, 'train')
    names = dataset.metainfo['classes']
    assert list(names) == ['square', 'bar', 'dot'] and len(dataset) == 12
    for info in map(dataset.get_data_info, range(12)):
        found = {names[one['bbox_label']]: one['bbox'][0] for one in info['instances']}
        assert found == {'dot' if info['img_path'].endswith('jpg') else 'square': 6, 'bar': 30}
    assert len(dataset_of(cfg, 'val')) == 4


def test_a_folder_holds_out_the_same_alone_merged_and_in_scoring(folder, voc):
    alone = read_data(without_val(folder))
    both = read_data([voc, folder])
    assert paths(both, 'val') == paths(alone, 'val') | paths(read_data(voc), 'val')
    scored = read_data([voc, folder], for_test=True, held_out_from=both.held_out_from)
    assert paths(scored, 'test') == paths(both, 'val') and not any(scored.copies.values())


def test_one_new_image_is_trained_on(folder, voc):
    (voc / 'ImageSets/Main/val.txt').unlink()
    (voc / 'ImageSets/Main/train.txt').write_text('0')
    assert voc / 'JPEGImages/0.jpg' in paths(read_data([folder, voc], task='boxes'), 'train')


def test_a_copy_of_what_another_folder_holds_out_is_not_trained_on(folder, tmp_path):
    other = write_coco_and_masks(tmp_path / 'other')
    data = read_data([without_val(folder), other])
    assert not {i.checksum for i in data.splits['val']} & {i.checksum for i in data.splits['train']}
    assert counted(data) == {'images left out of train: another --data holds out a copy for val': 2}


@pytest.fixture
def named_masks(folder, tmp_path):
    """The second folder numbers the classes otherwise, and has another."""
    other = write_coco_and_masks(tmp_path / 'other')
    (folder / 'classes.txt').write_text('background\nsquare\nbar\n')
    (other / 'classes.txt').write_text('_background_\nbar\ndot\n')
    for file in other.glob('labels/*/*'):
        paint(file, lambda labels: np.array([0, 2, 1])[labels])
    return folder, other


def at_boxes(labels):
    return [labels[0, 0], *(labels[y, x] for x, y, *_ in BOXES.values())]


def test_masks_are_merged_by_name(named_masks, tmp_path):
    cfg, data = fitted_to(list(named_masks), tmp_path, task='semantic')
    assert list(data.classes) == ['background', 'square', 'bar', 'dot']
    maps = [at_boxes(dataset_of(cfg)[i]['data_samples'].gt_sem_seg.data[0]) for i in range(4)]
    assert maps == [[0, 1, 2]] * 2 + [[0, 3, 2]] * 2


def test_masks_with_their_own_names_are_scored_by_those(named_masks, work):
    names = ['background', 'square', 'bar']
    cfg = pointed(SEGMENTER, named_masks[0], names, work)
    prepare(cfg, named_masks[1], None, work / 'scored', training=False, trained_classes=names)
    labels = dataset_of(cfg, 'test')[0]['data_samples'].gt_sem_seg.data[0]
    assert at_boxes(labels.numpy()) == [0, 255, 2]


def test_known_classes_keep_their_order_and_task(named_masks):
    folder, other = named_masks
    data = read_data(folder, previous=PreviousClasses('boxes', ['gone', 'bar']))
    assert (data.task, data.classes) == ('boxes', ('gone', 'bar', 'square'))
    data = read_data(other, previous=PreviousClasses('semantic', ['background', 'square', 'bar']))
    assert list(data.classes) == ['background', 'square', 'bar', 'dot']
    assert at_boxes(label_map(data, data.images[0])) == [0, 3, 2]
    chosen = read_data(
        folder, ['square', 'gone'], previous=PreviousClasses('boxes', ['gone', 'bar'])
    )
    assert list(chosen.classes) == ['square', 'gone']


def test_what_cannot_be_merged_is_named(folder, voc, tmp_path):
    second = shutil.copy(folder / 'train.json', folder / 'more.json')
    with pytest.raises(UsageError, match='0.png is labelled in both'):
        read_data([folder / 'train.json', second])
    with pytest.raises(UsageError, match='has masks of classes and .*voc has objects'):
        read_data([folder, voc], task='semantic')
    edit(folder / 'train.json', lambda c: c.update(annotations=c['annotations'] * 9))
    with pytest.raises(UsageError, match='voc has no outline'):
        read_data([folder, voc])


def test_a_folder_without_a_class_of_another_is_named(folder, voc, log):
    read_data([folder, voc], task='boxes')
    assert 'has no class' not in messages(log)
    replace(voc / 'Annotations/0.xml', 'square', 'dot')
    read_data([folder, voc], task='boxes')
    assert f'{folder} has no class dot.' in messages(log) and f'{voc} has' not in messages(log)

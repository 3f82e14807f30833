"""Boxes and outlines, in the layouts that people and their tools save."""

import base64
import dataclasses
import io
import json
import logging
import shutil

import numpy as np
import pytest
import torch
from mmengine.evaluator import Evaluator
from PIL import Image

from swin_backbone.errors import UsageError
from swin_backbone.toolkit.data import limits
from swin_backbone.toolkit.data.holdout import image_names
from swin_backbone.toolkit.data.masks import sample_label_maps
from swin_backbone.toolkit.data.notes import Note
from swin_backbone.toolkit.data.overview import log_overview
from swin_backbone.toolkit.data.reading import read_data

from ....folders import BOXES, CLASSES, SIZE
from ....helpers import messages
from ..samples import (
    DETECTOR,
    annotate,
    annotate_first,
    as_labelme,
    as_yolo,
    corners,
    counted,
    dataset_of,
    edit,
    move,
    pointed,
    replace,
    without_labels,
)


def as_coco_2017(root):
    for split in ('train', 'val'):
        move(root, f'images/{split}', f'{split}2017')
        move(root, f'{split}.json', f'annotations/instances_{split}2017.json')
        (root / f'annotations/captions_{split}2017.json').write_text('{}')


def as_roboflow(root):
    for split, name in (('train', 'train'), ('val', 'valid')):
        move(root, f'images/{split}', name)
        edit(root / f'{split}.json', lambda c: c['categories'].insert(0, dict(id=0, name='shapes')))
        move(root, f'{split}.json', f'{name}/_annotations.coco.json')


def in_val(part, key, change):
    def apply(content):
        for entry in content[part]:
            entry[key] = change(entry[key])

    return lambda root: edit(root / 'val.json', apply)


def with_text_ids(root):
    in_val('images', 'id', 'image-{}'.format)(root)
    in_val('annotations', 'image_id', 'image-{}'.format)(root)


def from_a_labelling_server(root):
    for number in range(2):
        move(root, f'images/val/{number}.png', f'images/a b{number}.PNG')
    in_val('images', 'file_name', '\\data\\upload\\7\\a%20b{}'.format)(root)


def as_roboflow_yolo(root):
    as_yolo(root, polygons=True)
    for split, name in (('train', 'train'), ('val', 'valid')):
        for kind in ('images', 'labels'):
            move(root, f'{kind}/{split}', f'{name}/{kind}')
    places = 'train: ../train/images\nval: ../valid/images\ntest: ../test/images\n'
    (root / 'data.yaml').write_text(f"{places}nc: 2\nnames: ['square', 'bar']\n")
    (root / 'README.roboflow.txt').write_text('Exported')


def as_darknet_on_windows(root):
    as_yolo(root)
    (root / 'data.yaml').unlink()
    (root / 'obj.names').write_bytes(b'\xef\xbb\xbfsquare\r\nbar\r\n\r\n')
    for file in root.glob('labels/*/*'):
        content = b'\xef\xbb\xbf' + file.read_bytes().replace(b'\n', b' \r\n')
        (root / 'images' / file.parent.name / file.name).write_bytes(content)
    shutil.rmtree(root / 'labels')
    for split, name, count in (('train', 'train', 8), ('val', 'valid', 2)):
        lines = (f'C:\\darknet\\images\\{split}\\{number}.png\r\n' for number in range(count))
        (root / f'{name}.txt').write_text(''.join(lines))


def as_label_studio_yolo(root):
    as_yolo(root)
    (root / 'data.yaml').unlink()
    (root / 'classes.txt').write_text('bar\nsquare\n')
    categories = [dict(id=1, name='bar'), dict(id=0, name='square')]
    (root / 'notes.json').write_text(json.dumps(dict(categories=categories)))


def yolo_outside(settings):
    def apply(root):
        as_yolo(root)
        for kind in ('images', 'labels'):
            move(root, kind, f'../store/{kind}')
        (root / '../store/val.txt').write_text('./images/val/0.png\n./images/val/1.png')
        places = settings.format(root.parent / 'store')
        (root / 'data.yaml').write_text(f'{places}\nnames: [square, bar]')

    return apply


def turned_in_cvat(root):
    def turn(content):
        for entry in content['annotations']:
            x, y, w, h = entry['bbox']
            upright = [x + (w - h) / 2, y + (h - w) / 2, h, w]
            entry.update(bbox=upright, segmentation=[], attributes=dict(rotation=270.0))

    edit(root / 'train.json', turn)
    edit(root / 'val.json', turn)


def pairs(outline):
    return np.reshape(outline, (-1, 2)).tolist()


WITH_OUTLINES = dict(
    coco=lambda root: None,
    coco_2017=as_coco_2017,
    roboflow=as_roboflow,
    text_ids=with_text_ids,
    text_ids_on_one_side=in_val('annotations', 'image_id', str),
    float_ids=in_val('annotations', 'category_id', float),
    numbers_as_text=lambda r: annotate(r / 'val.json', iscrowd='0', ignore='false', area='250'),
    negative_area=lambda root: annotate(root / 'val.json', area=-250),
    no_boxes=lambda root: annotate(root / 'val.json', bbox=[]),
    bom=lambda r: (r / 'val.json').write_text((r / 'val.json').read_text(), 'utf-8-sig'),
    utf16=lambda r: (r / 'val.json').write_text((r / 'val.json').read_text(), 'utf-16'),
    other_order=lambda root: edit(root / 'val.json', lambda c: c['categories'].reverse()),
    server_paths=from_a_labelling_server,
    pairs=in_val('annotations', 'segmentation', lambda outline: [pairs(outline)]),
    bare_pairs=in_val('annotations', 'segmentation', pairs),
    unwrapped=in_val('annotations', 'segmentation', lambda outline: outline[0]),
    stray_points=in_val('annotations', 'segmentation', lambda outline: [[1, 1, 2, 2], *outline]),
    fractions=in_val(
        'annotations', 'segmentation', lambda o: [np.divide(pairs(o), SIZE).ravel().tolist()]
    ),
    yolo_polygons=lambda root: as_yolo(root, polygons=True),
    roboflow_yolo=as_roboflow_yolo,
    labelme=as_labelme,
)
WITH_BOXES = dict(
    yolo=as_yolo,
    darknet=as_darknet_on_windows,
    label_studio=as_label_studio_yolo,
    yolo_above=yolo_outside('train: ../store/images/train\nval: ../store/val.txt'),
    yolo_elsewhere=yolo_outside('path: {}\ntrain: images/train\nval: images/val'),
    turned=turned_in_cvat,
    labelme_rectangles=lambda root: as_labelme(root, 'rectangle'),
)


def assert_right_answers_score_1(root, classes, work, metrics):
    """Labels, names and the metric agree, whatever the order of the classes."""
    cfg = pointed(DETECTOR, root, classes, work)
    dataset, evaluator = dataset_of(cfg, steps=0), Evaluator(cfg.val_evaluator)
    evaluator.dataset_meta = dataset.metainfo
    boxes = [[x, y, x + w, y + h] for x, y, w, h in map(BOXES.get, classes)]
    masks = torch.zeros(len(boxes), *SIZE[::-1], dtype=torch.bool)
    for mask, (left, top, right, bottom) in zip(masks, boxes):
        mask[top:bottom, left:right] = True
    answer = dict(bboxes=torch.tensor(boxes), labels=torch.arange(len(boxes)), masks=masks)
    assert len(dataset) == 2
    for info in dataset:
        assert Image.open(info['img_path']).size == SIZE
        labelled = sorted((entry['bbox_label'], *entry['bbox']) for entry in info['instances'])
        np.testing.assert_allclose(labelled, [[n, *box] for n, box in enumerate(boxes)], atol=0.01)
        found = dict(answer, scores=torch.ones(len(boxes)))
        evaluator.process([dict(info, ori_shape=SIZE[::-1], pred_instances=found)])
    scores = evaluator.evaluate(2)
    assert {key: score for key, score in scores.items() if key.endswith('mAP')} == {
        f'coco/{metric}_mAP': 1 for metric in metrics
    }
    assert cfg.model.roi_head.bbox_head.num_classes == len(classes)


@pytest.mark.parametrize('layout', [*WITH_OUTLINES, *WITH_BOXES])
def test_a_layout_reads_as_the_clean_one(layout, folder, work, log):
    {**WITH_OUTLINES, **WITH_BOXES}[layout](folder)
    metrics = ['bbox', 'segm'] if layout in WITH_OUTLINES else ['bbox']
    assert_right_answers_score_1(folder, CLASSES[::-1], work, metrics)
    assert 'left out' not in messages(log)
    assert read_data(folder).task == ('instances' if layout in WITH_OUTLINES else 'boxes')


def in_a_linked_subfolder(root):
    move(root, 'JPEGImages/4.jpg', '../elsewhere/4.jfif')
    (root / 'JPEGImages/more').symlink_to(root.parent / 'elsewhere')
    move(root, 'Annotations/4.xml', 'Annotations/more/4.xml')
    (root / 'ImageSets/Main/val.txt').write_text('more\\4\n5.jpg\n')


@pytest.mark.parametrize(
    'change',
    [
        lambda r: (r / 'ImageSets/Main/val.txt').write_bytes(b'\xef\xbb\xbf4 \r\n\r\n5\r\n'),
        lambda r: replace(r / 'Annotations/4.xml', '<annotation>', '<annotation xmlns="urn:voc">'),
        in_a_linked_subfolder,
    ],
)
def test_voc_reads_as_the_clean_one(change, voc, work):
    change(voc)
    assert_right_answers_score_1(voc, CLASSES, work, ['bbox'])


def test_a_class_can_be_left_out(folder, work, log):
    assert_right_answers_score_1(folder, ['bar'], work, ['bbox', 'segm'])
    assert "10  objects left out: of the unlisted class 'square'" in messages(log)


def test_files_beside_their_images_need_no_lists(voc):
    for file in [*voc.glob('*/*.xml'), *voc.glob('*/*.jpg')]:
        file.rename(voc / file.name)
    shutil.rmtree(voc / 'ImageSets')
    (voc / '0.xml').rename(voc / 'lost.xml')
    data = read_data(voc)
    assert [len(items) for items in data.splits.values()] == [4, 1]
    assert counted(data) == {
        'label files left out: no image has their name': 1,
        'images left out: they have no label file': 1,
    }


@pytest.mark.parametrize(
    'line',
    [
        '1.000e+00 .5 .5 .25 .5',  # as NumPy saves it
        '1 .375 .25 .625 .25 .625 .75',
    ],
)
def test_a_yolo_line_is_a_box_or_a_polygon(line, folder):
    yolo_line(f'# checked\n{line}')(folder)
    [shape] = read_data(folder / 'data.yaml').splits['val'][1].instances
    assert (shape.name, shape.box) == ('bar', (24, 12, 16, 24))
    assert bool(shape.outline) == (len(line.split()) > 6)


def test_yolo_names_stay_text_and_an_image_without_a_file_is_empty(folder):
    as_yolo(folder)
    (folder / 'data.yaml').write_text('names: [no, 007]\n')
    (folder / 'labels/train/3.txt').unlink()
    data = read_data(folder)
    assert list(data.classes) == ['no', '007'] and len(data.main_split) == 8
    assert counted(data) == {'images have no label file, and count as empty': 1}


def test_labelmes_groups_circles_and_painted_masks(folder):
    as_labelme(folder)
    png = io.BytesIO()
    Image.fromarray(np.tri(10, dtype=np.uint8)).save(png, 'PNG')
    painted = base64.b64encode(png.getvalue()).decode()
    shapes = [
        dict(label='bar', group_id=1, shape_type='polygon', points=corners(0, 0, 4, 4)),
        dict(label='bar', group_id=1, shape_type='rectangle', points=[[10, 0], [14, 4]]),
        dict(label='disc', shape_type='circle', points=[[40, 20], [50, 20]]),
        dict(label='square', shape_type='mask', points=[[2, 30], [11, 39]], mask=painted),
        dict(label='bar', shape_type='point', points=[[1, 1]]),
    ]
    edit(folder / 'images/train/0.json', lambda content: content.update(shapes=shapes))
    data = read_data(folder, task='semantic')
    boxes = [shape.box for shape in data.main_split[0].instances]
    assert boxes == [(0, 0, 14, 4), (30, 10, 20, 20), (2, 30, 10, 10)]
    assert list(data.classes) == ['background', 'bar', 'disc', 'square']
    areas = np.bincount(next(sample_label_maps(data, 1)).ravel())[1:]
    assert areas.tolist() == [32, pytest.approx(314, abs=5), 55]
    assert counted(data) == {"shapes left out: of the type 'point', without an area": 1}


@pytest.mark.parametrize(
    'outline, reason',
    [
        ([[6, 8]], 'has fewer than three points'),
        ([[6, 8, 22, 24]], 'has fewer than three points'),
        ([[6, 8, 22, 8, 22, 24, 6]], 'has an odd number of coordinates'),
        ([[6, 8, 22, 8, 1e12, 24]], 'reaches far outside the image'),
        ([[6, 8, 22, 8, float('nan'), 24]], 'is neither polygons nor an RLE'),
        (dict(size=[64, 48], counts=[0, 3072]), 'is an RLE whose size is not'),
        (dict(size=[48, 64], counts=[0, 99]), 'is an RLE with damaged counts'),
        (dict(size=[48, 64], counts="b'0PP3'"), 'is an RLE with damaged counts'),
        ([], 'is missing'),
    ],
)
def test_an_unusable_outline_is_ignored_and_counted(outline, reason, folder, work, log):
    annotate_first(folder / 'train.json', segmentation=outline)
    cfg = pointed(DETECTOR, folder, CLASSES, work)
    assert f'1  objects left out: their outline {reason}' in messages(log)
    sample = dataset_of(cfg, 'train', steps=2)[0]
    assert sample['gt_masks'].areas.tolist() == [256, 280]
    assert sample['gt_ignore_flags'].tolist() == [True, False]
    assert sum(len(one.instances) for one in read_data(folder, task='boxes').main_split) == 16


def written(name, content):
    return lambda root: (root / name).write_text(content)


def yolo_line(line):
    return lambda root: (as_yolo(root), (root / 'labels/val/1.txt').write_text(line))


@pytest.mark.parametrize(
    'fault, message',
    [
        (lambda r: (r / 'images/val/0.png').unlink(), r'val/0\.png does not exist'),
        (lambda r: (r / 'images/val/1.png').write_bytes(b''), r'1\.png.*is empty'),
        (lambda r: (r / 'train.json').unlink(), 'no train split'),
        (written('val.json', '{"images": ['), 'val.json is not in COCO'),
        (written('val.json', '[' * 100_000), 'val.json is nested too deeply'),
        (lambda r: shutil.copy(r / 'train.json', r / 'train_old.json'), 'several train'),
        (in_val('images', 'width', lambda _: 640), r'the size \(640, 48\), but it is \(64, 48\)'),
        (in_val('images', 'width', lambda _: float('inf')), r"inf, 48\] is no image's size"),
        (in_val('images', 'id', lambda _: 0), 'two images have the id 0'),
        (in_val('images', 'file_name', lambda name: f'/{name}/0.png'), 'both are'),
        (lambda r: annotate(r / 'val.json', image_id=7), 'the unlisted image 7'),
        (lambda r: annotate(r / 'val.json', category_id=7), 'the unlisted category 7'),
        (lambda r: edit(r / 'val.json', lambda c: c.update(annotations=[])), 'no annotations'),
        (lambda r: annotate(r / 'val.json', segmentation=[]), 'needs masks'),
        (lambda r: annotate(r / 'train.json', bbox=[0.5] * 4), 'no usable box'),
        (lambda r: annotate(r / 'val.json', iscrowd=1), 'no usable box.*marked iscrowd'),
        (without_labels, 'has no labelled images'),
        (yolo_line('0 14 16 16 16'), r'1\.txt.*from 0 to 1'),
        (yolo_line('0 0,5 0,5 0,2 0,2'), r"1\.txt.*'0,5'"),
        (yolo_line('2 .5 .5 .2 .2'), r'1\.txt.*has the class 2'),
        (yolo_line('0 .5 .5 -.2 .2'), r'1\.txt.*from 0 to 1'),
        (yolo_line('0 .5 nan .2 .2'), r'1\.txt.*from 0 to 1'),
        (yolo_line('.5 .5 .5 .2 .2'), r'1\.txt.*has the class 0\.5'),
        (lambda r: (r / 'val.json').write_text('{"é": 1}', 'cp1252'), r'val\.json is not UTF-8'),
        (yolo_line('0 .5 .5'), r'1\.txt.*at least 5'),
    ],
)
def test_a_fault_is_named_and_nothing_is_written(fault, message, folder, work):
    fault(folder)
    with pytest.raises(UsageError, match=message):
        pointed(DETECTOR, folder, CLASSES, work)
    assert not work.exists()


@pytest.mark.parametrize(
    'fault, message',
    [
        (lambda r: (r / 'JPEGImages/4.jpg').unlink(), "lists '4', but that image does not exist"),
        (lambda r: (r / 'Annotations/4.xml').unlink(), r'4\.xml does not exist'),
        (written('Annotations/4.xml', '<annotation>'), r'4\.xml is not in Pascal VOC'),
        (lambda r: replace(r / 'Annotations/4.xml', 'xmin', 'left'), 'bndbox/xmin'),
        (lambda r: replace(r / 'Annotations/4.xml', '>7<', '>nan<'), 'is no box'),
        (written('JPEGImages/4.png', ''), r'4\.xml could label any of .*4\.jpg, .*4\.png'),
    ],
)
def test_a_fault_in_voc_is_named(fault, message, voc):
    fault(voc)
    with pytest.raises(UsageError, match=message):
        read_data(voc)


@pytest.mark.parametrize(
    'classes, message', [(['Bar'], r"classes \['Bar'\].*square, bar"), (['bar'] * 2, 'twice')]
)
def test_a_fault_in_the_classes_is_named(classes, message, folder):
    with pytest.raises(UsageError, match=message):
        read_data(folder, classes)


@pytest.mark.parametrize('limit', ['ANNOTATIONS', 'LABEL_FILE_BYTES'])
def test_a_file_beyond_a_limit_is_refused(limit, folder, monkeypatch):
    monkeypatch.setattr(limits, limit, 15)
    with pytest.raises(UsageError, match='my data.*limit'):
        read_data(folder)


def test_brackets_in_text_are_not_nesting_and_other_fields_are_kept(folder, work):
    caption = '\\"' + '[' * 500
    annotate(folder / 'train.json', caption=caption)
    pointed(DETECTOR, folder, None, work)
    written = json.loads((work / 'annotations/train.json').read_text())
    assert written['annotations'][0]['caption'] == caption


def test_only_what_is_not_rare_is_a_warning(folder, log):
    data = read_data(folder)
    data = dataclasses.replace(data, splits=dict(train=data.splits['train'] * 20))
    log_overview(data, [Note('rare', folder / 'a.png')])
    assert [record.levelno for record in log] == [logging.INFO] and '1  rare' in messages(log)
    log_overview(data, [Note('rare', folder / 'a.png'), Note('common', folder / 'b.png', 2)])
    assert log[-1].levelno == logging.WARNING
    assert log[-1].getMessage().splitlines()[1:] == ['    2  common (first: b.png)']


def summary(data):
    names = {split: image_names(data, split) for split in data.splits}
    return names, data.classes, [item.instances for item in data.images], counted(data)


@pytest.mark.parametrize('layout', [lambda _: None, as_roboflow, as_roboflow_yolo, as_labelme])
def test_an_export_inside_more_folders_reads_as_itself(layout, folder):
    layout(folder)
    right = summary(read_data(folder))
    move(folder.parent, folder.name, 'download/my_test/export')
    (folder.parent / 'download/README.txt').write_text('Our data')
    (folder.parent / 'download/export.zip').touch()
    assert summary(read_data(folder.parent / 'download')) == right


def test_vocdevkit_keeps_its_splits(voc):
    right, kit = summary(read_data(voc)), voc.parent / 'VOCdevkit'
    move(voc.parent, 'voc', 'VOCdevkit/VOC2007')
    (kit / '2007_train.txt').write_text('left by darknet')
    assert summary(read_data(kit)) == right
    shutil.copytree(kit / 'VOC2007', kit / 'VOC2012')
    with pytest.raises(UsageError, match='one of these.*VOC2007.*VOC2012'):
        read_data(kit)


def test_cvats_rotation_in_voc_gives_the_enclosing_box(voc):
    angle = '<attributes><attribute><name>rotation</name><value>45</value></attribute></attributes>'
    replace(voc / 'Annotations/0.xml', '</bndbox>', f'</bndbox>{angle}')
    side = 16 * 2**0.5
    right = (14 - side / 2, 16 - side / 2, side, side)
    assert read_data(voc).images[0].instances[0].box == pytest.approx(right, abs=0.001)


def test_every_coco_file_is_read_or_counted(folder, work):
    for name in ('instances_default.json', 'everything.json'):
        shutil.copy(folder / 'train.json', folder / name)
    data = read_data(folder)  # the splits were cut from these
    assert len(data.main_split) == 8
    assert counted(data) == {'label files left out: they are in no split': 2}

    shutil.copytree(folder / 'images/train', folder / 'images/default')
    dataset = dataset_of(pointed(DETECTOR, folder, None, work), 'train', steps=0)
    assert len({info['img_path'] for info in dataset}) == 16
    assert {len(info['instances']) for info in dataset} == {2}


def test_labelmes_background_is_a_hole_and_ignore_is_no_class(folder):
    as_labelme(folder)
    shapes = [
        dict(label='_background_', shape_type='rectangle', points=[[6, 8], [10, 24]]),
        dict(label='__ignore__', shape_type='polygon', points=corners(0, 40, 5, 4)),
    ]
    edit(folder / 'images/train/0.json', lambda content: content['shapes'].extend(shapes))
    data = read_data(folder, task='semantic')
    assert list(data.classes) == ['background', 'bar', 'square']
    assert np.bincount(next(sample_label_maps(data, 1)).ravel())[[1, 2, 255]].tolist() == [
        280,
        192,
        20,
    ]
    data = read_data(folder)
    assert [shape.box for shape in data.images[0].instances] == [(10, 8, 12, 16), BOXES['bar']]
    assert counted(data) == {"objects left out: of the unlisted class '__ignore__'": 1}


def test_names_that_look_alike_are_one_class(voc):
    for number in range(6):
        replace(voc / f'Annotations/{number}.xml', 'bar', 'a bar' if number else 'a&#160;bar')
    for given, name in ((None, 'a bar'), (['a\xa0bar', 'square'], 'a\xa0bar')):
        data = read_data(voc, given)
        assert list(data.classes) == [name, 'square']
        assert [item.instances[1].name for item in data.images] == [name] * 6


def test_a_list_tells_images_of_one_name_apart(folder):
    as_darknet_on_windows(folder)
    for number in range(8):
        for suffix in ('png', 'txt'):
            move(folder, f'images/train/{number}.{suffix}', f'images/{number}/image.{suffix}')
    (folder / 'train.txt').write_text('/home/me/images/5/image.png\nimages/2/image.png')
    assert [item.label_file.parent.name for item in read_data(folder).main_split] == ['5', '2']


@pytest.mark.parametrize(
    'name, advice',
    [
        ('export.zip', 'is an archive. Unpack it'),
        ('annotations.xml', "looks like CVAT's own XML"),
        ('via_project.json', "looks like VIA's own JSON"),
        ('result.json', "is neither COCO's"),
        ('boxes.csv', 'is a table'),
        ('ulm_0_gtFine_labelIds.png', "is Cityscapes'"),
    ],
)
def test_labels_that_are_not_read_are_named(name, advice, folder):
    without_labels(folder)
    (folder / name).write_text('{}')
    for path in [folder] if name.endswith('json') else [folder, folder / name]:
        with pytest.raises(UsageError, match=f'has no labelled images. {name} {advice}'):
            read_data(path)

"""Each class's metric, against what the toolboxes' own metrics give."""

import json

import pytest
import torch
from mmdet.evaluation import CocoMetric

from swin_backbone.toolkit.data.for_mmdet import ClasswiseCocoMetric
from swin_backbone.toolkit.evaluation.mmdet_metrics import ClasswiseVOCMetric
from swin_backbone.toolkit.evaluation.mmseg_metrics import ClasswiseIoUMetric

from ...folders import BOXES, CLASSES, SIZE

CORNERS = torch.tensor([[x, y, x + w, y + h] for x, y, w, h in BOXES.values()]).float()
# The square is found, and the bar is missed.
FOUND = dict(bboxes=CORNERS[[0, 0]], labels=torch.tensor([0, 1]), scores=torch.ones(2))


def scored(metric, samples):
    metric.dataset_meta = dict(classes=CLASSES)
    metric.process({}, samples)
    return metric.evaluate(len(samples))


@pytest.mark.parametrize('ids', [(1, 2), (7, 3)])
def test_coco_in_any_order_of_ids(ids, folder):
    content = json.loads((file := folder / 'val.json').read_text())
    for key, entries in (('id', content['categories']), ('category_id', content['annotations'])):
        for entry in entries:
            entry[key] = ids[entry[key] - 1]
    file.write_text(json.dumps(content))
    samples = [dict(img_id=n, ori_shape=SIZE[::-1], pred_instances=FOUND) for n in (0, 1)]
    ours = ClasswiseCocoMetric(str(file))
    assert scored(ours, samples) == scored(CocoMetric(str(file)), samples)
    assert ours.by_class == dict(bbox_mAP=dict(square=1, bar=0))


def test_voc():
    labelled = dict(bboxes=CORNERS, labels=torch.tensor([0, 1]))
    none = {key: value[:0] for key, value in labelled.items()}
    ours = ClasswiseVOCMetric()
    sample = dict(gt_instances=labelled, ignored_instances=none, pred_instances=FOUND)
    assert scored(ours, [sample])['pascal_voc/mAP'] == pytest.approx(0.5)
    assert ours.by_class['AP50'] == pytest.approx(dict(square=1, bar=0))


def test_iou():
    maps = dict(pred_sem_seg=[0, 1, 1, 1], gt_sem_seg=[0, 0, 0, 1])
    ours = ClasswiseIoUMetric()
    scored(ours, [{key: dict(data=torch.tensor([[x, x]])) for key, x in maps.items()}])
    assert ours.by_class['Acc'] == pytest.approx(dict(square=100 / 3, bar=100))

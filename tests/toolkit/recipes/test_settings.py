"""What is chosen for data of many shapes, on both kinds of device."""

from dataclasses import replace

import numpy as np
import pytest

from swin_backbone.toolkit.recipes.data_statistics import Measures, measure_boxes, measure_regions
from swin_backbone.toolkit.recipes.settings import CPU, GPU, LARGEST_SIZE, choose_settings
from swin_backbone.toolkit.request import TrainRequest

A_GPU = replace(GPU, memory=16e9)
PHOTOGRAPHS = Measures(300, 4000, 3000, 4000, small=0.1, large=0.6)
MICROGRAPHS = Measures(300, 256, 256, 360, small=0.025, large=0.15)
AERIAL = Measures(300, 4000, 3000, 4000, small=0.005, large=0.03)


def chosen(task, data, budget, ranks=1):
    return choose_settings(task, data, budget, TrainRequest(data=['images']), ranks)


def test_boxes_are_measured_against_their_own_image():
    images = np.array([[100, 50], [400, 800], [400, 300]])
    found = measure_boxes(images, np.array([[5.0, 20], [160, 40]]), np.array([0, 1]))
    assert found == Measures(
        3, 400, 300, 800, 0.1, 0.1, elongation=4, most_objects=1, empty_images=1
    )


def test_a_regions_size_is_its_side():
    mask = np.zeros((200, 200), np.uint8)
    mask[50:70, 50:70] = mask[100:120, 100:120] = 1
    assert measure_regions(np.array([[200, 200]]), [mask]).large == pytest.approx(0.1)


def test_a_mask_of_one_class_has_a_plan():
    found = measure_regions(np.array([[200, 200]]), [np.zeros((200, 200), np.uint8)])
    assert chosen('semantic', found, CPU).size == 224


def test_the_size_follows_the_objects():
    assert chosen('boxes', PHOTOGRAPHS, CPU).size == 320
    assert chosen('boxes', PHOTOGRAPHS, A_GPU).size == 640
    doubled, aerial = (chosen('boxes', data, CPU) for data in (MICROGRAPHS, AERIAL))
    assert doubled.size is None and doubled.is_cropped and doubled.stages == 3
    assert aerial.size == LARGEST_SIZE and aerial.is_cropped


def test_a_long_object_widens_the_crop_within_bounds():
    crops = [chosen('boxes', replace(AERIAL, reach=x), CPU).crop for x in (0.05, 0.3, 1)]
    assert crops == [224, 672, 1120]


def test_the_schedule_follows_the_data_and_the_device():
    def steps(images, device=CPU, **options):
        return chosen('boxes', replace(PHOTOGRAPHS, images=images), device, **options).steps

    assert 300 == steps(5) < steps(30) < steps(300) == steps(30_000) < steps(30_000, A_GPU)
    assert steps(30_000, A_GPU, ranks=8) == pytest.approx(steps(30_000, A_GPU) / 8, abs=50)


def test_a_small_gpu_takes_a_smaller_batch():
    batches = [chosen('boxes', AERIAL, replace(GPU, memory=x)).batch for x in (2e9, 8e9, 80e9)]
    assert batches == [1, 2, 4]


@pytest.mark.parametrize('device', [CPU, A_GPU], ids=['cpu', 'gpu'])
def test_anchors_and_crops_cover_the_objects(device):
    random = np.random.default_rng(0)
    for _ in range(300):
        long = int(2 ** random.uniform(6, 13))
        small = 2 ** random.uniform(-8, -1)
        large = min(small * 2 ** random.uniform(0, 4), 1)
        data = Measures(100, long, int(long * random.uniform(0.2, 1)), long, small, large)
        plan = chosen('boxes', data, device)
        assert (plan.size or 2 * long) <= LARGEST_SIZE and plan.crop >= plan.large, data
        sizes = np.outer(plan.anchors['scales'], plan.anchors['strides'])
        assert len(plan.anchors['strides']) >= plan.stages
        # An anchor within a factor of 1.5 overlaps enough to be matched.
        assert sizes.min() <= max(1.5 * plan.small, 12) and sizes.max() >= plan.large / 1.5, data

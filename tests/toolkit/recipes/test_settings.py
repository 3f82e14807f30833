"""What is chosen for data of many shapes, on both kinds of device."""

from dataclasses import replace

import numpy as np
import pytest

from swin_backbone.toolkit.recipes.budget import CPU, GPU
from swin_backbone.toolkit.recipes.catalogue import recipe_for
from swin_backbone.toolkit.recipes.data_statistics import (
    DataStatistics,
    measure_boxes,
    measure_regions,
)
from swin_backbone.toolkit.recipes.rcnn import choose_anchors
from swin_backbone.toolkit.recipes.settings import LARGEST_SIZE, Conditions, choose_settings
from swin_backbone.toolkit.request import TrainRequest

A_GPU = replace(GPU, memory=16e9)
PHOTOGRAPHS = DataStatistics(300, 4000, 3000, 4000, small_size=0.1, large_size=0.6)
MICROGRAPHS = DataStatistics(300, 256, 256, 360, small_size=0.025, large_size=0.15)
AERIAL = DataStatistics(300, 4000, 3000, 4000, small_size=0.005, large_size=0.03)


def chosen(task, data, budget, ranks=1):
    recipe, conditions = recipe_for(task), Conditions(data, budget, TrainRequest('a.py'), ranks)
    return choose_settings(conditions, recipe.gpu_pixels if budget.is_gpu else recipe.cpu_pixels)


def test_boxes_are_measured_against_their_own_image():
    images = np.array([[100, 50], [400, 800], [400, 300]])
    found = measure_boxes(images, np.array([[5.0, 20], [160, 40]]), np.array([0, 1]))
    assert found == DataStatistics(
        3, 400, 300, 800, 0.1, 0.1, elongation=4, most_objects=1, empty_images=1
    )


def test_a_regions_size_is_its_side():
    mask = np.zeros((200, 200), np.uint8)
    mask[50:70, 50:70] = mask[100:120, 100:120] = 1
    assert measure_regions(np.array([[200, 200]]), [mask]).large_size == pytest.approx(0.1)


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
    crops = [chosen('boxes', replace(AERIAL, long_length=x), CPU).crop for x in (0.05, 0.3, 1)]
    assert crops == [224, 672, 1120]


def test_the_schedule_follows_the_data_and_the_device():
    def steps(images, device=CPU, **options):
        return chosen('boxes', replace(PHOTOGRAPHS, image_count=images), device, **options).steps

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
        data = DataStatistics(100, long, int(long * random.uniform(0.2, 1)), long, small, large)
        plan = chosen('boxes', data, device)
        assert (plan.size or 2 * long) <= LARGEST_SIZE and plan.crop >= plan.large_size, data
        anchors = choose_anchors(plan, data)
        sizes = np.outer(anchors['scales'], anchors['strides'])
        assert len(anchors['strides']) >= plan.stages
        # An anchor within a factor of 1.5 overlaps enough to be matched.
        assert (
            sizes.min() <= max(1.5 * plan.small_size, 12) and sizes.max() >= plan.large_size / 1.5
        ), data

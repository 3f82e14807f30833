"""Frames of one video stay on one side of a split that is held out. Look-alikes do not."""

import cv2
import numpy as np
import pytest

from swin_backbone.errors import UsageError
from swin_backbone.toolkit.data.near_copies import NearCopies, _close_pairs
from swin_backbone.toolkit.data.reading import read_data

from .samples import counted


def film(root, scene, frames, step=2, names=None, box=lambda _: '.5 .5 .3 .3'):
    """A noisy camera pans over a landscape, by `step` pixels a frame."""
    random = np.random.default_rng(scene)
    coarse = random.integers(0, 255, (24, 33 + frames * step // 4, 3), dtype=np.uint8)
    landscape = cv2.resize(coarse, None, fx=4, fy=4, interpolation=cv2.INTER_CUBIC)
    root.mkdir(exist_ok=True)
    for frame in range(frames):
        pixels = landscape[:, frame * step :][:, :128] + random.normal(0, 4, (96, 128, 3))
        name = names(frame) if names else f'{scene}_{frame}'
        cv2.imwrite(str(root / f'{name}.jpg'), pixels.clip(0, 255).astype(np.uint8))
        (root / f'{name}.txt').write_text(f'0 {box(frame)}')
    return root


def numbers(data, split, position):
    return {int(image.path.stem.split('_')[position]) for image in data.splits[split]}


@pytest.mark.parametrize('scene_is_at', [0, 1], ids=['in the order of names', 'by the hash alone'])
def test_a_video_stays_on_one_side(scene_is_at, tmp_path):
    for scene in range(5):
        names = f'{{}}_{scene}'.format if scene_is_at else None
        film(tmp_path, scene, 6, names=names)
    data = read_data(tmp_path)
    assert len(data.splits['val']) == 6 and len(numbers(data, 'val', scene_is_at)) == 1
    tested = read_data(tmp_path, for_test=True, held_out_from=data.held_out_from)
    assert [one.path for one in tested.images] == [one.path for one in data.splits['val']]

    older = read_data(tmp_path, held_out_from=data.held_out_from.rstrip('~'))
    assert len(numbers(older, 'val', scene_is_at)) > 1  # such a run keeps its split


def test_a_single_video_is_cut_with_a_gap(tmp_path):
    data = read_data(film(tmp_path, 0, 50, step=4))
    assert numbers(data, 'val', 1) == set(range(40, 50))
    assert 30 < max(numbers(data, 'train', 1)) <= 36


def test_what_a_fixed_camera_saw_is_told_apart_by_its_labels(tmp_path):
    film(tmp_path, 0, 10, step=0, box=lambda frame: f'{0.1 + frame // 2 / 5} .5 .1 .1')
    data = read_data(tmp_path)
    assert numbers(data, 'val', 1) == {8, 9} and len(data.splits['train']) == 8


def test_one_still_scene_needs_the_users_own_split(tmp_path):
    with pytest.raises(UsageError, match='near-copies of each other.*val.txt'):
        read_data(film(tmp_path, 0, 10, step=0))
    (tmp_path / 'val.txt').write_text('0_9.jpg')
    assert [len(images) for images in read_data(tmp_path).splits.values()] == [9, 1]


def test_a_near_copy_of_what_another_folder_holds_out_is_not_trained_on(tmp_path):
    old, new = tmp_path / 'old', tmp_path / 'new'
    for scene in range(5):
        film(old, scene, 2, step=1)
        film(new, scene, 2, step=1, names=f'{scene}_{{}}_later'.format)
    for file in new.glob('*.jpg'):
        cv2.imwrite(str(file), cv2.imread(str(file))[2:, 2:])
    (new / 'val.txt').write_text('own_0')
    film(new, 9, 1, names='own_{}'.format)
    data = read_data([old, new])
    held_out = {one.path.name[0] for one in data.splits['val']}
    assert not any(one.path.name[0] in held_out for one in data.splits['train'])
    assert any('another --data holds out' in reason for reason in counted(data))


def test_close_hashes_are_found_among_20000_without_comparing_all():
    random = np.random.default_rng(0)
    hashes = random.random((20_000, 256)) < 0.5
    hashes[-100:] = hashes[:100] ^ (random.random((100, 256)) < 0.12)
    pairs = set(map(tuple, _close_pairs(hashes).tolist()))
    assert pairs >= {(number, 19_900 + number) for number in range(100)} and len(pairs) < 200


@pytest.mark.slow
@pytest.mark.parametrize(
    'name, joined', [('nuclei', []), ('bccd', ['BloodImage_00037', 'BloodImage_00038'])]
)
def test_real_look_alikes_are_not_joined(name, joined, real_data):
    """Those two smears show the same cells."""
    data = read_data(real_data / name, task='boxes')
    scenes = NearCopies(data, None).scenes(data.images, by_labels=False)
    found = [one.path.stem for one, scene in zip(data.images, scenes) if scenes.count(scene) > 1]
    assert sorted(found) == joined


def test_labels_that_overlap_by_chance_do_not_join_a_fixed_cameras_images(tmp_path):
    places = np.random.default_rng(0).uniform(0.3, 0.7, (150, 2))
    data = read_data(film(tmp_path, 0, 150, step=0, box=lambda n: '{} {} .2 .2'.format(*places[n])))
    assert len(data.images) > 140 and 25 < len(data.splits['val']) < 40
